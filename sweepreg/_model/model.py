"""The fitted model. Estimators build one; reports, prediction and saving read one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sweepreg._formula import Design, read_again
from sweepreg._model.coefficients import Coefficients
from sweepreg._model.fit import Fit
from sweepreg._numerics import Array, Indices, cached_property
from sweepreg._reduce import Layout, Names, Rows, feature_name
from sweepreg._warning import warn

_MOST_EQUATIONS = 10
_MOST_NAMES = 10


class Rivals(NamedTuple):
    """The models that the selected one narrowly beats: all that inference needs of a search.

    Each rival would win inside an ellipsoid of the selected fit's Q'y. It has a run of the
    rows of `weights @ qty - centres`, and wins if their squares sum to less than its bound.
    Nothing here says which columns a rival has.
    """

    weights: Array
    centres: Array
    starts: Indices
    """Where each rival's rows begin."""
    bounds: Array
    lacking: Indices
    """The term that each lacks, numbered from 0 among those that have rivals. It is sorted."""
    sigma2: float
    """An estimate of the error variance that the search has not shrunk."""
    df: float

    def for_fit(self, overlaps: Array, old: Fit, new: Fit) -> "Rivals":
        """Return the rivals of `old` for a fit to the same rows, and perhaps more.

        `overlaps` is Q'Q over the old rows, with the old fit's Q on the left. When y moves so as
        to change the new Q'y by d, the old one changes by `overlaps @ d`.
        """
        before, after = (fit.solution.coordinates[:, fit.layout.n_design] for fit in (old, new))
        centres = self.centres + self.weights @ (overlaps @ after - before)
        moved = self._replace(weights=self.weights @ overlaps, centres=centres)
        if (added_df := float(new.estimates.df_resid[0] - old.estimates.df_resid[0])) <= 0:
            return moved
        # The search never saw the added rows, so it has not shrunk their errors.
        rss = np.nan_to_num(self.sigma2) * self.df + new.estimates.rss[0] - old.estimates.rss[0]
        return moved._replace(sigma2=float(rss / (self.df + added_df)), df=self.df + added_df)


def crossings(squares: Array, products: Array, margins: Array) -> tuple[Array, Array]:
    """Return where a line enters and leaves an ellipsoid, or NaN if it does not.

    Those are the near and the far root of `squares * t**2 + 2 * products * t + margins`.
    """
    with np.errstate(all="ignore"):
        root = np.sqrt(products**2 - squares * margins)
        larger = -products - np.copysign(root, products)
        return margins / larger, larger / squares


