"""Linear equations between columns, as text."""

from collections.abc import Sequence

import numpy as np

from sweepreg._numerics import Array, Indices
from sweepreg._reduce import Layout, Names, feature_name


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
