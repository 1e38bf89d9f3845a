"""Rows in the coordinates of a fit, and a check by the normal equations that they are its own."""

import numpy as np

from sweepreg._inference.meat import Meat, scale_rows
from sweepreg._inference.row_forms import RowForms
from sweepreg._model import Fit
from sweepreg._numerics import Array, Indices, cached_property, row_squares
from sweepreg._numerics.tolerances import CLEAR_CUT, RESOLUTION, RESOLVED, SAME_ROWS
from sweepreg._reduce import Rows, block_type, raise_if_not_finite, row_blocks


class Observations:
    """A block of rows. Each stands for `counts` observations of the given `precisions`."""

    def __init__(self, fit: Fit, rows: Rows, index: slice | Indices) -> None:
        self._solution = fit.solution
        self._magnitudes = fit.solution.factorization.magnitudes[-rows.layout.n_targets :]
        self._index = index
        self.design, self.residuals = fit.solution.rebase(rows, index)
        weights = np.ones(len(self.residuals)) if rows.weights is None else rows.weights[index]
        weights = weights.astype(np.float64, copy=False)
        self.weighted_residuals = self.residuals * weights[:, None]
        counted = (weights > 0) * 1.0
        is_frequency = fit.settings.weight_type == "frequency"
        self.counts = weights if is_frequency else counted
        self.precisions = counted if is_frequency else weights

    def leverages(self, forms: RowForms) -> Array:
        """Return them, exactly 1 where they should be. All blocks can share the `forms`."""
        if isinstance(self.design, np.ndarray):
            squares = row_squares(self.coordinates)
        else:
            squares, least = forms.at(self.design)
            # What is left of 1 gets divided by, so it needs its digits as well.
            rest = 1 - self.precisions * squares
            doubtful = (squares < least) | (rest < self.precisions * least)
            forms.redo(squares, self.design, doubtful, row_squares)
            squares[self.precisions == 0] = 0.0
        if forms.absorbed is not None:
            squares = squares + np.where(self.precisions > 0, forms.absorbed[self._index], 0.0)
        leverages = self.precisions * squares
        if (near := np.flatnonzero(np.abs(1 - leverages) < CLEAR_CUT * RESOLVED)).size:
            # A gross outlier comes as close to 1, but is left with a residual.
            rounding = RESOLVED * np.sqrt(self._magnitudes / self.precisions[near, None])
            fitted_exactly = (np.abs(self.residuals[near]) <= rounding).all(axis=1)
            leverages[near[fitted_exactly | (leverages[near] > 1 - 10 * RESOLUTION)]] = 1.0
        return leverages

    def meat(self, multipliers: Array) -> Meat:
        """Return that of the scores which are these multiples of the rows."""
        meat = Meat(self._solution)
        if isinstance(self.design, np.ndarray):
            meat.add_whitened(self.coordinates * multipliers[:, None])
        else:
            meat.add(scale_rows(self.design, multipliers))
        return meat

    def checksums(self) -> Array:
        """Return the total weight, n, the RSS, `Q'1` and `Q'r`: known for the training rows."""
        weighted = self.weighted_residuals
        weights = self.counts * self.precisions
        squares = np.einsum("ij,ij->j", weighted, self.residuals)
        sums = self._solution.whiten(np.concatenate([weights[None], weighted.T]) @ self.design)
        return np.concatenate([[weights.sum(), self.counts.sum()], squares, sums.T.ravel()])

    @cached_property
    def coordinates(self) -> Array:
        coordinates = self._solution.whiten(self.design)
        coordinates[self.precisions == 0] = 0.0
        return coordinates


def blocks_of(count: int, fit: Fit, rows: Rows) -> list[slice]:
    """Cut `count` of the rows into blocks."""
    solution = fit.solution
    if solution.stays_sparse(rows):
        # Each block may bring a dense meat, which only many rows repay.
        return row_blocks(count, block_type(rows).width(rows), max(96 * solution.rank, 8192))
    return row_blocks(
        count, solution.layout.width, max(min(solution.rank + 1, 512), rows.fewest_rows)
    )


def are_training_rows(fit: Fit, rows: Rows, checksums: Array) -> bool:
    """Tell by their checksums whether these are the training rows. NaN among them is an error."""
    if not np.isfinite(checksums).all():
        raise_if_not_finite(rows)
    solution = fit.solution
    layout = rows.layout
    total_weight, n = checksums[:2]
    squares = checksums[2 : 2 + layout.n_targets]
    sums = checksums[2 + layout.n_targets :].reshape(solution.rank, layout.n_targets + 1)
    residual_norms = np.sqrt(solution.rss)
    slack = SAME_ROWS * residual_norms + CLEAR_CUT * solution.perfect_floors
    expected_weight = solution.moments.total_weight
    if layout.intercept:  # then the constant has a part in the first coordinate alone
        constant = np.zeros(solution.rank)
        constant[0] = expected_weight**0.5
    else:
        constant = solution.coordinates[:, layout.constant]
    return bool(
        abs(total_weight - expected_weight) <= SAME_ROWS * expected_weight
        and abs(n - fit.n) <= SAME_ROWS * fit.n
        and (np.abs(np.sqrt(squares) - residual_norms) <= slack).all()
        and (np.abs(sums[:, 0] - constant) <= SAME_ROWS * expected_weight**0.5).all()
        and (np.abs(sums[:, 1:]) <= slack).all()
    )


def weights_mismatch(fit: Fit, rows: Rows) -> str | None:
    """Say so if only one of the fit and the rows has weights, which fails the checksums too."""
    weights = fit.solution.moments.weights
    is_weighted = weights.log_sum != 0 or fit.solution.moments.total_weight != weights.n_rows
    if is_weighted and rows.weights is None:
        return "the model was fitted with weights, and no sample_weight was passed"
    if rows.weights is not None and len(rows) == weights.n_rows and not is_weighted:
        return "the model was fitted without weights, and sample_weight was passed"
    return None


def not_training_rows(purpose: str, fit: Fit, rows: Rows) -> ValueError:
    cause = weights_mismatch(fit, rows) or (
        "pass the same X, y and sample_weight as to fit. If a step cross-fits, as TargetEncoder "
        "does, its training output cannot be had again, so transform first, and then fit"
    )
    return ValueError(
        f"{purpose} needs the data that the model was fitted on, and these are other rows or "
        f"weights: {cause}."
    )
