"""One sweep of the cross-products in some basis, and how many digits it has lost.

A residual is a sum of terms, each a column times its coefficient. The rounding error of its
sum of squares is about epsilon times its *magnitude*, the sum of the terms' squares. So
`magnitude / pivot` is the growth of that error (Higham, 2002, chapter 10).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sweepreg._numerics import (
    EPSILON,
    FULL_DEPTH,
    Array,
    Indices,
    Mask,
    cached_property,
    invert_lower,
    mask_of,
    panels,
    pivoted_cholesky,
    row_squares,
    slice_bits,
)
from sweepreg._numerics.tolerances import ERROR_BUDGET, RESOLVED
from sweepreg._reduce import Basis, CrossProducts, Gram, diagonal
from sweepreg._solve.noise import Noise, count_independent, inherited_noise, residual_noise
from sweepreg._solve.sweeping import Triangle, sweep_in_order

# A pivot above this share of its magnitude has six digits. Pivoted Cholesky stops there.
LEAST_PIVOT = 1e-10
# Up to this many cells, even a pass in double-double costs next to nothing, so the budget is less.
TINY_DATA = 2_000
_TINY_DATA_BUDGET = 5e-14


class Pivoting(NamedTuple):
    """Which parameters are swept, and in what order."""

    kept: Indices
    reordered: bool = False
    """Whether by column pivoting. Otherwise each column is regressed on those to its left."""
    postponed: tuple[int, ...] = ()
    """Aliased columns that gave way to later ones, and so are regressed on all kept columns."""

    def visible_to(self, others: Indices) -> Mask:
        """Tell which kept columns each of the `others` is regressed on, from left to right."""
        visible = self.kept < others[:, None]
        if self.postponed:
            visible[others.searchsorted(self.postponed)] = True
        return visible

    def among(self, columns: Indices) -> "Pivoting":
        """Return the same for a problem of only these columns, which has no aliased ones."""
        return Pivoting(columns.searchsorted(self.kept), self.reordered)


@dataclass(frozen=True)
class Factorization:
    """The LDL' factorization of the kept columns, and the other columns' regressions on them."""

    gram: Gram[Array]
    basis: Basis | None
    pivoting: Pivoting
    inverse: Array
    """inv(L), where LDL' is the Gram matrix of the kept columns."""
    others: Indices
    """The columns that are not kept: the rest of the design, and then the targets."""
    fits: Array
    """Their coefficients on the kept columns, in the basis."""
    pivots: Array
    """Every column's residual sum of squares, on the kept columns before it."""
    magnitudes: Array
    """The sum of squares of that residual's terms, in the basis."""

    @property
    def kept(self) -> Indices:
        return self.pivoting.kept

    @cached_property
    def growth(self) -> float:
        """The largest ratio of a kept column's magnitude to its pivot."""
        ratios = self.magnitudes[self.kept] / self.pivots[self.kept]
        return float(np.maximum.reduce(ratios, initial=1))

    @property
    def triangle(self) -> Triangle:
        kept = self.kept
        return Triangle(self.inverse, self.pivots[kept], self.magnitudes[kept], kept >= 0)

    def whitener(self) -> Array:
        """Return the combinations of the kept columns, in the basis, that are orthonormal."""
        whitener: Array = self.inverse / np.sqrt(self.pivots[self.kept, None])
        return whitener

    @cached_property
    def coefs(self) -> Array:
        """Every column's coefficients on the kept ones before it, all in the original columns."""
        rank = len(self.kept)
        coefs = np.empty((len(self.pivots), rank))
        coefs[self.kept] = -self.inverse
        coefs[self.kept, np.arange(rank)] = 0.0
        coefs[self.others] = self.fits
        if (basis := self.basis) is None:
            return coefs
        places = np.full(len(coefs), -1)
        places[self.kept] = np.arange(rank)
        is_kept = places[basis.changed] >= 0
        if np.count_nonzero(is_kept):
            taken = basis.coefs[np.ix_(np.flatnonzero(is_kept), self.kept)]
            for rows in panels(*coefs.shape):
                coefs[rows] -= coefs[rows].take(places[basis.changed[is_kept]], axis=1) @ taken
        for rows in panels(*basis.coefs.shape):
            coefs[basis.columns[rows]] += basis.coefs[rows].take(self.kept, axis=1)
        return coefs

    def noise_of(self, columns: Indices, levels: Array) -> Array:
        """Return the noise of these columns' residuals, given that of every column."""
        if len(parts := panels(len(columns), len(self.kept))) > 1:
            return np.concatenate([self.noise_of(columns[part], levels) for part in parts])
        return residual_noise(
            levels[columns], inherited_noise(self.coefs[columns], levels[self.kept])
        )

    def inverse_root(self) -> Array:
        """Return the whitener in the original columns."""
        if self.basis is None:
            return self.whitener()
        root = self.coefs[self.kept]
        np.fill_diagonal(root, -1.0)
        root /= -np.sqrt(self.pivots[self.kept, None])
        return root

    def pivoted_coordinates(self) -> Array:
        """Return every column's coordinates. Float64 is enough only after pivoting."""
        upper = invert_lower(self.inverse_root()).T
        coordinates = np.empty((len(upper), len(self.pivots)))
        coordinates[:, self.kept] = upper
        coordinates[:, self.others] = upper @ self.coefs[self.others].T
        return coordinates

    def count_independent(self, levels: Array) -> int:
        """Count the leading kept columns that are independent at these noise levels."""
        scaled = self.inverse_root()
        scaled *= levels[self.kept]
        return count_independent(scaled)

    def schur_complement(self, design: Indices, columns: Indices) -> Array:
        """Return inner products of residuals on the kept columns. `design` leads `columns`."""
        products = self.gram.products
        explained = self.whitener() @ products[np.ix_(self.kept, columns)]
        complement = products[np.ix_(design, columns)]
        complement -= explained[:, : len(design)].T @ explained
        return complement

    def remainder(self, dropped: Indices) -> Array:
        """Return every column's coordinates along the residuals of the `dropped` ones."""
        n_design, width = self.gram.products.shape
        columns = np.append(dropped, np.arange(n_design, width))
        norms = np.sqrt(self.magnitudes[dropped])
        complement = self.schur_complement(dropped, columns)
        complement /= norms[:, None]
        order, lower = pivoted_cholesky(complement[:, : len(dropped)] / norms, LEAST_PIVOT)
        remainder = np.zeros((len(order), width))
        remainder[:, columns] = invert_lower(lower) @ complement[order]
        return remainder


