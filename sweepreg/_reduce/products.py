"""Cross-products: all that least squares needs to know about the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sweepreg._numerics import Array, DoubleDouble, Indices, product_tiles, two_sum
from sweepreg._numerics.tolerances import RESOLUTION
from sweepreg._reduce.dust import with_profile
from sweepreg._reduce.gram import Basis, Gram, diagonal, rounded, subtract
from sweepreg._reduce.moments import Moments, Profile, WeightSummary, coarsened
from sweepreg._reduce.rows import Layout, Rows

# A fit holds up to a dozen square matrices, which at this side take 22 GB.
_MAX_SIDE = 15_000
_MAX_MATRICES = 12

_FEWER_FEATURES = (
    "Use fewer features (max_features, min_frequency, SelectKBest or TruncatedSVD), or an "
    "iterative solver such as Ridge(solver='sparse_cg')."
)


@dataclass(frozen=True)
class CrossProducts:
    """The weighted inner products of `[1 X Y] - shift`, accurate enough to stand alone.

    They are either float64, in a `basis` where that is enough (None: the columns as they
    are), or double-double, which is enough in any basis and so can be added to others.
    """

    layout: Layout
    gram: Gram[Any]
    basis: Basis | None
    moments: Moments

    @classmethod
    def from_gram(
        cls,
        layout: Layout,
        gram: Gram[Any],
        shift: Array,
        epsilon: Array,
        weights: WeightSummary,
        scanned: Profile | None = None,
    ) -> CrossProducts:
        """Wrap inner products of the columns as they are."""
        plain = rounded(gram) if isinstance(gram.products, DoubleDouble) else gram
        sums = plain.products[layout.constant].copy()
        total_weight = float(sums[layout.constant])
        moments = Moments(shift, sums, diagonal(plain), epsilon, total_weight, weights, scanned)
        return cls(layout, gram, None, moments)

    @property
    def n_rows(self) -> int:
        """The number of rows of positive weight."""
        return self.moments.weights.n_rows

    def with_profile(self, rows: Rows) -> CrossProducts:
        """Add the rows' `Profile`, if it is needed."""
        moments = with_profile(rows, self.moments)
        return self if moments is self.moments else replace(self, moments=moments)

    @property
    def is_extended(self) -> bool:
        """Whether the cross-products are in double-double."""
        return isinstance(self.gram.products, DoubleDouble)

    def extended(self) -> CrossProducts:
        """Return the same cross-products in double-double, of the columns as they are."""
        if self.is_extended:
            return self
        gram = Gram(*map(DoubleDouble.view_of, (self.gram.products, self.gram.target_squares)))
        if self.basis is not None:
            restore = self.basis.inverse(self.moments.norms)
            restore.hi *= -1
            restore.lo *= -1
            gram = subtract(gram, self.basis.columns, restore, slice(self.layout.n_design))
        return replace(self, gram=gram, basis=None)

    def in_basis(self, basis: Basis | None) -> Gram[Array]:
        """Return the inner products in any basis, rounded only at the end."""
        gram = self.extended().gram
        if basis is not None:
            design = slice(self.layout.n_design)
            gram = subtract(gram, basis.columns, DoubleDouble.view_of(basis.coefs), design)
        return rounded(gram)

    def gram_about(self, shift: Array) -> Gram[DoubleDouble]:
        """Return the double-double inner products about another shift."""
        gram = self.extended().gram
        if not np.count_nonzero(shift != self.moments.shift):
            return gram
        step = two_sum(shift, -self.moments.shift)
        constant = slice(self.layout.constant, self.layout.constant + 1)
        return subtract(gram, np.arange(self.layout.width), step[:, None], constant)

    def select(self, features: Indices) -> CrossProducts:
        """Keep only these features."""
        layout = Layout(len(features), self.layout.n_targets, self.layout.intercept)
        columns = self.layout.columns_with(features)
        gram = self.extended().gram
        products = gram.products[np.ix_(columns[: layout.n_design], columns)]
        return replace(
            self,
            layout=layout,
            gram=Gram(products, gram.target_squares),
            basis=None,
            moments=self.moments.take(columns),
        )

    def with_combinations(self, multiples: Array) -> CrossProducts:
        """Append features that are whole multiples of the design's columns, taken unshifted."""
        layout = self.layout
        moments = self.moments
        gram = self.extended().gram
        used = np.union1d(np.flatnonzero(multiples.any(axis=0)), layout.constant)
        norms = moments.norms[used]
        shifted = DoubleDouble(multiples[:, used])
        offsets = shifted @ DoubleDouble(moments.shift[used, None])
        constant = slice(None), used.searchsorted(layout.constant)
        shifted[constant] += offsets[:, 0]
        across = _product(gram.products[used].T, shifted.T, norms)
        among = _product(across[used].T, shifted.T, norms)
        # An empty cell must come out as zeros, and not as a column of rounding.
        occurs = among.hi.diagonal() > (RESOLUTION * (np.abs(shifted.hi) @ norms)) ** 2

        wider = Layout(layout.n_features + len(multiples), layout.n_targets, layout.intercept)
        old = wider.columns_with(np.arange(layout.n_features))
        new = layout.n_parameters + np.arange(len(multiples))
        products = DoubleDouble(np.zeros((wider.n_design, wider.width)))
        products[np.ix_(old[: layout.n_design], old)] = gram.products
        products[np.ix_(new[occurs], old)] = across.T[occurs]
        products[np.ix_(old[: layout.n_design], new[occurs])] = across[: layout.n_design, occurs]
        products[np.ix_(new[occurs], new[occurs])] = among[np.ix_(occurs, occurs)]
        shift = np.zeros(wider.width)
        shift[old] = moments.shift
        epsilon = np.zeros(wider.width)
        epsilon[old] = moments.epsilon
        epsilon[new] = (moments.epsilon[used] * (multiples[:, used] != 0)).max(axis=1)
        gram = Gram(products, gram.target_squares)
        scanned = moments.scanned and moments.scanned.with_combinations(multiples, new[0])
        return CrossProducts.from_gram(wider, gram, shift, epsilon, moments.weights, scanned)

    def merge(self, other: CrossProducts) -> CrossProducts:
        """Return the cross-products of both sets of rows."""
        ours = self.moments
        theirs = other.moments
        with np.errstate(all="ignore"):
            shift = _common_shift(ours, theirs, self.layout)
            gram = self.gram_about(shift) + other.gram_about(shift)
        if not np.isfinite(diagonal(rounded(gram))).all():
            raise ValueError(
                "Together, the rows hold values so far apart that their squares overflow "
                "float64. Divide the large columns by a constant."
            )
        epsilon = np.maximum(ours.epsilon, theirs.epsilon)
        weights = ours.weights.merge(theirs.weights, self.layout.width)
        scanned = (ours.scanned or theirs.scanned) and ours.profile.merge(theirs.profile)
        return CrossProducts.from_gram(self.layout, gram, shift, epsilon, weights, scanned)


