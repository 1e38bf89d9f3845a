"""A summary as text for an 80-column terminal, as HTML, and for a paper's table."""

import html
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweepreg._numerics import Indices

ALIAS_HEADINGS = {
    "extrinsic": "Aliases found in the data",
    "absorbed": "Explained by the absorbed factors",
    "intrinsic": "Dummy traps, which are routine",
    "rounding": "Columns that are only rounding",
    "unknown": "Aliased features",
    "near": "Near-aliases, which were kept",
}

_WIDTH = 80
_MOST_ROWS = 500
_LONGEST_EQUATION = 220
# An equation whose residual is a smaller share of its column is shown as exact.
_LEAST_RESIDUAL_SHOWN = 1e-12

_STYLE = """
.sweepreg {font-size: 13px; max-width: 62em; line-height: 1.4}
.sweepreg dl {display: grid; grid-template-columns: repeat(4, 1fr);
  gap: .4em 1em; margin: .6em 0}
.sweepreg dt {opacity: .7; font-size: 90%; float: none; width: auto; font-weight: normal}
.sweepreg dd {margin: 0; float: none; width: auto; font-weight: 600}
.sweepreg .rows {max-height: 32em; overflow: auto}
.sweepreg table {border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100%;
  font-size: inherit}
.sweepreg th, .sweepreg td {padding: .15em .6em; text-align: right; white-space: nowrap}
.sweepreg th:first-child {text-align: left; white-space: normal; overflow-wrap: anywhere}
.sweepreg tbody th {font-weight: normal}
.sweepreg thead th {position: sticky; top: 0; background: #556; color: #fff}
.sweepreg tbody tr:nth-child(even) {background: #8881}
.sweepreg .aliased {opacity: .55}
.sweepreg li {overflow-wrap: anywhere}
"""

# maketables' names for statistics, where they differ from ours.
_MAKETABLES_KEYS = {
    "N": "n",
    "r2_within": "within_r2",
    "ll": "log_likelihood",
    "fvalue": "f",
    "f_pvalue": "f_p_value",
    "rmse": "sigma",
}


class AliasSection(NamedTuple):
    """The aliased columns of one kind, which is a key of `ALIAS_HEADINGS`."""

    kind: str
    names: list[str]
    equations: list[str]
    """The equations of the first few columns."""
    shares: list[float]
    """Each equation's residual, as a share of its column's norm."""

    @property
    def is_routine(self) -> bool:
        """Whether these are so many dummy traps that their equations would bury the rest."""
        return self.kind == "intrinsic" and len(self.names) > 5


class Collapsed(NamedTuple):
    """A term that is shown as one row, with its test."""

    name: str
    rows: Indices
    df: int
    sum_sq: float
    f: float
    p_value: float


class Page(NamedTuple):
    """All that a summary prints, in either format."""

    cov_type: str
    level: float
    context: list[str]
    statistics: dict[str, float]
    coefficients: pd.DataFrame
    collapsed: list[Collapsed]
    aliased_have_estimates: bool
    aliases: list[AliasSection]
    notes: list[str]


def as_text(page: Page) -> str:
    lines = [_title(page), "=" * _WIDTH]
    for line in page.context:
        lines += textwrap.wrap(_printable(line), _WIDTH, subsequent_indent="  ")
    rule = "-" * _WIDTH
    lines += [rule, *_figure_lines(page), rule, *_table_lines(page), rule]
    for note in _table_notes(page):
        lines += textwrap.wrap(note, _WIDTH)
    for section in page.aliases:
        lines += ["", _heading(section) + ":"]
        listing = ", ".join(section.names[:_MOST_ROWS]) + ". See .aliases for the equations."
        wrapper = textwrap.TextWrapper(_WIDTH, "  ", "  " if section.is_routine else "      ")
        for line in [listing] if section.is_routine else _equation_lines(section):
            lines += wrapper.wrap(_printable(line))
    for note in page.notes:
        lines += ["", *textwrap.wrap(_ascii(note), _WIDTH)]
    return "\n".join(line.rstrip() for line in lines)


