"""Iterative refinement of a factorization, as in preconditioned Cholesky QR.

Columns that have lost digits are replaced by their residuals, as the sweep has just estimated
them. Computed afresh, those are nearly orthogonal to the rest, and the next sweep loses no
digits on them. One mechanism so confirms aliases, refines coefficients and copes with ill
conditioning. See Fukaya, Kannan, Nakatsukasa, Yamamoto and Yanagisawa (2020).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import (
    EPSILON,
    FULL_DEPTH,
    Array,
    Indices,
    Mask,
    is_whole,
    mask_of,
    panels,
    sum_over,
)
from sweepreg._numerics.tolerances import RESOLUTION
from sweepreg._reduce import (
    Basis,
    CrossProducts,
    Gram,
    Rows,
    block_type,
    reduce_exactly_in_basis,
    reduce_in_basis,
    row_blocks,
)
from sweepreg._solve.factorization import (
    TINY_DATA,
    Factorization,
    Pivoting,
    depths_needed,
    error_budget,
    factorize,
    factorize_square_root,
)
from sweepreg._solve.noise import Noise

# A round gains four digits or more, and float64 coefficients can hold sixteen.
MOST_ROUNDS = 5
# A pivot's rounding error is at most this share of its magnitude.
_PIVOT_ERROR = 16 * EPSILON
# The error budget of sparse products, which add their terms one by one and so round more.
_SPARSE_BUDGET = 4e-14
# The largest error of a coefficient's term after one sweep, relative to its equation's terms.
_COEF_ERROR = 1e-11
# The rounding of a coefficient may be this share of its standard error.
_MAX_SHARE_OF_SE = 1.4e-11
_NONE = np.zeros(0, dtype=np.intp)


class FirstPass(NamedTuple):
    """Float64 cross-products from a subtraction, and the factor by which it grew their error."""

    products: CrossProducts
    cancellation: float


class Refiner:
    """Refines a factorization, from the rows or else from double-double cross-products.

    It holds one factorization at a time, since each is up to four large matrices.
    """

    current: Factorization

    def __init__(
        self, products: CrossProducts, rows: Rows | None = None, cancellation: float = 1
    ) -> None:
        self.products = products
        self._gram: Gram[Array] = products.gram if rows is not None else products.in_basis(None)
        self._rows = rows
        self._is_sparse = rows is not None and rows.X.prefers_sparse
        self._is_tiny = rows is not None and len(rows) * products.layout.width <= TINY_DATA
        self._cancellation = cancellation
        self._budget = error_budget(products) / cancellation
        if rows is not None and self._is_sparse:
            # Unweighted whole numbers add up exactly. Shifted columns are summed as dense.
            moments, features = products.moments, products.layout.features
            has_fractions = moments.epsilon[features][moments.shift[features] == 0].any()
            if has_fractions or rows.weights is not None:
                self._budget = min(self._budget, _SPARSE_BUDGET)

    def start(self, pivoting: Pivoting, root: Array | None = None) -> None:
        """Factorize the columns as they are: by a sweep, or by QR of their square root."""
        vars(self).pop("current", None)
        if root is None:
            self.current = factorize(self._gram, None, pivoting)
        else:
            self.current = factorize_square_root(self._gram, root, pivoting)

    def sweep(self, pivoting: Pivoting) -> None:
        """Sweep other columns in the present basis."""
        gram = self.current.gram
        basis = self.current.basis
        del self.current
        self.current = factorize(gram, basis, pivoting)

    def refine_once(self, noise: Noise) -> None:
        """Recompute the residuals in plain float64, which shows six more digits of them."""
        wanted = self.current.pivoting
        basis = self._next_basis(wanted, self._inexact_pivots(noise))
        self._measure(wanted, basis, np.zeros(len(noise.levels), dtype=int), _NONE)

    def refine(self, noise: Noise, wanted: Pivoting | None = None) -> None:
        """Refine until all errors are within budget, by default on the columns now swept."""
        wanted = wanted or self.current.pivoting
        depths = np.zeros(len(noise.levels), dtype=int)
        targets_measured = self.current.basis is not None
        zeros = _NONE if targets_measured else self._zero_whole_aliases()
        rounds_left = MOST_ROUNDS
        most_swept = len(self.current.kept)
        while rounds_left:
            inexact = self._inexact_pivots(noise)
            if not np.count_nonzero(inexact) and self._is_final(depths, noise, targets_measured):
                return
            basis = self._next_basis(wanted, inexact)
            depths = self._deepened(depths, basis, noise)
            self._measure(wanted, basis, depths, zeros)
            targets_measured = True
            rounds_left -= len(self.current.kept) <= most_swept
            most_swept = max(most_swept, len(self.current.kept))

    def to_store(self) -> CrossProducts:
        """Return cross-products that are accurate without the rows."""
        if self._rows is None or self.current.basis is None:
            return self.products
        return replace(self.products, gram=self.current.gram, basis=self.current.basis)

    def _zero_whole_aliases(self) -> Indices:
        """Put dummy traps and duplicates in the basis, as columns of zeros, and return them."""
        first = self.current
        if self._rows is None or len(first.others) == self.products.layout.n_targets:
            return _NONE
        if (aliases := _whole_aliases(self._rows, self.products, first)) is None:
            return _NONE
        gram = _zeroed(replace(self._gram, products=self._gram.products.copy()), aliases.changed)
        self.current = factorize(gram, aliases, first.pivoting, first.triangle)
        return aliases.changed

    def _inexact_pivots(self, noise: Noise) -> Mask:
        """Tell which pivots have an error that is over the budget, and can be made smaller."""
        current = self.current
        inexact: Mask = current.magnitudes > self._budget / EPSILON * current.pivots
        if current.basis is not None and np.count_nonzero(inexact):
            columns = inexact.nonzero()[0]
            magnitudes = current.magnitudes[columns]
            floors = current.noise_of(columns, noise.rounding)
            is_zero = current.pivots[columns] + _PIVOT_ERROR * magnitudes <= floors**2
            # Float64 coefficients leave RESOLUTION, and a zero needs only double-double's digits.
            attainable = np.where(is_zero, 4 * EPSILON, RESOLUTION**2)
            original = current.noise_of(columns, self.products.moments.norms) ** 2
            inexact[columns] = magnitudes > attainable * original
        return inexact

    def _is_final(self, depths: Indices, noise: Noise, targets_measured: bool) -> bool:
        """Tell whether no further round is needed, given that every pivot is within budget."""
        current = self.current
        if targets_measured and current.basis is not None:
            return not np.count_nonzero(self._deepened(depths, current.basis, noise) - depths)
        # With many rows, the standard errors are so small that rounding shows beside them.
        targets = self.products.layout.targets
        allowed = (_MAX_SHARE_OF_SE / EPSILON / self._cancellation) ** 2 / self.products.n_rows
        is_coarse = current.growth * current.magnitudes[targets] > allowed * current.pivots[targets]
        return not (self._is_sparse or np.count_nonzero(is_coarse))

    def _next_basis(self, wanted: Pivoting, inexact: Mask) -> Basis:
        """Return the basis that also replaces the `inexact` columns by their residuals."""
        current = self.current
        layout = self.products.layout
        replaced = inexact[: layout.n_design].copy()
        if current.basis is not None:
            replaced[current.basis.changed] = True
        order = np.arange(layout.n_design)
        if wanted.reordered or wanted.postponed:
            order = np.append(wanted.kept, order[~mask_of(wanted.kept, layout.n_design)])
        changed = order[replaced[order]]
        columns = np.concatenate([changed, np.arange(layout.n_design, layout.width)])
        coefs = np.zeros((len(columns), layout.n_design))
        coefs[:, current.kept] = current.coefs[columns]
        if current.basis is None and len(changed):
            _snap_to_whole(coefs, changed, current)
        return Basis(changed, coefs, self.products.moments.shift)

    def _deepened(self, depths: Indices, basis: Basis, noise: Noise) -> Indices:
        """Tell how many error-free slices each column's residual needs."""
        current = self.current
        if self._rows is None:
            return depths
        needed = depths_needed(self.products, current, basis, noise)
        # Rows that are merged in later may give an aliased column a residual, so its present
        # one must be error-free too.
        aliased = ~mask_of(current.kept, len(depths))[basis.changed]
        if np.count_nonzero(aliased):
            exact = basis.exact_in_float64(self.products.moments.epsilon)
            if current.basis is not None:
                exact &= current.magnitudes[basis.changed] == 0
            needed[: len(aliased)] += aliased & ~exact
        deepened = depths.copy()
        deepened[basis.columns] = np.maximum(depths[basis.columns], needed)
        if self._is_tiny and deepened.any():
            deepened[:] = FULL_DEPTH
        return deepened

    def _measure(self, wanted: Pivoting, basis: Basis, depths: Indices, zeros: Indices) -> None:
        """Compute the cross-products in `basis`, and sweep. `zeros` have residuals of exactly 0."""
        is_wanted = mask_of(wanted.kept, len(depths))
        has_all = len(self.current.kept) == len(wanted.kept)
        is_unchanged = has_all and not np.count_nonzero(is_wanted[basis.changed])
        known = self.current.triangle if is_unchanged else None
        del self.current
        if self._rows is None:
            gram = self.products.in_basis(basis)
        elif self._is_tiny and depths.any():
            gram = reduce_exactly_in_basis(self._rows, self.products, basis)
        else:
            part = basis.without(zeros)
            gram = reduce_in_basis(self._rows, self.products, part, depths[part.columns])
        self.current = factorize(_zeroed(gram, zeros), basis, wanted, known)


