"""The neighbours of a selected model: those with one term dropped, or swapped for another.

Let z be Q'y along the axes that only a term spans. Dropping the term adds |z|² to the RSS. A swap
is an addition and then a drop: the newcomer lowers the RSS by |b|², and leaves the term with z -
Fb, whose covariance is I + FF'. So either neighbour wins inside an ellipsoid of z.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from sweepreg._model import Fit, Rivals, crossings
from sweepreg._numerics import (
    Array,
    Indices,
    Mask,
    cached_property,
    mask_of,
    reciprocal,
    row_squares,
)
from sweepreg._numerics.tolerances import TIE
from sweepreg._selection.criteria import AIC, Criterion
from sweepreg._selection.searches import Search
from sweepreg._selection.subset import Hierarchy, TermColumns
from sweepreg._selection.tableau import Tableau, vectors_of

Sizing = Literal["criterion", "given", "folds"]

# With fewer, the full model's estimate of the variance widens every interval by over a seventh.
_FEWEST_DF = 10
# A term keeps its closest swaps on each side, up to about this many rows of `Rivals.weights`.
# For a term of one column, the closest alone decides.
_MOST_ROWS = 24
# A term must also pass a threshold that so many candidates would pass, were they all noise.
# Each threshold costs power, and the highest is needed only where the variance is in doubt too.
_FALSE_POSITIVES = np.array([1.0, 0.2, 0.05])
# A term with a smaller p-value would have been selected whatever the estimate of the variance.
_CERTAIN_P_VALUE = 1e-6
# A newcomer's column counts as aliased if its residual is below this share of its norm, or below
# this multiple of its noise level.
_LEAST_RESIDUAL = 1e-9
_NEWCOMER_MARGIN = 100.0
# An aliased column regains rank when a term leaves, if its residual is then so many times that.
_REGAINED_RESIDUAL = 100.0


class Rules(NamedTuple):
    """The constraints and the criterion of a finished search, which decide its rivals."""

    columns: Sequence[Indices]
    fixed: Mask
    contains: Mask | None
    min_size: int
    max_size: int | None
    criterion: Criterion
    sizing: Sizing
    """What decided the number of terms."""
    margin: float
    """By how much a term had to lower the criterion's loss."""

    @classmethod
    def of(cls, search: Search, criterion: Criterion, sizing: Sizing, margin: float = 0.0) -> Rules:
        limits = (search.fixed, search.contains, search.min_size, search.max_size)
        return cls(search.columns, *limits, criterion, sizing, margin)


class _Ellipsoid(NamedTuple):
    """A rival that lacks `term`. It wins where `|weights @ qty - centre|² < bound`."""

    term: int
    weights: Array
    centre: Array
    bound: float


class _Newcomers(NamedTuple):
    """Terms of like width that are out, in columns whose residuals on the fit are orthonormal."""

    terms: Indices
    coordinates: Array
    """Terms by columns by the fit's coordinates. Huge for a column that the fit explains."""
    gains: Array
    """The target's coordinates on the residuals."""
    ranks: Array
    """What each term adds to the rank of the fit."""
    n_aliased: Array


def find_rivals(full: Fit, fit: Fit, selected: Mask, rules: Rules) -> Rivals:
    """Return the closest of the neighbours that `fit`, of the selected terms, beats."""
    neighbours = _Neighbours(full, fit, selected, rules)
    found = list(neighbours.closest())
    widths = np.array([len(each.centre) for each in found], dtype=np.intp)
    return Rivals(
        np.concatenate([np.empty((0, fit.solution.rank)), *(each.weights for each in found)]),
        np.concatenate([[], *(each.centre for each in found)]),
        np.cumsum(widths) - widths,
        np.array([each.bound for each in found]),
        np.unique([each.term for each in found], return_inverse=True)[1],
        *neighbours.variance_given(found),
    )


