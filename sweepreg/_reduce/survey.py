"""Looks at the rows besides their cross-products: shifts, input rounding and bad values."""

from collections.abc import Iterator

import numpy as np

from sweepreg._numerics import EPSILON, Array, Indices, filled, is_whole, power_of_two_above
from sweepreg._reduce.moments import Moments, WeightSummary, coarsened
from sweepreg._reduce.rows import Rows, feature_name
from sweepreg._reduce.tables import row_blocks

_SAMPLE_SIZE = 32
_QUANTILES = (np.arange(_SAMPLE_SIZE) + 0.5) / _SAMPLE_SIZE
# Sums of squares leave this much room, at each end, for double-double work on them.
_MIN_SQUARES = 1e-250
_MAX_SQUARES = 1e290

MAX_FAULTS = 20
"""An error lists no more faults than fit on a screen or two."""


def survey(rows: Rows) -> tuple[Array, Array, WeightSummary]:
    """Return a shift near each column's centre, each column's rounding, and the weights."""
    layout = rows.layout
    sample = rows.block(slice(None, None, max(len(rows) // _SAMPLE_SIZE, 1) | 1))
    epsilon = _input_epsilons(rows, sample)
    shift = np.zeros(layout.width)
    if layout.intercept:
        with np.errstate(all="ignore"):  # NaN and infinity are reported later, by name
            if rows.weights is not None:
                sample = _weighted_sample(rows, rows.weights)
            shift[1:] = _centre(rows, sample)[1:]
    return shift, epsilon, _summarise_weights(rows)


def _weighted_sample(rows: Rows, weights: Array) -> Array:
    """Take a systematic sample, in proportion to weight."""
    running = np.add.accumulate(weights, dtype=np.float64)
    return rows.block(running.searchsorted(_QUANTILES * running[-1]))


def _input_epsilons(rows: Rows, sample: Array) -> Array:
    """Return each column's relative rounding, which is 0 for whole numbers."""
    layout = rows.layout
    epsilon = np.zeros(layout.width)
    epsilon[layout.features] = rows.epsilon
    first = sample[0, layout.features]
    # Demeaned values may be whole, as zeros are, and still carry the input's rounding.
    if rows.unabsorbed is None and np.count_nonzero(is_whole(first)):
        features = np.flatnonzero(_all_whole(sample[:, layout.features], rows.epsilon))
        epsilon[layout.features][features] = 0.0
        # For float64 the sample settles it, since its rounding is far below the threshold.
        coarse = features[rows.epsilon[features] > EPSILON]
        for block in _scan(rows, coarse):
            rounded = coarse[~_all_whole(block, rows.epsilon[coarse])]
            epsilon[layout.features][rounded] = rows.epsilon[rounded]
    return epsilon


def _centre(rows: Rows, sample: Array) -> Array:
    """Return the sample's medians, which leave constants, dummies and whole numbers exact."""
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
    """Tell which columns hold only whole numbers, small enough for their dtype to be exact."""
    return np.asarray(is_whole(block).all(axis=0) & (np.abs(block).max(axis=0) * epsilon <= 2))


def _scan(rows: Rows, features: Indices, counted_only: bool = False) -> Iterator[Array]:
    """Yield these features as dense blocks, from all rows or from those of positive weight."""
    if len(features):
        for index in row_blocks(len(rows), len(features), fewest_rows=256):
            block = rows.X[index][:, features].toarray()
            if counted_only and rows.weights is not None:
                block = block[rows.weights[index] > 0]
            yield block


def counted_rows(rows: Rows) -> Rows:
    """Return the rows of positive weight. Raise if one of the others is not finite."""
    if rows.weights is None or rows.weights.all():
        return rows
    raise_if_not_finite(rows)
    return rows.take(rows.counted())


def check_squares(rows: Rows, moments: Moments) -> None:
    """Raise if the sums of squares show NaN, overflow or underflow, which saves a pass."""
    squares = moments.squares
    layout = rows.layout
    if squares[squares.argmin()] >= _MIN_SQUARES and squares[squares.argmax()] <= _MAX_SQUARES:
        return
    if not _MIN_SQUARES <= moments.total_weight <= _MAX_SQUARES:
        raise ValueError("sample_weight is too large or too small for float64. Rescale it.")
    overflowed = np.flatnonzero(~(squares <= _MAX_SQUARES))
    if len(overflowed):
        raise_if_not_finite(rows)
        raise ValueError(
            f"{_label(rows, overflowed[0])} holds values so large that their squares overflow "
            "float64. Divide it by a constant, such as its largest value."
        )
    # Ordinary values in rows of negligible weight have tiny squares too, and do no harm.
    largest = np.zeros(layout.width)
    tiny = np.flatnonzero(squares[layout.features] < _MIN_SQUARES)
    columns = tiny + layout.features.start
    for block in _scan(rows, tiny, counted_only=True):
        changes = np.abs(block - moments.shift[columns]).max(axis=0, initial=0.0)
        largest[columns] = np.maximum(largest[columns], changes)
    for target in np.flatnonzero(squares[layout.targets] < _MIN_SQUARES):
        changes = np.abs(rows.Y[:, target] - moments.shift[layout.n_design + target])
        largest[layout.n_design + target] = changes[rows.counted()].max()
    varies = (largest > 0) & (largest < (_MIN_SQUARES / min(moments.total_weight, 1)) ** 0.4)
    if varies.any():
        raise ValueError(
            f"{_label(rows, int(varies.argmax()))} holds values so small that their squares "
            "underflow float64. Multiply it, or tiny weights, by a constant."
        )


def raise_if_not_finite(rows: Rows) -> None:
    """Name each column that holds NaN or infinity, with the first row that does."""
    faults: dict[tuple[int, bool], ValueError] = {}
    for index in row_blocks(len(rows), rows.layout.width):
        block = rows.block(index)
        if np.isfinite(block).all():
            continue
        for is_nan, bad in ((True, np.isnan(block)), (False, np.isinf(block))):
            for column in np.flatnonzero(bad.any(axis=0))[: MAX_FAULTS + 1].tolist():
                row = bad[:, column].argmax()
                position = index.start + row
                position = position if rows.positions is None else rows.positions[position]
                error = not_finite_error(_label(rows, column), block[row, column], position)
                faults.setdefault((column, is_nan), error)
        if len(faults) > MAX_FAULTS:
            break
    if faults:
        raise ValueError(list_faults([str(faults[key]) for key in sorted(faults)]))


def list_faults(faults: list[str]) -> str:
    """Return one message for all that is wrong with some columns. A lone fault is its own."""
    if len(faults) == 1:
        return faults[0]
    lines = [f"- {fault}" for fault in faults[:MAX_FAULTS]]
    if len(faults) > MAX_FAULTS:
        lines.append(f"There are more than these {MAX_FAULTS}.")
    return "\n".join(["The data have several faults:", *lines])


def not_finite_error(label: str, value: float, row: int) -> ValueError:
    found = "NaN (a missing value)" if np.isnan(value) else "infinity"
    remedy = "Drop such rows with on_missing='drop'" if np.isnan(value) else "Drop such rows"
    if label.endswith("of X"):
        fills = ", keep them with on_missing='indicator', or fill them with fillna or SimpleImputer"
        remedy += fills if np.isnan(value) else ", or clip them"
    return ValueError(f"{label} contains {found}, first at row position {row}. {remedy}.")


def _label(rows: Rows, column: int) -> str:
    layout = rows.layout
    if column < layout.n_design:
        return f"Column {feature_name(rows.names, column - layout.features.start)!r} of X"
    return "Input y" if layout.n_targets == 1 else f"Column {column - layout.n_design} of y"