def _zeroed(gram: Gram[Array], columns: Indices) -> Gram[Array]:
    if len(columns):
        gram.products[columns] = gram.products[:, columns] = 0.0
    return gram


def _snap_to_whole(coefs: Array, columns: Indices, first: Factorization) -> None:
    """Round these columns' coefficients in place, wherever that is within a sweep's error."""
    norms = np.sqrt(first.gram.products.diagonal())
    for rows in panels(len(columns), coefs.shape[1]):
        whole = np.rint(coefs[rows])
        errors = _COEF_ERROR * np.sqrt(first.magnitudes[columns[rows], None])
        np.copyto(coefs[rows], whole, where=np.abs(coefs[rows] - whole) * norms <= errors)


def _whole_aliases(rows: Rows, plain: CrossProducts, first: Factorization) -> Basis | None:
    """Return the fits of the columns that vanished in the first sweep, if all are exact.

    Dummy traps and duplicates have whole coefficients, so their residuals are 0 even in float64.
    Checking that takes no second sweep, and at most one thin product with the rows.
    """
    layout = rows.layout
    columns = first.others[: -layout.n_targets]
    columns = columns[first.pivots[columns] < _PIVOT_ERROR * first.magnitudes[columns]]
    if not len(columns):
        return None
    coefs = np.zeros((len(columns) + layout.n_targets, layout.n_design))
    coefs[: len(columns), first.kept] = first.fits[first.others.searchsorted(columns)]
    _snap_to_whole(coefs, columns, first)
    aliases = Basis(columns, coefs, plain.moments.shift)
    if not aliases.exact_in_float64(plain.moments.epsilon).all():
        return None

    equations = aliases.combinations()[: len(columns)]
    shift = plain.moments.shift[: layout.n_design]
    if rows.weights is None and is_whole(shift).all() and rows.X.is_known_whole():
        norms = plain.moments.norms[: layout.n_design]
        largest_sum = max((np.abs(equations) @ norms).max(), norms.max()) * norms.max()
        if largest_sum * EPSILON < 1:  # so the cross-products are exact, and settle it
            return None if (equations @ plain.gram.products[:, : len(shift)]).any() else aliases
    constants = equations @ shift - equations[:, layout.constant]
    multiples = np.ascontiguousarray(equations[:, layout.features].T)

    def count_exceptions(index: slice) -> int:
        return int(np.count_nonzero(rows.X[index] @ multiples != constants))

    blocks = row_blocks(len(rows), block_type(rows).width(rows) + len(columns), fewest_rows=256)
    return None if sum_over(count_exceptions, blocks, rows.n_jobs) else aliases
