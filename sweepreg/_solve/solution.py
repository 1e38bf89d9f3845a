"""The least-squares solution: estimates, aliases, and the coordinates of columns and rows."""

from typing import Any, NamedTuple

import numpy as np

from sweepreg._numerics import (
    Array,
    Indices,
    Mask,
    Matrix,
    cached_property,
    mask_of,
    panels,
    row_squares,
)
from sweepreg._numerics.tolerances import RESOLUTION
from sweepreg._reduce import (
    CrossProducts,
    ExactResiduals,
    Layout,
    Moments,
    Rows,
    SparseBlock,
    Table,
    rounded,
    row_blocks,
    with_dense_columns,
)
from sweepreg._solve.aliases import Aliases, Baselines, without_noise
from sweepreg._solve.factorization import Factorization, Pivoting, depths_needed
from sweepreg._solve.noise import Noise, inherited_noise, is_marginal, perfect_floor

# Dense rows are faster below this rank or this many products, or if a larger share of a row is
# filled in, by the data or by the basis.
_LEAST_SPARSE_RANK = 64
_FEWEST_SPARSE_PRODUCTS = 1.5e7
_MOST_FILLED_SHARE = 0.1
# No noise explains a residual of the constant with this share of its sum of squares.
_PLAINLY_NOT_CONSTANT = 0.01


def residual_df(n: float, rank: Any) -> Any:
    """Return the residual degrees of freedom, for one rank or an array of them."""
    return np.maximum(n - rank, 0)


def with_intercept(coefs: Array, layout: Layout, moments: Moments) -> Array:
    """Put before the features' coefficients the intercepts that fit the means."""
    if not layout.intercept:
        return coefs
    means = moments.means
    intercepts = means[layout.targets] - coefs @ means[layout.features]
    return np.column_stack([intercepts, coefs])


class SquareRoot(NamedTuple):
    """A matrix that can stand in for the rows: its columns have the same inner products."""

    matrix: Array
    """With an intercept, the first row holds the means."""
    unreached: Array
    """What it leaves out of each target's sum of squares."""


