"""Linear equations between columns, as text."""

from __future__ import annotations

import numpy as np

from sweepreg._model.fit import Fit
from sweepreg._numerics.arrays import Array, Indices
from sweepreg._reduce.rows import Layout, Names, feature_name

_MOST_SHOWN = 10


def equation(column: int, coefs: Array, sources: Indices, names: Names, layout: Layout) -> str:
    """Write `x3 = 2*x1 - x2`. Columns count as in `layout`, and `names` are the features'."""
    text, first = "", layout.features.start
    for j in np.flatnonzero(coefs):
        term = f"{abs(coefs[j]):.6g}"
        if sources[j] != layout.constant:
            name = feature_name(names, sources[j] - first)
            term = name if term == "1" else f"{term}*{name}"
        text += f" {'-' if coefs[j] < 0 else '+'} {term}"
    right = text[3:] if text.startswith(" +") else f"-{text[3:]}" if text else "0"
    return f"{feature_name(names, column - first)} = {right}"


def raise_if_aliased(fit: Fit, names: Names) -> None:
    """Enforce `on_alias="raise"`."""
    if fit.settings.on_alias != "raise" or not fit.estimates.aliased.any():
        return
    relations, layout = fit.solution.relations, fit.products.layout
    shown = zip(relations.aliased[:_MOST_SHOWN], relations.coefs, strict=False)
    lines = [equation(column, coefs, relations.kept, names, layout) for column, coefs in shown]
    if (more := len(relations.aliased) - len(lines)) > 0:
        lines.append(f"and {more:,} more")
    raise ValueError(
        "Some features are aliased (linear combinations of earlier ones):\n  "
        + "\n  ".join(lines)
        + "\nRemove them, or use on_alias='drop' or 'min_norm'."
    )
