"""Iterative refinement of a factorization, as in preconditioned Cholesky QR.

Columns that have lost digits are replaced by their residuals, as the sweep has just estimated
them. Measured afresh, those are nearly orthogonal to the rest, and the next sweep loses no
digits on them. One mechanism so confirms aliases, refines coefficients and copes with ill
conditioning. See Fukaya, Kannan, Nakatsukasa, Yamamoto and Yanagisawa (2020).

Their coefficients are whole numbers, so their residuals are exactly zero even in float64.
Checking that takes no second sweep, and at most one thin product with the rows as they lie.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sweepreg._numerics import EPSILON, FULL_DEPTH, Array, Indices, Mask, mask_of, panels, sum_over
from sweepreg._numerics.tolerances import ERROR_BUDGET
from sweepreg._reduce import (
    Basis,
    CrossProducts,
    Gram,
    Rows,
    SparseBlock,
    block_type,
    reduce_exactly_in_basis,
    reduce_in_basis,
    row_blocks,
)
from sweepreg._solve.factorization import (
    PIVOT_ERROR,
    TINY_DATA,
    Factorization,
    Pivoting,
    depths_needed,
    error_budget,
    factorize,
    factorize_square_root,
    lost_digits,
    needs_refinement,
)
from sweepreg._solve.noise import Noise

# A round gains four digits or more, and float64 coefficients can hold sixteen.
MOST_ROUNDS = 5
_NONE = np.zeros(0, dtype=np.intp)


class FirstPass(NamedTuple):
    """Float64 cross-products that were had by subtraction, which multiplied their rounding."""

    products: CrossProducts
    cancellation: float


class Refiner:
    """Holds one factorization at a time, since each is up to four large matrices.

    It measures cross-products again on the rows, or else from their double-double matrix.
    """

    current: Factorization

    def __init__(
        self, products: CrossProducts, rows: Rows | None = None, cancellation: float = 1
    ) -> None:
        self.products = products
        self._gram: Gram[Array] = products.gram if rows is not None else products.in_basis(None)
        self._rows = rows
        self._is_sparse = rows is not None and block_type(rows) is SparseBlock
        self._cancellation = cancellation
        self._budget = error_budget(products) / cancellation
        if self._is_sparse and not self._sums_are_exact():
            # Sparse products add their terms one by one, and so round more than BLAS does.
            self._budget = min(self._budget, ERROR_BUDGET / 50)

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

    def sharpen(self, noise: Noise) -> None:
        """Measure the residuals in float64, which shows six more digits of them."""
        wanted = self.current.pivoting
        basis = self._next_basis(
            wanted, lost_digits(self.products, self.current, noise, self._budget)
        )
        self._measure(wanted, basis, np.zeros(len(noise.levels), dtype=int), _NONE)

    def refine(self, noise: Noise, wanted: Pivoting | None = None) -> None:
        """Go on until every digit stands, by default on the columns that are swept now."""
        wanted = wanted or self.current.pivoting
        depths = np.zeros(len(noise.levels), dtype=int)
        targets_measured = self.current.basis is not None
        zeros = _NONE if targets_measured else self._confirm_whole_aliases()
        rounds_left = MOST_ROUNDS
        most_swept = len(self.current.kept)
        while rounds_left:
            inexact = lost_digits(self.products, self.current, noise, self._budget)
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

    def _confirm_whole_aliases(self) -> Indices:
        """Put dummy traps and duplicates in the basis, as columns of zeros, and return them."""
        first = self.current
        if self._rows is None or len(first.others) == self.products.layout.n_targets:
            return _NONE
        if (aliases := confirm_whole_aliases(self._rows, self.products, first)) is None:
            return _NONE
        gram = _zeroed(replace(self._gram, products=self._gram.products.copy()), aliases.changed)
        self.current = factorize(gram, aliases, first.pivoting, first.triangle)
        return aliases.changed

    def _is_final(self, depths: Indices, noise: Noise, targets_measured: bool) -> bool:
        if not targets_measured or self.current.basis is None:
            return not (
                self._is_sparse or needs_refinement(self.products, self.current, self._cancellation)
            )
        return not np.count_nonzero(self._deepened(depths, self.current.basis, noise) - depths)

    def _next_basis(self, wanted: Pivoting, inexact: Mask) -> Basis:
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
            snap_to_whole(coefs, changed, current)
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
        if self._is_tiny() and deepened.any():
            deepened[:] = FULL_DEPTH
        return deepened

    def _measure(self, wanted: Pivoting, basis: Basis, depths: Indices, zeros: Indices) -> None:
        """`zeros` are columns whose residuals are known to be exactly 0."""
        is_wanted = mask_of(wanted.kept, len(depths))
        is_whole = len(self.current.kept) == len(wanted.kept)
        is_unchanged = is_whole and not np.count_nonzero(is_wanted[basis.changed])
        known = self.current.triangle if is_unchanged else None
        del self.current
        if self._rows is None:
            gram = self.products.in_basis(basis)
        elif self._is_tiny() and depths.any():
            gram = reduce_exactly_in_basis(self._rows, self.products, basis)
        else:
            part = basis.without(zeros)
            gram = reduce_in_basis(self._rows, self.products, part, depths[part.columns])
        self.current = factorize(_zeroed(gram, zeros), basis, wanted, known)

    def _is_tiny(self) -> bool:
        return self._rows is not None and len(self._rows) * self.products.layout.width <= TINY_DATA

    def _sums_are_exact(self) -> bool:
        """Tell whether the columns that stay sparse are unweighted whole numbers."""
        moments = self.products.moments
        features = self.products.layout.features
        fractional = moments.epsilon[features][moments.shift[features] == 0].any()
        return self._rows is not None and self._rows.weights is None and not fractional


def _zeroed(gram: Gram[Array], columns: Indices) -> Gram[Array]:
    if len(columns):
        gram.products[columns] = gram.products[:, columns] = 0.0
    return gram


def snap_to_whole(coefs: Array, columns: Indices, first: Factorization) -> None:
    """Round these columns' coefficients in place, wherever that is within a sweep's error."""
    norms = np.sqrt(first.gram.products.diagonal())
    for rows in panels(len(columns), coefs.shape[1]):
        whole = np.rint(coefs[rows])
        errors = 5 * ERROR_BUDGET * np.sqrt(first.magnitudes[columns[rows], None])
        np.copyto(coefs[rows], whole, where=np.abs(coefs[rows] - whole) * norms <= errors)


def confirm_whole_aliases(rows: Rows, plain: CrossProducts, first: Factorization) -> Basis | None:
    """If the columns that vanished in the first sweep are all such aliases, return their fits."""
    layout = rows.layout
    columns = first.others[: -layout.n_targets]
    columns = columns[first.pivots[columns] < PIVOT_ERROR * first.magnitudes[columns]]
    if not len(columns):
        return None
    coefs = np.zeros((len(columns) + layout.n_targets, layout.n_design))
    coefs[: len(columns), first.kept] = first.fits[first.others.searchsorted(columns)]
    snap_to_whole(coefs, columns, first)
    aliases = Basis(columns, coefs, plain.moments.shift)
    if not aliases.exact_in_float64(plain.moments.epsilon).all():
        return None

    equations = aliases.combinations()[: len(columns)]
    if _sums_are_exact(rows, plain, equations):
        return None if (equations @ plain.gram.products[:, : layout.n_design]).any() else aliases
    constants = equations @ plain.moments.shift[: layout.n_design] - equations[:, layout.constant]
    multiples = np.ascontiguousarray(equations[:, layout.features].T)

    def count_exceptions(index: slice) -> int:
        return int(np.count_nonzero(rows.features(index) @ multiples != constants))

    blocks = row_blocks(len(rows), block_type(rows).width(rows) + len(columns), fewest_rows=256)
    return None if sum_over(count_exceptions, blocks, rows.n_jobs) else aliases


def _sums_are_exact(rows: Rows, plain: CrossProducts, equations: Array) -> bool:
    """Tell whether the cross-products, and these whole multiples of them, are free of rounding.

    Only of sparse rows is that quicker to find out than the answer itself.
    """
    if rows.weights is not None or not isinstance(rows.X, sparse.csr_array):
        return False
    design = slice(rows.layout.n_design)
    norms = plain.moments.norms[design]
    largest_sum = max((np.abs(equations) @ norms).max(), norms.max()) * norms.max()
    values = rows.X.data
    parts = [plain.moments.shift[design], *(values[part] for part in row_blocks(len(values), 1))]
    return largest_sum * EPSILON < 1 and all((np.rint(part) == part).all() for part in parts)