def _product(left: DoubleDouble, right: DoubleDouble, norms: Array) -> DoubleDouble:
    product = DoubleDouble(np.empty((len(left.hi), right.hi.shape[1])))
    for rows, columns, tile in product_tiles(left, right, norms):
        product[rows, columns] = tile
    return product


def _common_shift(first: Moments, second: Moments, layout: Layout) -> Array:
    """Return a shift for both parts: the heavier's, which saves work, until the mean drifts."""
    light, heavy = sorted([second, first], key=lambda part: part.total_weight)
    if not layout.intercept:
        return heavy.shift
    total = heavy.total_weight + light.total_weight
    share = light.total_weight / total
    gap = light.means - heavy.means
    means = heavy.means + share * gap
    means[layout.constant] = 0.0
    within = (heavy.centred_squares + light.centred_squares) / total
    spreads = np.sqrt(within + share * (1 - share) * gap**2)
    drifted = np.abs(means - heavy.shift) > 2 * spreads
    return coarsened(np.where(drifted, means, heavy.shift), spreads)


def refuse_if_too_large(side: int, n_cells: int = 0, advice: str = _FEWER_FEATURES) -> None:
    """Stop before allocating a matrix that few machines hold."""
    cells = max(side * side, n_cells)
    if cells > _MAX_SIDE**2:
        raise ValueError(
            f"This needs up to {_MAX_MATRICES} dense matrices of {side:,} by {cells // side:,} "
            f"({_MAX_MATRICES * cells * 8 / 1e9:,.0f} GB), past the limit of {_MAX_SIDE:,} by "
            f"{_MAX_SIDE:,}. {advice}"
        )
