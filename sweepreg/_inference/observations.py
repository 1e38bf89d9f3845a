"""Blocks of rows in a fit's basis, and the test of whether they are its training rows."""

import numpy as np

from sweepreg._inference.meat import Meat, scale_rows
from sweepreg._model import Fit
from sweepreg._numerics import Array, Indices, cached_property
from sweepreg._numerics.tolerances import SAME_ROWS
from sweepreg._reduce import Rows, block_type, raise_if_not_finite, row_blocks

# A sum over the rows may miss the fit's by this multiple of the rounding in a perfect fit.
_ROUNDING_MARGIN = 100.0


class Observations:
    """A block of rows: their `design` columns in the basis, and their `residuals`.

    Each row stands for `counts` observations of the given `precisions`. Their product is its
    weight.
    """

    def __init__(self, fit: Fit, rows: Rows, index: slice | Indices) -> None:
        self._solution = fit.solution
        self.design, self.residuals = fit.solution.rebase(rows, index)
        self._given_weights = None if rows.weights is None else rows.weights[index]
        self._is_frequency = fit.settings.weight_type == "frequency"

    @cached_property
    def weights(self) -> Array:
        if self._given_weights is None:
            return np.ones(len(self.residuals))
        return self._given_weights.astype(np.float64, copy=False)

    @cached_property
    def counts(self) -> Array:
        return self.weights if self._is_frequency else (self.weights > 0) * 1.0

    @cached_property
    def precisions(self) -> Array:
        return (self.weights > 0) * 1.0 if self._is_frequency else self.weights

    @cached_property
    def weighted_residuals(self) -> Array:
        return self.residuals * self.weights[:, None]

    def meat(self, multipliers: Array) -> Meat:
        """Return the meat of the scores `multipliers[i] * design[i]`."""
        meat = Meat(self._solution)
        if isinstance(self.design, np.ndarray):
            meat.add_whitened(self.coordinates * multipliers[:, None])
        else:
            meat.add(scale_rows(self.design, multipliers))
        return meat

    def checksums(self) -> Array:
        """Return the total weight, n, the RSS, `Q'1` and `Q'r`. The fit knows their totals."""
        weighted = self.weighted_residuals
        weights = self.weights
        squares = np.einsum("ij,ij->j", weighted, self.residuals)
        sums = self._solution.whiten(np.concatenate([weights[None], weighted.T]) @ self.design)
        return np.concatenate([[weights.sum(), self.counts.sum()], squares, sums.T.ravel()])

    @cached_property
    def coordinates(self) -> Array:
        """The whitened rows, with zeros for those of no weight."""
        coordinates = self._solution.whiten(self.design)
        if self._given_weights is not None:
            coordinates[self._given_weights == 0] = 0.0
        return coordinates


def blocks_of(count: int, fit: Fit, rows: Rows) -> list[slice]:
    """Cut `range(count)` into blocks of a size that suits these rows."""
    solution = fit.solution
    if solution.stays_sparse(rows):
        # Tall blocks amortise the dense meat that each may need.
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
    slack = SAME_ROWS * residual_norms + _ROUNDING_MARGIN * solution.perfect_floors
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


def is_weighted(fit: Fit) -> bool:
    """Tell whether any training row had a weight other than 0 or 1."""
    moments = fit.solution.moments
    return moments.weights.log_sum != 0 or moments.total_weight != moments.weights.n_rows


def weights_mismatch(fit: Fit, rows: Rows) -> str | None:
    """Return a message if only one of the fit and the rows has weights."""
    if is_weighted(fit) and rows.weights is None:
        return "the model was fitted with weights, and no sample_weight was passed"
    n_rows = fit.solution.moments.weights.n_rows
    if rows.weights is not None and len(rows) == n_rows and not is_weighted(fit):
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
