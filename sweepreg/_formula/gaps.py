"""Gaps: the rows in which a variable is missing, as `on_missing="indicator"` codes them.

A factor has the level `MISSING` there. A number's columns are 0, and one more column is 1.
"""

import numpy as np

from sweepreg._formula.expressions import Expression
from sweepreg._input import Frame, complete_rows
from sweepreg._numerics import Array, Mask

GAP_LABEL = "missing"
"""What the name of a gap's column has in brackets."""


def find_gaps(expression: Expression, frame: Frame) -> Mask | None:
    """Return the rows that lack any of a variable's inputs, or None if no row does."""
    complete = complete_rows(frame.missing(expression.columns))
    return None if complete is None else ~complete


def without_gaps(frame: Frame, gaps: Mask | None) -> Frame:
    return frame if gaps is None else frame.take(np.flatnonzero(~gaps))


def spread_over(values: Array, gaps: Mask) -> Array:
    """Return the numbers of the other rows, with NaN in the gaps."""
    dtype = values.dtype if values.dtype.kind == "f" else np.float64
    spread = np.full((len(gaps), *values.shape[1:]), np.nan, dtype)
    spread[~gaps] = values
    return spread


def nan_rows(values: Array) -> Mask:
    """Tell which rows are gaps. A gap has NaN in all of a variable's columns."""
    return np.asarray(np.isnan(values if values.ndim == 1 else values[:, 0]))


def filled_with(values: Array, gaps: Mask, fill: Array | float) -> Array:
    filled = values.copy()
    filled[gaps] = fill
    return filled


def with_indicator(values: Array) -> Array:
    """Return a number's columns with 0 for NaN, and then the indicator of those rows."""
    gaps = nan_rows(values)
    return np.column_stack([filled_with(values, gaps, 0), gaps])


def present_totals(values: Array, weights: Array) -> Array:
    """Return, for each row of weights, their sum outside the gaps and then the columns' sums."""
    gaps = nan_rows(values)
    with np.errstate(all="ignore"):  # overflow is reported later, by name
        return np.column_stack([weights @ ~gaps, weights @ filled_with(values, gaps, 0)])