class _Neighbours:
    """The models that are one drop or swap away from `fit`, among the terms of `full`."""

    def __init__(self, full: Fit, fit: Fit, selected: Mask, rules: Rules) -> None:
        self._full = full
        self._fit = fit
        self._selected = selected
        self._rules = rules
        self._hierarchy = Hierarchy(rules.contains)
        self._rank = fit.solution.rank
        self._rss = float(fit.solution.rss[0])
        self._qty = fit.solution.coordinates[:, fit.layout.n_design]
        self._has_residual_df = (
            full.n - full.solution.rank >= _FEWEST_DF and not full.solution.perfect[0]
        )
        used = compress(rules.columns, selected)
        self._parameters = np.sort(np.concatenate([np.arange(fit.layout.features.start), *used]))
        """Where the fit's parameters are among those of the full model."""

    def closest(self) -> Iterator[_Ellipsoid]:
        """Yield, term by term, the neighbours that come closest to beating the fit."""
        rules = self._rules
        may_drop = rules.sizing != "given" and self._selected.sum() > rules.min_size
        by_folds = rules.sizing == "folds"
        may_swap = by_folds or not may_drop or self._selected.sum() == rules.max_size
        # Cross-validation has no formula, but chooses much as AIC does (Stone, 1977).
        criterion = AIC(self._full) if by_folds else rules.criterion
        for term, axes in self._axes.items():
            df = len(axes)
            bounds = np.empty(0)
            if may_drop:
                bounds = criterion.rss_without(self._rss, self._rank, df, rules.margin) - self._rss
            if by_folds or not self._has_residual_df:
                # There, neighbours understate how good a term must look to be chosen.
                counts = _FALSE_POSITIVES[:-1] if self._has_residual_df else _FALSE_POSITIVES
                bounds = np.append(bounds, self._noise_threshold(df, counts) * self._variance[0])
            beaten = bounds[self._beats(self._squares[term], bounds)]
            if len(beaten):
                yield _Ellipsoid(term, axes, np.zeros(df), beaten.max())
            if may_swap:
                yield from self._swaps(term, axes)

    def variance_given(self, rivals: list[_Ellipsoid]) -> tuple[float, float]:
        """Return the error variance, corrected for selection, and its degrees of freedom.

        A marginal term gets in more often when the estimate is low. Past a threshold c, Student's t
        is like one whose residual sum of squares had c² more.
        """
        sigma2, df = self._variance
        thresholds = dict.fromkeys(self._axes, 0.0)
        for term, _, centre, bound in rivals:
            squares = self._squares[term]
            if squares < special.chdtri(len(centre), _CERTAIN_P_VALUE) * sigma2:
                thresholds[term] = max(thresholds[term], min(bound, squares))
        if rivals:
            sigma2 += float(np.mean([*thresholds.values()]) / df)
        return sigma2, df

    @cached_property
    def _variance(self) -> tuple[float, float]:
        """An estimate of the error variance, and its degrees of freedom.

        If the full model has none to give, terms that may be noise go back into the residual.
        """
        estimates = (self._full if self._has_residual_df else self._fit).estimates
        rss = float(estimates.rss[0])
        df = float(estimates.df_resid[0])
        if not self._has_residual_df:
            terms = [(self._squares[term], len(axes)) for term, axes in self._axes.items()]
            for squares, width in sorted(terms, key=lambda pair: pair[0] / pair[1]):
                threshold = self._noise_threshold(width, _FALSE_POSITIVES[-1])
                if squares < threshold * (rss + squares) / (df + width):
                    rss += squares
                    df += width
        return rss / df if df else np.nan, df

    @cached_property
    def _axes(self) -> dict[int, Array]:
        """For each term that could leave, orthonormal axes for what only it explains."""
        solution = self._fit.solution
        held = self._rules.fixed | self._hierarchy.margins_of(self._selected)
        found = {}
        for term in np.flatnonzero(self._selected & ~held).tolist() if self._rss else []:
            places = self._parameters.searchsorted(self._rules.columns[term])
            is_own = mask_of(places, len(self._parameters))
            duals = solution.inverse_root[:, is_own[solution.kept]].T
            axes = _thin_svd(duals / np.sqrt(row_squares(duals))[:, None])[2]
            returning = solution.aliased[~is_own[solution.aliased]]
            if len(returning) and len(axes):
                scales = self._scales[self._parameters[returning]]
                rotation, sizes, _ = np.linalg.svd(
                    axes @ solution.coordinates[:, returning] * scales
                )
                axes = rotation.T[np.count_nonzero(sizes > 1) :] @ axes
            if len(axes):
                found[term] = axes
        return found

    @cached_property
    def _squares(self) -> dict[int, float]:
        """For each term that could leave, the rise in RSS if it did."""
        return {term: float(row_squares(axes @ self._qty)) for term, axes in self._axes.items()}

    def _swaps(self, term: int, axes: Array) -> Iterator[_Ellipsoid]:
        """Yield the closest of the models that have a newcomer in place of this term."""
        z = axes @ self._qty
        is_barred = self._hierarchy.containing(~self._selected | mask_of(term, len(self._selected)))
        count = 1 if len(axes) == 1 else max(_MOST_ROWS // len(axes), 1)
        found = []
        ends = np.empty((2, 0))
        for new in self._newcomers:
            overlaps = new.coordinates @ axes.T
            centres = np.einsum("tw,twk->tk", new.gains, overlaps)
            _, sizes, rotations = _thin_svd(overlaps)
            shrinkages = (1 - 1 / np.hypot(1, sizes))[..., None] * rotations
            # A column that only the leaving term explained adds to the rank after all.
            added = new.ranks + np.minimum((sizes > _REGAINED_RESIDUAL).sum(axis=1), new.n_aliased)
            ranks = self._rank - len(axes) + added
            ties = self._rules.criterion.tying_rss(self._rss, self._rank, ranks)
            bounds = ties - self._rss + row_squares(new.gains)

            line = _whitened(z[None, None], rotations, shrinkages)[:, 0]
            place = _whitened((z - centres)[:, None], rotations, shrinkages)[:, 0]
            squares = row_squares(place)
            near, far = crossings(row_squares(line), (line * place).sum(axis=1), squares - bounds)
            is_allowed = (added > 0) & ~is_barred[new.terms]
            beaten = np.flatnonzero(self._beats(squares, bounds) & is_allowed)
            kept = beaten[_outermost(near[beaten], far[beaten], count)]
            found += [(rotations[i], shrinkages[i], centres[i], bounds[i]) for i in kept]
            ends = np.hstack([ends, [near[kept], far[kept]]])
        for rotation, shrinkage, centre, bound in (
            found[i] for i in _outermost(ends[0], ends[1], count)
        ):
            weights = _whitened(axes.T, rotation, shrinkage).T
            yield _Ellipsoid(term, weights, _whitened(centre, rotation, shrinkage), bound)

    def _beats(self, squares: Array | float, bounds: Array) -> Mask:
        """Tell which rivals the fit strictly beats.

        A tie, as with a copy of the term, holds all along any line and so says nothing.
        """
        return (bounds > 0) & (squares - bounds > TIE * (self._rss + squares))

    def _noise_threshold(self, df: int, n_passing: Array | float) -> Array:
        """Return the sum of squares, over sigma², that `n_passing` terms of noise would exceed."""
        return np.asarray(special.chdtri(df, n_passing / len(self._selected)))

    @cached_property
    def _scales(self) -> Array:
        """A factor for each column of the full model, after which a residual below 1 is aliased."""
        solution = self._full.solution
        floors = np.maximum(
            _LEAST_RESIDUAL * solution.moments.norms, _NEWCOMER_MARGIN * solution.noise.levels
        )
        return reciprocal(floors, floors > 0)

    @cached_property
    def _newcomers(self) -> list[_Newcomers]:
        full = self._full.solution
        terms = TermColumns(self._rules.columns, self._hierarchy, Tableau.from_solution(full), full)
        residuals = vectors_of(full)
        # With a positive diagonal, QR gives the axes of the fit's own coordinates.
        basis, triangle = np.linalg.qr(residuals[self._parameters[self._fit.solution.kept]].T)
        basis *= np.sign(triangle.diagonal())
        coordinates = residuals @ basis
        residuals -= coordinates @ basis.T

        found = []
        for members, padded, real in terms.stacked(np.flatnonzero(~self._selected)):
            scales = (self._scales[padded] * real)[..., None]
            rotations, sizes, axes = _thin_svd(residuals[padded] * scales)
            rotated = rotations.swapaxes(1, 2) @ (coordinates[padded] * scales)
            rotated /= np.maximum(sizes, 1)[..., None]
            gains = axes @ residuals[-1] * (sizes > 1)
            ranks = np.count_nonzero(sizes > 1, axis=1)
            found.append(_Newcomers(members, rotated, gains, ranks, real.sum(axis=1) - ranks))
        return found


def _outermost(near: Array, far: Array, count: int) -> list[int]:
    """As z shrinks and changes sign, find the first rivals to win and the last to lose."""
    return sorted({*np.abs(near).argsort()[:count], *far.argsort()[:count]})


def _whitened(rows: Array, rotations: Array, shrinkages: Array) -> Array:
    """Multiply by the inverse root of I + FF', which differs from I only along `rotations`."""
    whitened: Array = rows - rows @ rotations.swapaxes(-1, -2) @ shrinkages
    return whitened


def _thin_svd(matrices: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD of each matrix. Single rows skip LAPACK, which is slow for thousands."""
    if matrices.shape[-2] != 1:
        return np.linalg.svd(matrices, full_matrices=False)
    norms = np.sqrt(row_squares(matrices))
    return np.ones((*norms.shape, 1)), norms, matrices * reciprocal(norms, norms > 0)[..., None]
