"""A settled sweep, and the questions that it answers."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from sweepreg._numerics.arrays import Array, Indices, Mask
from sweepreg._reduce.gram import Gram, rounded
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.residuals import ExactResiduals
from sweepreg._reduce.rows import Rows
from sweepreg._solve.factor import Factor
from sweepreg._solve.judgement import depths_needed
from sweepreg._solve.refinement import solve_rows
from sweepreg._solve.relations import Relations, without_noise


class Solution:
    """The least-squares fit on the columns that are not aliased.

    *Parameters* are the intercept, if there is one, and then the features. *Coordinates*
    refer to the orthonormal columns that the sweep makes of the kept ones, in their order.
    """

    def __init__(self, products: CrossProducts, factor: Factor) -> None:
        self.products, self.factor = products, factor
        self.layout, self.moments = products.layout, products.moments
        self._swept = factor.swept.nonzero()[0]
        self.kept: Indices = self._swept
        """The parameters that are not aliased."""
        self.rank = len(self.kept)
        self.perfect: Mask = factor.targets.negligible
        self.rss: Array = factor.targets.pivots * ~self.perfect
        self._exact: ExactResiduals | None = None
        if factor.basis is not None:
            depths = depths_needed(products, factor)[factor.basis.columns]
            if depths.any():
                self._exact = ExactResiduals(
                    products, factor.basis, np.full_like(depths, depths.max())
                )

    @classmethod
    def from_rows(cls, rows: Rows, tol: float) -> Solution:
        return cls(*solve_rows(rows, tol))

    @property
    def aliased(self) -> Indices:
        return np.delete(np.arange(self.layout.n_parameters), self.kept)

    @cached_property
    def estimates(self) -> Array:
        """The kept parameters, a row for each target."""
        factor, layout = self.factor, self.products.layout
        coefs = factor.target_coefs.take(self._swept, axis=1)
        if layout.intercept:
            origin = self._origin
            coefs[:, 0] = (
                factor.targets.recipes @ origin[: layout.n_design] - origin[layout.targets]
            )
        if np.count_nonzero(self.perfect):
            targets = self.layout.n_design + np.flatnonzero(self.perfect)
            residuals = np.sqrt(factor.targets.pivots[self.perfect])
            coefs[self.perfect] = self._without_noise(coefs[self.perfect], targets, residuals)[0]
        return coefs

    @cached_property
    def root(self) -> Array:
        """The lower triangle whose `root.T @ root` is `inv(X'WX)`, for the kept parameters."""
        layout, root = self.products.layout, self.shifted_root()
        if layout.intercept:
            root[:, 0] = self._whitener @ self._origin[: layout.n_design]
        return root

    def shifted_root(self) -> Array:
        """Return the same for the shifted columns."""
        return self.factor.expand(self._whitener).take(self._swept, axis=1)

    @cached_property
    def total_squares(self) -> Array:
        """Centred where the columns span the constant, and uncentred otherwise."""
        layout, moments = self.products.layout, self.products.moments
        if layout.intercept:
            return moments.centred_squares[layout.targets]
        if not self.spans_constant:
            return moments.squares[layout.targets]
        shift = np.zeros(layout.width)
        shift[layout.targets] = moments.means[layout.targets]
        gram = rounded(self.products.gram_about(shift))
        sums = gram.products[layout.constant, layout.targets]
        total = gram.target_squares - sums**2 / moments.weight
        return np.where(total > 1e-28 * moments.squares[layout.targets], total, 0.0)

    @property
    def spans_constant(self) -> bool:
        layout = self.products.layout
        return layout.intercept or bool(self.factor.design.negligible[layout.constant])

    @cached_property
    def coordinates(self) -> Array:
        """Of every shifted column: a square root of the cross-products, less the RSS."""
        coordinates, basis = self._whitener @ self._gram.products, self.factor.basis
        # No kept column has a part in those that were swept after it.
        coordinates[:, self._swept] = np.triu(coordinates[:, self._swept])
        if basis is not None:
            restore = basis.inverse(np.sqrt(self.moments.squares)).hi
            coordinates[:, basis.columns] += coordinates[:, : restore.shape[1]] @ restore.T
        return np.asarray(coordinates)

    @cached_property
    def leftovers(self) -> Array:
        """The norms of the aliased columns' residuals."""
        return np.sqrt(self.factor.design.pivots[self.aliased])

    @cached_property
    def remainder(self) -> Array:
        """Further coordinates, for what the dropped columns have of their own. Usually none."""
        aliased = self.aliased
        inexact = aliased[self.leftovers > 1e-9 * np.sqrt(self.moments.squares[aliased])]
        return self._remainder(inexact) if len(inexact) else np.zeros((0, self.layout.width))

    @cached_property
    def relations(self) -> Relations:
        """How each aliased feature follows from the kept parameters."""
        aliased, n_rows = self.aliased, self.products.n_rows
        coefs, residuals = self._dependence(aliased)
        coefs, changes = self._without_noise(coefs, aliased, residuals)
        residuals = residuals + changes
        return Relations(self.layout, self.moments, self.kept, aliased, coefs, residuals, n_rows)

    def locate(self, rows: Rows, index: slice | Indices) -> tuple[Array, Array]:
        """Return the coordinates and the residuals of some rows, unweighted."""
        design, residuals = self.rebase(rows, index)
        return self.whiten(design), residuals

    def rebase(self, rows: Rows, index: slice | Indices) -> tuple[Array, Array]:
        """Return the design columns in the basis, and the residuals, of some rows."""
        if self._exact is None:
            return self._split(self._replace(self._own(rows.block(index, self.moments.shift))))
        return self.rebase_block(rows.block(index))

    def rebase_block(self, block: Array) -> tuple[Array, Array]:
        """Do the same for an unshifted block, whose constant need not be 1."""
        return self._split(self._in_basis(self._own(block)))

    def whiten(self, design: Array) -> Array:
        """Turn rows of the basis, or sums of them, into coordinates."""
        coordinates: Array = design @ self._whitener.T
        return coordinates

    def _own(self, block: Array) -> Array:
        """Pick out the columns that `products` holds."""
        return block

    def _split(self, values: Array) -> tuple[Array, Array]:
        layout = self.products.layout
        design = values[:, : layout.n_design]
        return design, values[:, layout.targets] - design @ self.factor.targets.recipes.T

    def _dependence(self, aliased: Indices) -> tuple[Array, Array]:
        """Return aliased columns' coefficients on the kept ones, and what is left over."""
        layout, recipes = self.layout, self.factor.design.recipes[aliased]
        coefs = -self.factor.expand(recipes)[:, self._swept]
        if layout.intercept:
            coefs[:, 0] = -recipes @ self._origin[: layout.n_design]
        return coefs, self.leftovers

    def _without_noise(
        self, coefs: Array, columns: Indices, residuals: Array
    ) -> tuple[Array, Array]:
        spread = residuals / max(self.products.n_rows - self.rank, 1) ** 0.5
        return without_noise(coefs, columns, spread, self.kept, self.moments, self.root)

    def _remainder(self, inexact: Indices) -> Array:
        columns = np.append(inexact, np.arange(self.layout.n_design, self.layout.width))
        products, count = self._gram.products, len(inexact)
        explained = self._whitener @ products[:, columns]
        norms = np.sqrt(products[inexact, inexact])[:, None]
        left = (products[np.ix_(inexact, columns)] - explained[:, :count].T @ explained) / norms
        strengths, axes = np.linalg.eigh(left[:, :count] / norms.T)
        real = strengths > 1e-15
        remainder = np.zeros((np.count_nonzero(real), self.layout.width))
        remainder[:, columns] = (axes[:, real] / np.sqrt(strengths[real])).T @ left
        return remainder

    @cached_property
    def _gram(self) -> Gram[Array]:
        """The inner products in the factor's basis."""
        products = self.products
        return products.in_basis(self.factor.basis) if products.is_extended else products.gram

    @cached_property
    def _whitener(self) -> Array:
        design = self.factor.design
        whitener = design.recipes.take(self._swept, axis=0)
        whitener /= np.sqrt(design.pivots.take(self._swept))[:, None]
        return whitener

    @cached_property
    def _origin(self) -> Array:
        """The row of zeros, in the basis. The intercept is the fitted value there."""
        if self.factor.basis is None:
            origin = -self.products.moments.shift
            origin[0] = 1.0
        else:
            origin = self._in_basis(np.eye(1, self.products.layout.width))[0]
        return origin

    def _in_basis(self, block: Array) -> Array:
        products = self.products
        values = block - block[:, products.layout.constant, None] * products.moments.shift
        if self._exact is None:
            return self._replace(values)
        values[:, self._exact.columns] = self._exact.rounded(block)
        return np.asarray(values)

    def _replace(self, shifted: Array) -> Array:
        if (basis := self.factor.basis) is not None:
            shifted[:, basis.columns] -= shifted[:, : basis.coefs.shape[1]] @ basis.coefs.T
        return shifted
