"""Statistics of each row: its residual, its leverage and its influence.

Leave-one-out measures are in closed form (Cook, 1977; Belsley, Kuh and Welsch, 1980).
"""

from typing import Self

import numpy as np

from sweepreg._formula import ModelMatrix
from sweepreg._inference.observations import (
    Observations,
    are_training_rows,
    blocks_of,
    not_training_rows,
)
from sweepreg._inference.variances import Leverages
from sweepreg._model import Coefficients, Fit
from sweepreg._numerics import Array, cached_property, ratio, sum_over
from sweepreg._reduce import Rows


class RowStatistics:
    """The result of one pass over any rows, under a fit.

    Each row stands for `counts` observations of the given `precisions`, and both may be 0.
    Leverages take most of the time, and are NaN unless asked for.
    """

    def __init__(self, fit: Fit, rows: Rows, with_leverages: bool = False) -> None:
        self.fit = fit
        self.rows = rows
        self.counts = np.empty(len(rows))
        self.precisions = np.empty(len(rows))
        self.leverages = np.full(len(rows), np.nan)
        self._swept_residuals = np.empty(rows.Y.shape, order="F")
        leverages = Leverages(fit, rows) if with_leverages else None

        def fill(index: slice) -> Array:
            block = Observations(fit, rows, index)
            self._swept_residuals[index] = block.residuals
            self.counts[index] = block.counts
            self.precisions[index] = block.precisions
            if leverages is not None:
                self.leverages[index] = leverages.of(block, index)
            return block.checksums()

        checksums = sum_over(fill, blocks_of(len(rows), fit, rows), rows.n_jobs)
        self.are_training_rows = are_training_rows(fit, rows, checksums)

    @classmethod
    def of_training_rows(
        cls, fit: Fit, rows: Rows, purpose: str, with_leverages: bool = False
    ) -> Self:
        """Refuse other rows, and constrained fits, with an error that names the `purpose`."""
        fit.require_least_squares(purpose)
        statistics = cls(fit, rows, with_leverages)
        if not statistics.are_training_rows:
            raise not_training_rows(purpose, fit, rows)
        return statistics

    @cached_property
    def weights(self) -> Array:
        return self.counts * self.precisions

    @cached_property
    def residuals(self) -> Array:
        """Rows by targets: y less the prediction of the coefficients that the fit reports."""
        fit, rows = self.fit, self.rows
        if not fit.departs_from_sweep:
            return self._swept_residuals
        parameters = fit.estimates.parameters
        own = Coefficients(parameters[:, fit.layout.features], fit.layout.intercepts(parameters))
        return np.asarray(rows.Y - own.predict(ModelMatrix(rows.X, rows.epsilon, None, False)))

    def residuals_to_test(self, target: int) -> Array:
        """Return the least-squares residuals, with 0 in rows of no weight.

        Those of a perfect fit are 0 too, so that no trend is found in its rounding.
        """
        if self.fit.solution.perfect[target]:
            return np.zeros(len(self.rows))
        return np.where(self.counts > 0, self._swept_residuals[:, target], 0.0)

    def influence(self, target: int) -> dict[str, Array]:
        """Return R's measures. They are NaN where they are 0/0, and for rows of zero weight."""
        leverages = self.leverages
        rest = np.where(leverages < 1, 1 - leverages, np.nan)
        standardized = self._in_sigmas(target) / np.sqrt(rest)
        df = self.fit.estimates.df_resid[target]
        # The estimate of sigma² without the row, as a share of that with it.
        without_row = np.maximum(df - standardized**2, 0) / (df - 1 if df > 1 else np.nan)
        studentized = ratio(standardized, np.sqrt(without_row))
        defined = np.where(np.isinf(studentized) & (leverages == 0), np.nan, leverages)
        return {
            "leverage": leverages,
            "standardized": standardized,
            "studentized": studentized,
            "cooks_distance": ratio(standardized**2 * leverages / rest, self.fit.rank),
            "dffits": studentized * np.sqrt(defined / rest),
            "loo_residual": self.residuals[:, target] / rest,
        }

    def predictive_residuals(self, target: int) -> Array:
        """Return the residuals of rows that the fit has not seen, scaled to unit variance."""
        return np.asarray(self._in_sigmas(target) / np.sqrt(1 + self.leverages))

    def _in_sigmas(self, target: int) -> Array:
        """Return each residual over the standard deviation of its row's error."""
        precisions = np.where(self.precisions > 0, self.precisions, np.nan)
        sigma2 = self.fit.estimates.sigma2[target] or np.nan
        return np.asarray(self.residuals[:, target] * np.sqrt(precisions / sigma2))