class Solution:
    """The least-squares fit on the columns that are not aliased.

    *Parameters* are the intercept, if there is one, and then the features. *Coordinates*
    refer to the orthonormal columns that the sweep makes of the kept ones, in their order.
    """

    def __init__(self, products: CrossProducts, factorization: Factorization, noise: Noise) -> None:
        self.products = products
        self.factorization = factorization
        self.noise = noise
        self.layout = products.layout
        self.moments = products.moments
        self.kept: Indices = factorization.kept
        """The parameters that are not aliased, in the order in which they were swept."""
        self._columns: slice | Indices = slice(None)
        """The columns that `products` holds."""
        self.rank = len(self.kept)
        self.reordered = factorization.pivoting.reordered

    @property
    def pivoting(self) -> Pivoting:
        return self.factorization.pivoting._replace(kept=self.kept)

    @cached_property
    def aliased(self) -> Indices:
        return (~mask_of(self.kept, self.layout.n_parameters)).nonzero()[0]

    def in_sweep_order(self, parameters: Indices) -> Indices:
        """Return these parameters in pivot order if columns were pivoted, and else as given."""
        if not self.reordered:
            return parameters
        turns = np.full(self.layout.n_parameters, self.rank)
        turns[self.kept] = np.arange(self.rank)
        return parameters[np.argsort(turns[parameters], kind="stable")]

    @cached_property
    def perfect_floors(self) -> Array:
        """For each target, the residual norm up to which its fit is perfect."""
        noise = self.noise
        targets = self.layout.targets
        inherited = inherited_noise(self._shifted_estimates, noise.float64[self.kept])
        return perfect_floor(noise.float64[targets], inherited, noise.max_inherited[targets])

    @cached_property
    def rss(self) -> Array:
        """Each target's residual sum of squares, which is exactly 0 if its fit is perfect."""
        rss: Array = self.factorization.pivots[self.products.layout.targets]
        if self.rank == self.products.n_rows:
            return np.zeros(len(rss))
        # Beside extreme weights, a residual that cannot be measured need not be rounding.
        noise = self.noise
        targets = self.layout.targets
        rss = np.maximum(rss, noise.unmeasurable[targets] ** 2)
        if not np.count_nonzero(
            np.sqrt(rss) <= noise.float64[targets] + noise.max_inherited[targets]
        ):
            return np.asarray(rss)
        return np.asarray(rss * (rss > self.perfect_floors**2))

    @property
    def perfect(self) -> Mask:
        return np.equal(self.rss, 0)

    @cached_property
    def estimates(self) -> Array:
        """The kept parameters, a row for each target."""
        estimates = self._shifted_estimates.copy()
        if self.layout.intercept:
            targets = slice(-len(estimates), None)
            estimates[:, 0] = self._intercepts(self.factorization.fits[targets], targets)
        if np.count_nonzero(perfect := self.perfect):
            columns = self.layout.n_design + np.flatnonzero(perfect)
            residuals = np.sqrt(self.factorization.pivots[self.products.layout.targets][perfect])
            estimates[perfect] = self._without_noise(estimates[perfect], columns, residuals)[0]
            terms = np.abs(estimates) * self.moments.raw_norms[self.kept]
            is_rounding = terms < self.noise.absorbing[self.layout.targets, None]
            estimates[perfect[:, None] & is_rounding] = 0
        return estimates

    def parameters(self) -> Array:
        """Return the estimates, with a 0 for each aliased parameter."""
        parameters = np.zeros((self.layout.n_targets, self.layout.n_parameters))
        parameters[:, self.kept] = self.estimates
        return parameters

    def with_intercept(self, coefs: Array) -> Array:
        """Return the parameters that go with other coefficients of the features."""
        return with_intercept(coefs, self.layout, self.moments)

    @cached_property
    def inverse_root(self) -> Array:
        """The lower triangle T with `T.T @ T == inv(X'WX)`, for the kept parameters."""
        inverse_root = self.factorization.inverse_root()
        if self.layout.intercept:
            origin = self.factorization.inverse @ self._origin[self.factorization.kept]
            inverse_root[:, 0] = origin / self.residual_norms
        return inverse_root

    @cached_property
    def residual_norms(self) -> Array:
        """The norm of each kept column's residual on those that were swept before it."""
        return np.sqrt(self.factorization.pivots[self.factorization.kept])

    @cached_property
    def marginal(self) -> Mask:
        """Which kept columns are nearly aliased, as in a spectrum that has no gap."""
        scaled_inverse = self.factorization.inverse_root() * self.noise.levels[self.kept]
        return is_marginal(scaled_inverse)

    @cached_property
    def total_squares(self) -> Array:
        """Each target's total sum of squares: centred if the columns span the constant."""
        layout = self.products.layout
        moments = self.products.moments
        if layout.intercept:
            return moments.centred_squares[layout.targets]
        if not self.spans_constant:
            return moments.squares[layout.targets]
        shift = np.zeros(layout.width)
        shift[layout.targets] = moments.means[layout.targets]
        gram = rounded(self.products.gram_about(shift))
        sums = gram.products[layout.constant, layout.targets]
        total = gram.target_squares - sums**2 / moments.total_weight
        return np.where(total > RESOLUTION**2 * moments.squares[layout.targets], total, 0.0)

    @cached_property
    def spans_constant(self) -> bool:
        if self.layout.intercept:
            return True
        constant = self.products.layout.constant
        if self.factorization.pivots[constant] > _PLAINLY_NOT_CONSTANT * self.moments.total_weight:
            return False
        levels = self.noise.levels[self._columns]
        floor = self.factorization.noise_of(np.array([constant]), levels)[0]
        return bool(self.factorization.pivots[constant] <= floor**2)

    @cached_property
    def coordinates(self) -> Array:
        """The coordinates of every shifted column: R of the QR factorization."""
        factorization = self.factorization
        if self.reordered and factorization.basis is not None:
            return factorization.pivoted_coordinates()
        coordinates = self._whitened_products()
        if (basis := factorization.basis) is not None:
            restore = basis.inverse(self.moments.norms).hi
            coordinates[:, basis.columns] += coordinates[:, : restore.shape[1]] @ restore.T
        return coordinates

    @cached_property
    def alias_residuals(self) -> Array:
        """The norms of the aliased columns' residuals."""
        return np.sqrt(self.factorization.pivots[self.aliased])

    @cached_property
    def remainder(self) -> Array:
        """Further coordinates, for what aliased columns have beyond float64's rounding."""
        inexact = self.aliased[self.alias_residuals > self.noise.float64[self.aliased]]
        return self._remainder(inexact) if len(inexact) else np.zeros((0, self.layout.width))

    def all_products(self) -> CrossProducts:
        """Return the cross-products of every column, which more rows can join."""
        return self.products

    def square_root(self) -> SquareRoot:
        if not len(self.remainder):
            return SquareRoot(self.coordinates, self.rss)
        reached = row_squares(self.remainder[:, self.layout.targets].T)
        matrix = np.vstack([self.coordinates, self.remainder])
        return SquareRoot(matrix, np.maximum(self.rss - reached, 0))

    def singular_values(self) -> Array:
        """Return the singular values of the centred, weighted features."""
        features = self.layout.features
        values = np.zeros(min(self.products.n_rows, self.layout.n_features))
        centred = self.square_root().matrix[features.start :, features]
        values[: len(centred)] = np.linalg.svd(centred, compute_uv=False)[: len(values)]
        return values

    @cached_property
    def aliases(self) -> Aliases:
        """How each aliased feature follows from the kept parameters."""
        return self._leading_aliases(len(self.aliased))

    @cached_property
    def is_dust(self) -> Mask:
        """For each aliased column, whether it was dropped as dust."""
        dust = self.noise.dust[self.aliased]
        if not np.count_nonzero(dust):
            return np.zeros(len(dust), dtype=bool)
        spreads = self.moments.spreads(self.layout.intercept)
        sizes = np.array([self.alias_residuals, spreads[self.aliased]])
        is_between = (self.noise.rounding[self.aliased] < sizes) & (sizes <= dust)
        return np.asarray(is_between.any(axis=0))

    def without_baselines(self, baselines: Baselines | None) -> Pivoting | None:
        """Return other columns to keep, if an aliased term has kept its baseline."""
        if baselines is None or not len(self.aliased):
            return None
        return baselines.exchange(self.aliases, self.reordered)

    def obeyed_by(self, X: Table, epsilon: Array) -> Mask:
        """Tell which rows obey every alias, up to rounding at `epsilon`."""
        return self.aliases.obeyed_by(X, epsilon)

    def _leading_aliases(self, count: int) -> Aliases:
        aliased = self.aliased[:count]
        noise = self.noise
        is_dust = self.is_dust[:count]
        coefs, residuals = np.empty((0, self.rank)), np.empty(0)
        if len(aliased):
            coefs, residuals = self._equations(aliased)
            coefs, changes = self._without_noise(coefs, aliased, residuals)
            floors = np.maximum(is_dust * noise.dust[aliased], noise.absorbing[aliased])
            if floors.any():
                terms = np.abs(coefs) * self.moments.raw_norms[self.kept]
                is_noise = terms <= floors[:, None]
                changes += (terms * is_noise).sum(axis=1)
                coefs[is_noise] = 0.0
            residuals = residuals + changes
        layout, moments = self.layout, self.moments
        return Aliases(layout, moments, noise, self.kept, aliased, coefs, residuals, is_dust)

    def locate(self, rows: Rows, index: slice | Indices) -> tuple[Array, Array]:
        """Return the coordinates and the residuals of some rows, unweighted."""
        design, residuals = self.rebase(rows, index)
        return self.whiten(design), residuals

    def stays_sparse(self, rows: Rows) -> bool:
        """Tell whether `rebase` gives these rows as a CSR matrix."""
        return (
            self.rank >= _LEAST_SPARSE_RANK
            and len(rows) * self.rank**2 >= _FEWEST_SPARSE_PRODUCTS
            and isinstance(self._columns, slice)
            and rows.X.prefers_sparse
            and SparseBlock.width(rows) + len(self._filled) <= _MOST_FILLED_SHARE * self.rank
        )

    def rebase(self, rows: Rows, index: slice | Indices) -> tuple[Matrix, Array]:
        """Return the design columns in the basis, and the residuals, of some rows."""
        if self.stays_sparse(rows):
            return self._rebase_sparse(rows, index)
        if self._exact is not None:
            return self.rebase_block(rows.block(index))
        return self._rebase_shifted(rows.block(index, self.moments.shift)[:, self._columns])

    def rebase_block(self, block: Array) -> tuple[Array, Array]:
        """Do the same for an unshifted block, whose constant need not be 1."""
        block = block[:, self._columns]
        products = self.products
        values = block - block[:, products.layout.constant, None] * products.moments.shift
        if self._exact is None:
            return self._rebase_shifted(values)
        values[:, self._exact.columns] = self._exact.rounded(block)
        return self._split(values)

    def whiten(self, design: Matrix) -> Array:
        """Turn rows of the basis, or sums of them, into coordinates."""
        coordinates: Array = design @ self.whitener.T
        return coordinates

    @cached_property
    def whitener(self) -> Array:
        """For each coordinate, its multiples of the design columns in the basis."""
        return self._spread_over_design(self.factorization.whitener())

    def _whitened_products(self) -> Array:
        """Return the coordinates of the basis's columns, skipping the zeros of two triangles."""
        kept = self.factorization.kept
        others = self.factorization.others
        products = self.factorization.gram.products
        coordinates = np.zeros((self.rank, products.shape[1]))
        for rows in panels(*coordinates.shape) if self.rank else []:
            used = kept[: rows.stop].max() + 1
            first = kept[rows.start :].min()
            panel = coordinates[rows]
            panel[:, first:] = self.whitener[rows, :used] @ products[:used, first:]
            # No kept column has a part in those that were swept after it.
            panel[:, kept[rows]] = np.triu(panel[:, kept[rows]])
            if self.reordered:
                panel[:, kept[: rows.start]] = 0.0
        if len(skipped := others[others < kept[-1:].max(initial=0)]):
            coordinates[:, skipped] = self.whitener @ products[:, skipped]
        return coordinates

    def _rebase_sparse(self, rows: Rows, index: slice | Indices) -> tuple[Matrix, Array]:
        """Rebase sparse rows. Aliased columns are left as they are, since no result uses them."""
        layout = self.layout
        shift = self.moments.shift
        design = rows.sparse_design(index, shift)
        targets = rows.Y[index] - shift[layout.targets]
        if (basis := self.factorization.basis) is not None:
            wanted = np.append(self._filled, np.arange(len(basis.changed), len(basis.columns)))
            if self._exact is None:
                replaced = design @ basis.combinations()[wanted].T
                replaced[:, len(self._filled) :] += targets
            else:
                part = rows.take(index)
                blocks = map(part.block, row_blocks(len(part), layout.width))
                replaced = np.vstack([self._exact.rounded(block)[:, wanted] for block in blocks])
            filled, targets = np.hsplit(replaced, [len(self._filled)])
            design = with_dense_columns(design, basis.changed[self._filled], filled)
        return design, targets - design @ self._target_fits.T

    def _remainder(self, inexact: Indices) -> Array:
        return self.factorization.remainder(inexact)

    def _equations(self, aliased: Indices) -> tuple[Array, Array]:
        """Return the leading aliased columns' coefficients, unshifted, and residual norms."""
        coefs = self.factorization.coefs[aliased]
        if self.layout.intercept:
            coefs[:, 0] = self._intercepts(self.factorization.fits[: len(aliased)], aliased)
        return coefs, self.alias_residuals[: len(aliased)]

    def _intercepts(self, fits: Array, columns: slice | Indices) -> Array:
        """Return the intercepts of these columns' fits: their values at the origin."""
        return np.asarray(fits @ self._origin[self.factorization.kept] - self._origin[columns])

    def _without_noise(
        self, coefs: Array, columns: Indices, residuals: Array
    ) -> tuple[Array, Array]:
        sigmas = residuals / max(residual_df(self.products.n_rows, self.rank), 1) ** 0.5
        return without_noise(coefs, columns, sigmas, self.kept, self.moments, self.inverse_root)

    def _rebase_shifted(self, shifted: Array) -> tuple[Array, Array]:
        if (basis := self.factorization.basis) is not None:
            shifted[:, basis.columns] = basis.residuals(shifted)
        return self._split(shifted)

    def _split(self, values: Array) -> tuple[Array, Array]:
        layout = self.products.layout
        design = values[:, : layout.n_design]
        return design, values[:, layout.targets] - design @ self._target_fits.T

    def _spread_over_design(self, combinations: Array) -> Array:
        # By column, or a sparse product with its transpose would copy it.
        spread = np.zeros((len(combinations), self.products.layout.n_design), order="F")
        spread[:, self.factorization.kept] = combinations
        return spread

    @cached_property
    def _shifted_estimates(self) -> Array:
        layout = self.products.layout
        if self.factorization.basis is None:
            return self.factorization.fits[-layout.n_targets :]
        return self.factorization.coefs[layout.targets]

    @cached_property
    def _target_fits(self) -> Array:
        return self._spread_over_design(self.factorization.fits[-self.layout.n_targets :])

    @cached_property
    def _filled(self) -> Indices:
        """Which replaced design columns are kept. In sparse rows they fill in."""
        if (basis := self.factorization.basis) is None:
            return np.arange(0)
        return np.flatnonzero(np.isin(basis.changed, self.factorization.kept))

    @cached_property
    def _depth(self) -> int:
        """How many error-free slices the residuals of a row need."""
        if (basis := self.factorization.basis) is None:
            return 0
        noise = self.noise if isinstance(self._columns, slice) else self.noise.take(self._columns)
        return int(depths_needed(self.products, self.factorization, basis, noise).max())

    @cached_property
    def _exact(self) -> ExactResiduals | None:
        if (basis := self.factorization.basis) is None or not self._depth:
            return None
        return ExactResiduals(self.products, basis, np.full(len(basis.columns), self._depth))

    @cached_property
    def _origin(self) -> Array:
        """The row of zeros, in the basis. The intercept is the fitted value there."""
        origin = -self.products.moments.shift
        origin[0] = 1.0
        if (basis := self.factorization.basis) is not None:
            origin[basis.columns] = (
                basis.origin.hi if self._depth else basis.residuals(origin[None])[0]
            )
        return origin