@dataclass(frozen=True, eq=False)
class Selection:
    """The record of the search that chose the model's terms."""

    path: dict[str, Array]
    score_name: str
    find_rivals: Callable[[], Rivals | None] | Rivals | None
    """The rivals, or a function that finds them on first need."""

    @cached_property
    def rivals(self) -> Rivals | None:
        """None for a search that was saved in format 1."""
        return self.find_rivals() if callable(self.find_rivals) else self.find_rivals

    def for_fit(self, overlaps: Array, old: Fit, new: Fit) -> "Selection":
        """Return the selection for another fit of the chosen terms. See `Rivals.for_fit`."""
        return replace(
            self, find_rivals=lambda: self.rivals and self.rivals.for_fit(overlaps, old, new)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep the fit of all candidates, which may give the rows away, out of any pickle."""
        return Selection, (self.path, self.score_name, self.rivals)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A design, the fit of its columns, and the record of any search."""

    design: Design
    fit: Fit
    selection: Selection | None = None
    is_stream: bool = False
    """Whether it came of `partial_fit` or `merge`, and so must be able to go on once saved."""

    @cached_property
    def coefficients(self) -> Coefficients:
        return self._coefficients_of(self.fit.estimates.parameters)

    @cached_property
    def fallback_coefficients(self) -> Coefficients:
        """Those that predict rows which break an alias."""
        parameters = self.fit.fallback_parameters
        is_same = parameters is self.fit.estimates.parameters
        return self.coefficients if is_same else self._coefficients_of(parameters)

    def _coefficients_of(self, parameters: Array) -> Coefficients:
        fit = self.fit
        which = 0 if self.design.is_vector else slice(None)
        intercepts = fit.fixed_effects.intercepts(fit.layout, parameters)
        effects = fit.fixed_effects.level_effects(fit.layout, parameters)
        return Coefficients(
            self.by_candidate(parameters),
            np.float64(0.0) if intercepts is None else intercepts[which],
            None if effects is None else effects[:, which],
        )

    def by_candidate(self, values: Array) -> Array:
        """Shape values of the parameters as `coef_`, with 0 for columns that were not selected."""
        design = self.design
        spread = own = values[:, self.fit.layout.features]
        if design.support is not None:
            spread = np.zeros((len(values), design.n_candidates))
            spread[:, design.support] = own
        return spread[0] if design.is_vector else spread

    def raise_if_unusable(self) -> None:
        """Raise what `fit` would have. A stream defers this, since later rows may mend it."""
        if self.is_stream and self.design.coding is not None:
            _ = self.design.coding.final_check
        self.raise_if_aliased()

    def raise_if_aliased(self) -> None:
        """Enforce `on_alias="raise"`."""
        if self.fit.settings.on_alias != "raise" or not self.fit.aliased.any():
            return
        aliases = self.fit.solution.aliases
        names = self.design.column_names
        factors = list(self.fit.fixed_effects.sizes)
        factors = ["the absorbed factors"] if len(factors) > 1 else factors
        lines = [
            equation(column, coefs, aliases.kept, names, self.fit.layout, factors)
            for column, coefs in zip(aliases.aliased[:_MOST_EQUATIONS], aliases.coefs, strict=False)
        ]
        if (more := len(aliases.aliased) - len(lines)) > 0:
            lines.append(f"and {more:,} more")
        raise ValueError(
            "Some features are aliased (linear combinations of earlier ones):\n  "
            + "\n  ".join(lines)
            + "\nRemove them, or use on_alias='drop' or 'min_norm'."
        )

    def warn_of_dust(self) -> None:
        """Name the columns that were dropped as rounding, since one may be real."""
        if len(dust := self.fit.dust_features()):
            names = [repr(self.design.column_names[j]) for j in dust[:_MOST_NAMES]]
            names += [f"and {len(dust) - len(names):,} more"] * (len(dust) > len(names))
            warn(
                f"Left out as what rounding left of a zero: {', '.join(names)}. If such a column "
                "is real, rescale it or pass tol=0."
            )

    def rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        """Return raw data as the fit reads its own: encoded, complete and demeaned."""
        sample = read_again(self.design, X, y, sample_weight, self.fit.solution.layout)
        fixed_effects = self.fit.fixed_effects
        return fixed_effects.demean(sample.rows, fixed_effects.find(sample.absorbed))

    def has_targets(self, y: Any) -> bool:
        """Tell whether the targets are at hand: in y, or on the formula's left side."""
        return y is not None or bool(self.design.responses)


def equation(
    column: int,
    coefs: Array,
    sources: Indices,
    names: Names,
    layout: Layout,
    factors: Sequence[str] = (),
) -> str:
    """Write `x3 = 2*x1 - x2`. Columns count as in `layout`, and `names` are the features'.

    `factors` are absorbed ones, whose effects the equation needs too.
    """
    text = ""
    first = layout.features.start
    for j in sorted(np.flatnonzero(coefs), key=sources.__getitem__):
        term = f"{abs(coefs[j]):.6g}"
        if sources[j] != layout.constant:
            name = feature_name(names, sources[j] - first)
            term = name if term == "1" else f"{term}*{name}"
        text += f" {'-' if coefs[j] < 0 else '+'} {term}"
    left = feature_name(names, column - first)
    if len(factors) == 1 and not text:
        return f"{left} is constant within {factors[0]}"
    if factors:
        text += f" + effects of {' and '.join(factors)}"
    right = text[3:] if text.startswith(" +") else f"-{text[3:]}" if text else "0"
    return f"{left} = {right}"
