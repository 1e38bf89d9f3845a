"""All that a fit asks of its fixed effects, with the answers of a fit that has none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sweepreg._fixed_effects.effects import LevelEffects
from sweepreg._fixed_effects.levels import Grouping, Groups
from sweepreg._input import Labels
from sweepreg._numerics import Array, Indices, Mask
from sweepreg._reduce import Layout, Moments, Rows
from sweepreg._solve import AliasEquation, FirstPass, Solution, minimum_norm_fit


class FixedEffects:
    """No absorbed factor. `AbsorbedEffects` gives the answers where there are some.

    `parameters` have a row for each target, and a `solution` is that of the demeaned rows.
    """

    rank = 0
    """The rank of the factors' dummies, the constant included."""
    first_pass: FirstPass | None = None
    """The demeaned rows' cross-products, if absorbing gave them on the way."""
    unabsorbed: Moments | None = None
    """The columns' moments before the effects were taken off."""

    @property
    def sizes(self) -> dict[str, int]:
        """The number of levels of each factor."""
        return {}

    @property
    def parts(self) -> tuple[LevelEffects, ...]:
        """What a stream must keep in order to go on."""
        return ()

    def total_squares(self, solution: Solution) -> Array:
        """Return each target's sum of squares about the null model."""
        return solution.total_squares

    def intercepts(self, layout: Layout, parameters: Array) -> Array | None:
        """Return each target's prediction at zero features, with every factor at its average."""
        return layout.intercepts(parameters) if layout.intercept else None

    def level_effects(self, layout: Layout, parameters: Array) -> Array | None:
        """Return the effects, as levels by targets. Each factor's weighted average is 0."""
        return None

    def by_factor(self, effects: Any) -> Iterator[tuple[str, Grouping, Array]]:
        """Split the result of `level_effects`: yield each factor's name, levels and effects."""
        yield from ()

    def minimum_norm(self, solution: Solution, parameters: Array) -> Array:
        """Move the parameters along the aliases to their least norm, the effects' included."""
        return minimum_norm_fit(solution)[0]

    def find(self, factors: Mapping[str, list[Labels]]) -> Groups | None:
        """Return the levels of any rows, given each factor's labels."""
        return None

    def demean(self, rows: Rows, groups: Groups | None) -> Rows:
        """Return the rows less their levels' effects, as the methods below take them."""
        return rows

    def estimable(self, groups: Groups | None) -> Mask | bool:
        """Tell which rows have levels that training has linked, so that their sum is known."""
        return True

    def variances(self, rows: Rows) -> Array:
        """Return the variance of each row's sum of effects, over sigma²."""
        return np.broadcast_to(0.0, len(rows))

    def dummies(self, rows: Rows, index: Indices) -> Array:
        """Return the factors' dummies in a few rows."""
        return np.empty((len(index), 0))

    def refit(
        self, rows: Rows, new: Rows, index: Indices | None = None
    ) -> tuple[Rows, FixedEffects]:
        """Absorb the factors from `new`: other columns or weights of the rows, or of some."""
        return new, self

    def solve_with(
        self, solution: Solution, factors: Sequence[int], tol: float | None
    ) -> tuple[Solution, int]:
        """Return the solution with only these of the factors absorbed, and their rank."""
        return solution, self.rank

    def sums_of_squares(
        self, solution: Solution, tol: float | None, target: int, above: list[Indices] | None
    ) -> Iterator[tuple[int, float]]:
        """Yield each factor's df and sum of squares, given all but the features `above` it.

        With None, they are given only the factors before it.
        """
        yield from ()

    def complete_equations(
        self, solution: Solution, equations: list[AliasEquation]
    ) -> list[AliasEquation]:
        """Complete equations of the demeaned columns, by a constant or by the factors' effects."""
        return equations

    def cluster_corrections(
        self, rows: Rows, labels: list[Indices], sizes: list[int], counts: Array | None, rank: int
    ) -> tuple[list[float], int]:
        """Return the small-sample factor for clusterings of these `sizes`, and the least size.

        `counts` are the observations in each row, and `rank` is that of the listed columns.
        """
        n = len(rows) if counts is None else float(counts.sum(dtype=np.float64))
        return [cluster_correction(size, n, rank) for size in sizes], min(sizes)


NO_FIXED_EFFECTS = FixedEffects()


def cluster_correction(n_clusters: int, n: float, n_parameters: int) -> float:
    """Return G/(G-1) · (n-1)/(n-k), or NaN if either has no degrees of freedom."""
    if n_clusters < 2 or n <= n_parameters:
        return np.nan
    return n_clusters / (n_clusters - 1) * ((n - 1) / (n - n_parameters))
