"""What is learnt about the columns apart from their products: shift, rounding, bad values."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from sweepreg._numerics import (
    EPSILON,
    Array,
    Indices,
    Mask,
    filled,
    power_of_two_above,
    row_squares,
)
from sweepreg._numerics.tolerances import SIGNED_DUST
from sweepreg._reduce.moments import Moments, Profile, WeightSummary, coarsened
from sweepreg._reduce.rows import Rows, dense, feature_name, row_blocks

_SAMPLE_SIZE = 32
_MARKS = (np.arange(_SAMPLE_SIZE) + 0.5) / _SAMPLE_SIZE
# Sums of squares leave this much room, at each end, for double-double work on them.
_SMALLEST = 1e-250
_LARGEST = 1e290


def survey(rows: Rows) -> tuple[Array, Array, WeightSummary]:
    """Return a shift near each column's centre, each column's rounding, and the weights."""
    layout = rows.layout
    sample = rows.block(slice(None, None, max(len(rows) // _SAMPLE_SIZE, 1) | 1))
    epsilon = _rounding(rows, sample)
    shift = np.zeros(layout.width)
    if layout.intercept:
        with np.errstate(all="ignore"):  # NaN and infinity are reported later, by name
            shift[1:] = _centre(rows, sample if rows.weights is None else _weighted_sample(rows))[
                1:
            ]
    return shift, epsilon, _summarise_weights(rows)


def _weighted_sample(rows: Rows) -> Array:
    """Take a systematic sample, in proportion to weight."""
    running = np.add.accumulate(rows.weights, dtype=np.float64)  # type: ignore[arg-type]
    return rows.block(running.searchsorted(_MARKS * running[-1]))


def _rounding(rows: Rows, sample: Array) -> Array:
    layout = rows.layout
    epsilon = np.zeros(layout.width)
    epsilon[layout.features] = rows.epsilon
    first = sample[0, layout.features]
    # What effects leave may be whole, as zeros are, and still carry the input's rounding.
    if rows.unabsorbed is None and np.count_nonzero(np.rint(first) == first):
        features = np.flatnonzero(_all_whole(sample[:, layout.features], rows.epsilon))
        epsilon[layout.features][features] = 0.0
        # For float64 the sample settles it, since its rounding is far below the threshold.
        coarse = features[rows.epsilon[features] > EPSILON]
        for block in _scan(rows, coarse):
            rounded = coarse[~_all_whole(block, rows.epsilon[coarse])]
            epsilon[layout.features][rounded] = rows.epsilon[rounded]
    return epsilon


def _centre(rows: Rows, sample: Array) -> Array:
    """Take a median: it leaves constants, dummies and whole numbers exact, and zeros zero."""
    if len(rows) == 1:
        return np.asarray(sample[0])
    sample.sort(axis=0)
    median = sample[(len(sample) - 1) // 2]
    spreads = sample[-1] - sample[0]
    if rows.weights is not None and not np.count_nonzero(spreads):
        # One row has nearly all the weight. The next heaviest bounds the spread from below.
        runner_up = np.argpartition(rows.weights, -2)[-2:-1]
        share = rows.weights[runner_up] / rows.weights.sum()
        spreads = np.abs(rows.block(runner_up)[0] - median) * np.sqrt(share)
    return coarsened(median, spreads)


def _summarise_weights(rows: Rows) -> WeightSummary:
    n_rows = rows.n_counted
    n_largest = min(rows.layout.width, n_rows)
    if rows.weights is None:
        return WeightSummary(n_rows, 0.0, filled(n_largest, 1.0))
    parts = (rows.weights[index] for index in row_blocks(len(rows), 1))
    log_sum = sum(float(np.log(part[part > 0], dtype=np.float64).sum()) for part in parts)
    largest = np.partition(rows.weights, -n_largest)[-n_largest:].astype(np.float64)
    largest.sort()
    return WeightSummary(n_rows, log_sum, power_of_two_above(largest[::-1]))


def _all_whole(block: Array, epsilon: Array) -> Array:
    whole: Array = (np.rint(block) == block).all(axis=0)
    return np.asarray(whole & (np.abs(block).max(axis=0) * epsilon <= 2))


def _scan(rows: Rows, features: Indices, counted_only: bool = False) -> Iterator[Array]:
    if len(features):
        for index in row_blocks(len(rows), len(features), fewest_rows=256):
            block = dense(rows.X[index][:, features])
            yield (
                block[rows.weights[index] > 0]
                if counted_only and rows.weights is not None
                else block
            )


def with_profile(rows: Rows, moments: Moments) -> Moments:
    """Scan the rows for their profile, if they may hold dust that the moments cannot show."""
    features = rows.layout.features
    if rows.unabsorbed is not None or not (is_small := moments.small_features(features)).any():
        return moments
    smallest = moments.raw_norms[features][is_small].min() / moments.total_weight**0.5
    if rows.weights is None and smallest > SIGNED_DUST:
        return moments
    blocks = row_blocks(len(rows), rows.layout.width, fewest_rows=256)
    with np.errstate(over="ignore", invalid="ignore"):  # a row of no weight may hold anything
        parts = (_profile_of(rows.take(index), moments.epsilon > 0) for index in blocks)
        return replace(moments, scanned=reduce(Profile.merge, parts))


def _profile_of(rows: Rows, has_fraction: Mask) -> Profile:
    given = rows.block(slice(None))
    counted = given if rows.weights is None else given[rows.weights > 0]
    squares = row_squares(counted.T)
    signs = counted.min(axis=0, initial=0) < 0, counted.max(axis=0, initial=0) > 0
    return Profile(len(given), given.sum(axis=0), squares, *signs, has_fraction)


def counted_rows(rows: Rows) -> Rows:
    """Copy the rows of positive weight, if there are others. Those too must be finite."""
    if rows.weights is None or rows.weights.all():
        return rows
    raise_if_not_finite(rows)
    return rows.take(rows.counted())


def check_squares(rows: Rows, moments: Moments) -> None:
    """Raise if the sums of squares show bad values. That saves them a pass of their own."""
    squares = moments.squares
    layout = rows.layout
    if squares[squares.argmin()] >= _SMALLEST and squares[squares.argmax()] <= _LARGEST:
        return
    if not _SMALLEST <= moments.total_weight <= _LARGEST:
        raise ValueError("sample_weight is too large or too small for float64. Rescale it.")
    overflowed = np.flatnonzero(~(squares <= _LARGEST))
    if len(overflowed):
        raise_if_not_finite(rows)
        raise ValueError(
            f"{_label(rows, overflowed[0])} holds values so large that their squares overflow "
            "float64. Divide it by a constant, such as its largest value."
        )
    # Ordinary values in rows of negligible weight have tiny squares too, and do no harm.
    largest = np.zeros(layout.width)
    faint = np.flatnonzero(squares[layout.features] < _SMALLEST)
    columns = faint + layout.features.start
    for block in _scan(rows, faint, counted_only=True):
        changes = np.abs(block - moments.shift[columns]).max(axis=0, initial=0.0)
        largest[columns] = np.maximum(largest[columns], changes)
    for target in np.flatnonzero(squares[layout.targets] < _SMALLEST):
        changes = np.abs(rows.Y[:, target] - moments.shift[layout.n_design + target])
        largest[layout.n_design + target] = changes[rows.counted()].max()
    varies = (largest > 0) & (largest < (_SMALLEST / min(moments.total_weight, 1)) ** 0.4)
    if varies.any():
        raise ValueError(
            f"{_label(rows, int(varies.argmax()))} holds values so small that their squares "
            "underflow float64. Multiply it, or tiny weights, by a constant."
        )


def raise_if_not_finite(rows: Rows) -> None:
    """Name the first NaN or infinity, if there is one."""
    for index in row_blocks(len(rows), rows.layout.width):
        block = rows.block(index)
        bad = np.argwhere(~np.isfinite(block))
        if len(bad):
            row, column = bad[0]
            position = index.start + row
            position = position if rows.positions is None else rows.positions[position]
            raise not_finite_error(_label(rows, column), block[row, column], position)


def not_finite_error(label: str, value: float, row: int) -> ValueError:
    found = "NaN (a missing value)" if np.isnan(value) else "infinity"
    remedy = "Drop such rows with on_missing='drop'" if np.isnan(value) else "Drop such rows"
    if label.endswith("of X"):
        remedy += (
            ", or fill them with fillna or SimpleImputer" if np.isnan(value) else ", or clip them"
        )
    return ValueError(f"{label} contains {found}, first at row position {row}. {remedy}.")


def _label(rows: Rows, column: int) -> str:
    layout = rows.layout
    if column < layout.n_design:
        return f"Column {feature_name(rows.names, column - layout.features.start)!r} of X"
    return "Input y" if layout.n_targets == 1 else f"Column {column - layout.n_design} of y"
