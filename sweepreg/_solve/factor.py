"""One sweep of the cross-products, and its own account of how far it can be trusted.

A residual is a sum of terms, each a column times its coefficient. Call the sum of their
squared norms the residual's *size*. The rounding error of a pivot is about the machine
epsilon times that size, so `size / pivot` tells how many digits the sweep has lost.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sweepreg._numerics.arrays import EPSILON, Array, Mask, reciprocal, row_squares
from sweepreg._reduce.gram import Basis, Gram, diagonal
from sweepreg._reduce.moments import AliasRule
from sweepreg._reduce.products import CrossProducts
from sweepreg._solve.sweeping import sweep_in_order

# A smaller share of its size leaves a pivot fewer than four digits: too few to divide by.
_RESOLVED = 1e-12
_PIVOT_ERROR = 16 * EPSILON
# Below this share of its terms, double-double cross-products cannot tell a residual from zero.
_MEASURABLE = 1e-14


@dataclass(frozen=True)
class Steps:
    """What the sweep found at each column's turn."""

    recipes: Array
    """For the design, each residual in the basis's columns. For targets, each fit."""
    pivots: Array
    """Residual sums of squares."""
    sizes: Array
    """Of the residuals, in the basis's columns."""
    full_sizes: Array
    """The same, in the original columns."""
    negligible: Mask
    """Whether the residual is surely below its floor: an alias, or a perfect fit."""

    @property
    def resolved(self) -> Mask:
        return self.pivots > _RESOLVED * self.sizes


@dataclass(frozen=True)
class Factor:
    basis: Basis | None
    swept: Mask
    design: Steps
    targets: Steps
    target_coefs: Array
    """In the original, shifted columns."""

    def expand(self, combinations: Array) -> Array:
        return combinations if self.basis is None else self.basis.expand(combinations)


def factorize(
    products: CrossProducts,
    gram: Gram[Array],
    basis: Basis | None,
    rule: AliasRule,
    same_design: Factor | None = None,
) -> Factor:
    """Sweep `gram`, which holds the inner products of `products` in `basis`."""
    layout = products.layout
    norms = (rule.norms if basis is None else np.sqrt(diagonal(gram)))[: layout.n_design]
    if same_design is None:
        swept, design = _sweep_design(gram, norms, basis, rule, layout.n_parameters)
    else:
        swept, design = same_design.swept, same_design.design

    partial = gram.products[:, layout.targets].T @ design.recipes.T
    multiples = partial * reciprocal(design.pivots, swept)
    fits = multiples @ design.recipes
    rss = np.maximum(gram.target_squares - np.add.reduce(partial * multiples, axis=1), 0.0)
    sizes = full_sizes = np.abs(gram.target_squares) + row_squares(fits * norms)
    coefs = fits
    if basis is not None:
        coefs = basis.target_coefs + basis.expand(fits)
        terms = coefs * rule.norms[: layout.n_design]
        full_sizes = products.moments.squares[layout.targets] + row_squares(terms)
    perfect = rss <= _RESOLVED * full_sizes
    if basis is not None or np.count_nonzero(perfect):
        perfect = np.sqrt(rss + _PIVOT_ERROR * sizes) <= _perfect_floor(products, coefs, full_sizes)
    return Factor(basis, swept, design, Steps(fits, rss, sizes, full_sizes, perfect), coefs)


def _sweep_design(
    gram: Gram[Array], norms: Array, basis: Basis | None, rule: AliasRule, n_parameters: int
) -> tuple[Mask, Steps]:
    count = len(norms)
    sizes, full_sizes = np.empty((2, count))
    swept, aliased = np.zeros((2, count), dtype=bool)
    ceiling = rule.ceiling()
    first_changed = count if basis is None or not len(basis.changed) else basis.changed[0]

    def accept(k: int, recipe: Array, pivot: float) -> bool:
        terms = recipe * norms[: k + 1]
        sizes[k] = size = full_size = float(terms.dot(terms))
        if basis is not None and k >= first_changed:
            recipe = basis.expand_leading(recipe)
            terms = recipe * rule.norms[: k + 1]
            full_size = terms.dot(terms)
        full_sizes[k] = full_size
        resolved = pivot > _RESOLVED * size
        # In the columns as they are, a pivot lost in rounding can prove nothing.
        if pivot <= ceiling * full_size and (resolved or basis is not None or not size):
            floor = rule.floor(k, recipe[:k], slice(k)) ** 2
            if pivot <= floor:
                aliased[k] = pivot + _PIVOT_ERROR * size <= floor
                return False
        swept[k] = accepted = resolved and k < n_parameters
        return accepted

    recipes, pivots = sweep_in_order(gram.products[:, :count], accept)
    return swept, Steps(recipes, np.maximum(pivots, 0.0), sizes, full_sizes, aliased)


def _perfect_floor(products: CrossProducts, coefs: Array, sizes: Array) -> Array:
    """Only float64 rounding makes a fit perfect: float32's would do so at an R² of 0.93."""
    layout, norms = products.layout, products.moments.raw_norms
    inherited = 0.5 * EPSILON * np.abs(coefs[:, layout.features]) @ norms[layout.features]
    if products.is_extended:
        inherited = np.maximum(inherited, _MEASURABLE * np.sqrt(sizes))
    # However large the coefficients, a fit that visibly misses is not perfect.
    visible = 1e-5 * np.sqrt(products.moments.squares[layout.targets])
    floor: Array = 0.5 * EPSILON * norms[layout.targets] + np.minimum(inherited, visible)
    return floor