def _figure_lines(page: Page) -> Iterator[str]:
    """Lay out the statistics in three columns of four, with any others below."""
    figures = [(_ascii(label), value) for label, value in _figures(page)]
    columns = []
    for start in range(0, len(figures), 4):
        own = figures[start : start + 4]
        width = max(24, *(len(label) + len(value) + 1 for label, value in own))
        columns.append([label + value.rjust(width - len(label)) for label, value in own])
    gap = " " * max((_WIDTH - sum(len(column[0]) for column in columns[:3])) // 2, 1)
    yield from map(gap.join, zip(*columns[:3], strict=True))
    for column in columns[3:]:
        yield from column


def _table_lines(page: Page) -> Iterator[str]:
    """Lay out the coefficients in aligned columns."""
    header, *rows = _table(page)
    widths = [max(len(row[j]) for row in (header, *rows)) + 1 for j in range(1, len(header))]
    spare = _WIDTH - sum(widths) - max(len(row[0]) for row in (header, *rows))
    widths = [width + min(max(spare, 0) // len(widths), 4) for width in widths]
    room = _WIDTH - sum(widths)
    for name, *values in (header, *rows):
        # A long name takes lines of its own, since its end is often what tells it apart.
        if len(name := _printable(name)) > room:
            yield from textwrap.wrap(name, _WIDTH)
            name = ""
        yield name.ljust(room) + "".join(map(str.rjust, values, widths))


def as_html(page: Page) -> str:
    header, *rows = _table(page)
    figures = "".join(f"<div>{_tag('dt', k)}{_tag('dd', v)}</div>" for k, v in _figures(page))
    body = "".join(
        ('<tr class="aliased">' if values[0] == "aliased " else "<tr>")
        + _tag("th", name)
        + "".join(_tag("td", value) for value in values)
        + "</tr>"
        for name, *values in rows
    )
    parts = [
        # These two classes keep a notebook from reading dollar signs as mathematics.
        f'<div class="sweepreg tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>',
        _tag("strong", _title(page)),
        *(_tag("div", line) for line in page.context),
        f"<dl>{figures}</dl>",
        f'<div class="rows"><table><thead><tr>{"".join(_tag("th", cell) for cell in header)}</tr>',
        f"</thead><tbody>{body}</tbody></table></div>",
        *(_tag("p", note) for note in _table_notes(page)),
    ]
    for section in page.aliases:
        items = "".join(f"<li>{_tag('code', line)}</li>" for line in _equation_lines(section))
        heading = _tag("summary", _heading(section))
        state = "" if section.is_routine else " open"
        parts.append(f"<details{state}>{heading}<ul>{items}</ul></details>")
    return "".join([*parts, *(_tag("p", note) for note in page.notes), "</div>"])


def _title(page: Page) -> str:
    return f"Least squares, with {page.cov_type} standard errors"


def _figures(page: Page) -> list[tuple[str, str]]:
    """Return the label and the formatted value of each statistic."""
    s = page.statistics
    return [
        ("Observations", f"{s['n']:,.12g}"),
        ("Model df", f"{s['df_model']:,.12g}"),
        ("Residual df", f"{s['df_resid']:,.12g}"),
        ("Sigma", _number(s["sigma"], ".5g")),
        ("R²", _number(s["r2"], ".4f")),
        ("Adjusted R²", _number(s["adj_r2"], ".4f")),
        ("F", _number(s["f"], ".5g")),
        ("p of F", _p_value(s["f_p_value"])),
        ("Log-likelihood", _number(s["log_likelihood"], ".6g")),
        ("AIC", _number(s["aic"], ".6g")),
        ("BIC", _number(s["bic"], ".6g")),
        ("Condition no.", _number(s["condition_number"], ".4g")),
        *([("Within R²", _number(s["within_r2"], ".4f"))] if "within_r2" in s else []),
    ]


def _table(page: Page) -> list[list[str]]:
    """Return the cells of the table of coefficients, with its header first."""
    tail = 50 * (1 - page.level)
    table = [["", "estimate", "std error", "t", "p", f"{tail:.4g}%", f"{100 - tail:.4g}%", "VIF"]]
    collapsed = {term.rows[0]: term for term in page.collapsed}
    listed = _listed(page)[:_MOST_ROWS]
    shown = page.coefficients.iloc[listed]
    for position, name, row in zip(listed, shown.index, shown.to_dict("records"), strict=True):
        if term := collapsed.get(position):
            f = f"F {_number(term.f, '.2f' if term.f < 1e3 else '.0f')}"
            table.append([term.name, f"{term.df:,} df ", "", f, _p_value(term.p_value), "", "", ""])
            continue
        if row["aliased"] and not page.aliased_have_estimates:
            table.append([name, "aliased ", *[""] * 6])
            continue
        table.append(
            [
                name,
                _estimate(row["estimate"]) + (" " if row["identified"] else "~"),
                _estimate(row["std_error"]),
                _compact(row["t"], ".2f"),
                _p_value(row["p_value"]),
                _estimate(row["ci_low"]),
                _estimate(row["ci_high"]),
                "" if np.isnan(row["vif"]) else _compact(row["vif"], ".1f"),
            ]
        )
    return table


def _listed(page: Page) -> Indices:
    """Return the coefficients that have a row. A collapsed term takes that of its first."""
    hidden = [row for term in page.collapsed for row in term.rows[1:]]
    return np.delete(np.arange(len(page.coefficients)), hidden)


def _table_notes(page: Page) -> Iterator[str]:
    listed = _listed(page)
    if page.collapsed:
        yield "A term of many levels is one row, with its type II test. See .coefficients for all."
    if (hidden := len(listed) - _MOST_ROWS) > 0:
        yield f"{hidden:,} more rows are in .coefficients."
    shown = page.coefficients.iloc[np.setdiff1d(listed, [term.rows[0] for term in page.collapsed])]
    if not shown.identified.all():
        if page.aliased_have_estimates:
            yield "~ The data do not identify this coefficient: other values fit as well."
        elif not (shown.identified | shown.aliased).all():
            yield "~ This coefficient and its test depend on which aliased column was dropped."


def _heading(section: AliasSection) -> str:
    return f"{ALIAS_HEADINGS[section.kind]} ({len(section.names):,})"


def _equation_lines(section: AliasSection) -> Iterator[str]:
    for text, share in zip(section.equations, section.shares, strict=True):
        if len(text) > _LONGEST_EQUATION:
            end = max(text.rfind(sign, 0, _LONGEST_EQUATION) for sign in (" + ", " - "))
            text = f"{text[: end + 3 if end > 0 else _LONGEST_EQUATION]}..."
        yield text + (
            f"  (but for {share:.0e} of its norm)" if share > _LEAST_RESIDUAL_SHOWN else ""
        )
    if (hidden := len(section.names) - len(section.equations)) > 0:
        yield f"and {hidden:,} more in .{'near_aliases' if section.kind == 'near' else 'aliases'}"


def _number(value: float, style: str) -> str:
    return "NaN" if np.isnan(value) else format(value, style)


def _estimate(value: float) -> str:
    """Format an estimate to about five significant digits."""
    magnitude = abs(value)
    if magnitude == 0:
        return "0"
    if not 1e-3 <= magnitude < 1e7:
        return _number(value, ".2e")
    return f"{value:.{min(max(4 - int(np.floor(np.log10(magnitude))), 0), 5)}f}"


def _compact(value: float, style: str) -> str:
    """Format a small value in this style, and a large one with fewer digits."""
    if abs(value) >= 1e3:
        style = ".0f" if abs(value) < 1e5 else ".0e"
    return _number(value, style)


def _p_value(p: float) -> str:
    return "<1e-99" if p < 1e-99 else _number(p, ".0e" if p < 1e-4 else ".4f")


def _ascii(text: str) -> str:
    """Spell our own text so that any code page can print it."""
    return text.replace("²", "^2")


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


class MaketablesPlugin:
    """The attributes by which the maketables package reads a `Summary`."""

    @property
    def __maketables_coef_table__(self: Any) -> pd.DataFrame:
        """The coefficients. Those not identified get no test, since the table cannot mark them."""
        table: pd.DataFrame = self.coefficients
        if not self._fit.departs_from_sweep:
            table = table[~table.aliased]
        interval = f"ci{100 * self.level:g}"
        names = {"std_error": "se", "t": "t", "p_value": "p"}
        names |= {"ci_low": f"{interval}l", "ci_high": f"{interval}u"}
        tests = table[list(names)].rename(columns=names).where(table.identified, axis=0)
        tests.insert(0, "b", table.estimate)
        has_intercept = self._fit.layout.intercept and "Intercept" not in tests.index
        return tests.rename(index={tests.index[0]: "Intercept"}) if has_intercept else tests

    def __maketables_stat__(self: Any, key: str) -> float | None:
        if key == "n_clusters":
            return min(self._clusters.values(), default=None)
        value = self._statistics.get(_MAKETABLES_KEYS.get(key, key), np.nan)
        if np.isnan(value):
            return None
        return int(value) if key == "N" and value == int(value) else float(value)

    @property
    def __maketables_depvar__(self: Any) -> str:
        return str(self._response)

    @property
    def __maketables_fixef_string__(self: Any) -> str | None:
        return "+".join(self._absorbed_levels) or None

    @property
    def __maketables_vcov_info__(self: Any) -> dict[str, str | None]:
        return {"vcov_type": self.cov_type, "clustervar": "+".join(self._clusters) or None}