def factorize(
    gram: Gram[Array], basis: Basis | None, wanted: Pivoting, known: Triangle | None = None
) -> Factorization:
    """Sweep the wanted columns, except any whose pivot is lost in rounding in this basis.

    `known` is the sweep of the wanted columns, if the basis leaves them as they were.
    """
    kept = wanted.kept
    if known is not None:
        triangle = known
    elif not wanted.reordered and len(kept) and kept[-1] == len(kept) - 1:
        triangle = sweep_in_order(gram.products[: len(kept), : len(kept)])
    else:
        triangle = sweep_in_order(gram.products.take(kept, axis=0).take(kept, axis=1))
    if np.count_nonzero(triangle.swept) < len(kept):
        kept = kept[triangle.swept]
        triangle = triangle.take(np.flatnonzero(triangle.swept))

    pivoting = wanted._replace(kept=kept)
    others = (~mask_of(kept, gram.products.shape[1])).nonzero()[0]
    squares = diagonal(gram)
    partial = gram.products.take(others, axis=1).take(kept, axis=0).T.dot(triangle.inverse.T)
    if not wanted.reordered and others[0] < len(gram.products):
        partial *= pivoting.visible_to(others)
    multiples = partial / triangle.pivots
    fits = multiples.dot(triangle.inverse)

    pivots = np.empty(len(squares))
    pivots[kept] = triangle.pivots
    pivots[others] = np.maximum(squares[others] - np.add.reduce(partial * multiples, axis=1), 0.0)
    magnitudes = squares.copy()
    magnitudes[kept] = triangle.magnitudes
    magnitudes[others] += row_squares(fits * np.sqrt(squares[kept]))
    return Factorization(gram, basis, pivoting, triangle.inverse, others, fits, pivots, magnitudes)


def factorize_square_root(gram: Gram[Array], root: Array, pivoting: Pivoting) -> Factorization:
    """Factorize `gram` by QR of its square root, which keeps digits that a sweep loses."""
    kept = pivoting.kept
    rank = len(kept)
    others = (~mask_of(kept, root.shape[1])).nonzero()[0]
    upper = np.asarray(np.linalg.qr(root[:, np.append(kept, others)], mode="r"))
    roots = upper.diagonal()[:rank]
    inverse = invert_lower(upper[:rank, :rank].T / roots)
    coordinates = upper[:rank, rank:].T
    used = coordinates if pivoting.reordered else coordinates * pivoting.visible_to(others)
    fits = (used / roots) @ inverse

    squares = diagonal(gram)
    pivots = np.empty(len(squares))
    pivots[kept] = roots**2
    pivots[others] = row_squares(upper[rank:, rank:].T) + row_squares(coordinates - used)
    magnitudes = squares.copy()
    magnitudes[kept] = row_squares(inverse * np.sqrt(squares[kept]))
    magnitudes[others] += row_squares(fits * np.sqrt(squares[kept]))
    return Factorization(gram, None, pivoting, inverse, others, fits, pivots, magnitudes)


def error_budget(products: CrossProducts) -> float:
    is_tiny = products.n_rows * products.layout.width <= TINY_DATA
    return _TINY_DATA_BUDGET if is_tiny else ERROR_BUDGET


def depths_needed(
    products: CrossProducts, current: Factorization, basis: Basis, noise: Noise
) -> Indices:
    """Tell how many error-free slices keep each replaced column's residual within budget."""
    layout = products.layout
    columns = basis.columns
    pivots = current.pivots[columns]
    excess = EPSILON / error_budget(products)
    is_target = columns >= layout.n_design
    magnitudes = current.noise_of(columns, products.moments.norms) ** 2
    coarse = excess**2 * magnitudes > pivots
    if len(basis.changed):
        coarse &= is_target | mask_of(current.kept, layout.width)[columns]
    depths: Indices = coarse.astype(np.intp)
    # More slices are for a residual whose size is known, and which is more than rounding.
    known = (coarse & (pivots > RESOLVED * current.magnitudes[columns])).nonzero()[0]
    if len(known):
        residuals = np.sqrt(pivots[known])
        rounding = np.minimum(
            current.noise_of(columns[known], noise.float64), noise.max_inherited[columns[known]]
        )
        # The slices are cut from the rows as given, so it is their unshifted size that counts.
        raw = current.noise_of(columns[known], products.moments.raw_norms)
        slices = np.ceil(np.log2(excess * raw / residuals) / slice_bits(layout.n_design))
        slices[is_target[known] & (residuals <= rounding)] = 1
        depths[known] = np.minimum(np.maximum(slices, 1), FULL_DEPTH)
    return depths
