"""Cross-products: all that least squares needs to know about the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sweepreg._numerics.arrays import Array, Indices
from sweepreg._numerics.double_double import DoubleDouble, two_sum
from sweepreg._reduce.gram import Basis, Gram, diagonal, rounded, subtract
from sweepreg._reduce.moments import Moments
from sweepreg._reduce.rows import Layout

LARGEST_SIDE = 15_000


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
    n_rows: int
    """Rows of positive weight."""
    log_weights: float

    @classmethod
    def from_gram(
        cls,
        layout: Layout,
        gram: Gram[Any],
        shift: Array,
        epsilon: Array,
        n_rows: int,
        log_weights: float,
    ) -> CrossProducts:
        """Wrap inner products of the columns as they are."""
        plain = rounded(gram) if isinstance(gram.products, DoubleDouble) else gram
        sums = plain.products[layout.constant].copy()
        moments = Moments(shift, sums, diagonal(plain), epsilon, float(sums[layout.constant]))
        return cls(layout, gram, None, moments, n_rows, log_weights)

    @property
    def is_extended(self) -> bool:
        return isinstance(self.gram.products, DoubleDouble)

    def extended(self) -> CrossProducts:
        """Return the same cross-products in double-double, of the columns as they are."""
        if self.is_extended:
            return self
        gram = Gram(DoubleDouble(self.gram.products), DoubleDouble(self.gram.target_squares))
        if self.basis is not None:
            restore = -self.basis.inverse(np.sqrt(self.moments.squares))
            gram = subtract(gram, self.basis.columns, restore, slice(self.layout.n_design))
        return replace(self, gram=gram, basis=None)

    def in_basis(self, basis: Basis | None) -> Gram[Array]:
        """Return the inner products in any basis, rounded only at the end."""
        gram, design = self.extended().gram, slice(self.layout.n_design)
        if basis is not None:
            gram = subtract(gram, basis.columns, DoubleDouble(basis.coefs), design)
        return rounded(gram)

    def gram_about(self, shift: Array) -> Gram[DoubleDouble]:
        """Return the double-double inner products about another shift."""
        gram = self.extended().gram
        step = two_sum(shift, -self.moments.shift)
        if not step.hi.any():
            return gram
        constant = slice(self.layout.constant, self.layout.constant + 1)
        return subtract(gram, np.arange(self.layout.width), step[:, None], constant)

    def select(self, features: Indices) -> CrossProducts:
        """Keep only these features."""
        layout = Layout(len(features), self.layout.n_targets, self.layout.intercept)
        columns, gram = self.layout.columns_with(features), self.extended().gram
        products = gram.products[np.ix_(columns[: layout.n_design], columns)]
        return replace(
            self,
            layout=layout,
            gram=Gram(products, gram.target_squares),
            basis=None,
            moments=self.moments.take(columns),
        )

    def merge(self, other: CrossProducts) -> CrossProducts:
        """Return the cross-products of both sets of rows."""
        shift = _common_shift(self.moments, other.moments, self.layout)
        with np.errstate(all="ignore"):
            gram = self.gram_about(shift) + other.gram_about(shift)
        if not np.isfinite(diagonal(rounded(gram))).all():
            raise ValueError(
                "Together, the rows hold values so far apart that their squares overflow "
                "float64. Divide the large columns by a constant."
            )
        return CrossProducts.from_gram(
            self.layout,
            gram,
            shift,
            np.maximum(self.moments.epsilon, other.moments.epsilon),
            self.n_rows + other.n_rows,
            self.log_weights + other.log_weights,
        )


def _common_shift(first: Moments, second: Moments, layout: Layout) -> Array:
    """Keep the heavier part's shift, which saves work, until the mean drifts from it."""
    heavy, light = (first, second) if first.weight >= second.weight else (second, first)
    if not layout.intercept:
        return heavy.shift
    weight = heavy.weight + light.weight
    drift = (heavy.sums + light.sums + light.weight * (light.shift - heavy.shift)) / weight
    drift[layout.constant] = 0.0
    spread = np.sqrt((heavy.centred_squares + light.centred_squares) / weight)
    return np.where(np.abs(drift) > 2 * spread, heavy.shift + drift, heavy.shift)


def refuse_if_too_large(side: int, n_cells: int = 0) -> None:
    """Stop before allocating a matrix that few machines hold."""
    cells = max(side * side, n_cells)
    if cells > LARGEST_SIDE**2:
        raise ValueError(
            f"This needs dense matrices of {side:,} by {cells // side:,} "
            f"({cells * 8 / 1e9:,.1f} GB each), past the limit of {LARGEST_SIDE:,} by "
            f"{LARGEST_SIDE:,}. Use fewer features (max_features, min_frequency, SelectKBest "
            "or TruncatedSVD), or an iterative solver such as Ridge(solver='sparse_cg')."
        )
