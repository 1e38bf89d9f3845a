"""Collinearity: alias equations, as R's `alias` gives, variance inflation and conditioning.

The condition number is that of unit-norm columns, as in Belsley, Kuh and Welsch (1980).
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from sweepreg._numerics import (
    Array,
    Indices,
    multiply_lower,
    one_blas_thread,
    reciprocal,
    row_squares,
    solve_lower,
)
from sweepreg._numerics.tolerances import DEFAULT_TOL, NEARLY_ALIASED
from sweepreg._reduce import DenseTable, Rows
from sweepreg._solve import AliasEquation, Solution, residual_df, solve_rows, without_noise

# Up to this many columns, all the singular values cost less than iterating for two.
_LARGEST_SVD = 500
# The relative residual at which an eigenvalue is accepted. Its own error is about the square.
_EIGENVALUE_RESIDUAL = 1e-9
# ARPACK builds this many before it first tests for convergence, and a factor's dummies need few.
_LANCZOS_VECTORS = 12
# The relative error of a column's coordinates, each of which is a long sum of products.
_COORDINATE_ERROR = 1e-13


def variance_inflation(solution: Solution) -> Array:
    """Return each parameter's VIF: NaN for the intercept and for aliased ones."""
    kept = solution.kept
    inflation = np.full(solution.layout.n_parameters, np.nan)
    inflation[kept] = row_squares(solution.inverse_root.T * _spreads(solution)[kept, None])
    inflation[: solution.layout.features.start] = np.nan
    return inflation


def condition_number(solution: Solution) -> float:
    """Return the condition number of the kept features, centred if there is an intercept."""
    first = solution.layout.features.start
    inverse = solution.inverse_root[first:, first:] * _spreads(solution)[solution.kept[first:]]
    if len(inverse) <= _LARGEST_SVD:
        return float(np.linalg.cond(inverse)) if inverse.size else np.nan
    inverse = np.ascontiguousarray(inverse)

    def times_inverse(vector: Array) -> Array:
        return multiply_lower(inverse, multiply_lower(inverse, vector), transposed=True)

    def times_correlations(vector: Array) -> Array:
        return solve_lower(inverse, solve_lower(inverse, vector, transposed=True))

    with one_blas_thread():  # the steps alternate between NumPy's BLAS and SciPy's
        largest = _largest_eigenvalue(times_correlations, len(inverse))
        smallest = 1 / _largest_eigenvalue(times_inverse, len(inverse))
    return float(np.sqrt(largest / smallest))


def _largest_eigenvalue(multiply: Callable[[Array], Array], size: int) -> float:
    """Return the largest eigenvalue of a symmetric matrix, given its product with a vector."""
    # A regular start, such as all ones, can be orthogonal to the answer in a balanced design.
    start = np.random.default_rng(0).standard_normal(size)
    matrix = LinearOperator((size, size), multiply, dtype=np.float64)
    options: dict[str, Any] = {"v0": start, "ncv": _LANCZOS_VECTORS, "tol": _EIGENVALUE_RESIDUAL}
    values = eigsh(matrix, k=1, which="LA", return_eigenvectors=False, **options)
    return float(values[0])


def near_aliases(solution: Solution) -> list[AliasEquation]:
    """Find kept columns that earlier ones all but explain, as rounding in a CSV leaves them."""
    kept = solution.kept
    inverse_root = solution.inverse_root
    spreads = _spreads(solution)
    residuals = 1 / inverse_root.diagonal()
    df = max(residual_df(solution.products.n_rows, solution.rank), 1)
    found = []
    for k in np.flatnonzero(np.abs(residuals) < NEARLY_ALIASED * spreads[kept]):
        coefs = without_noise(
            -inverse_root[None, k, :k] * residuals[k],
            kept[k : k + 1],
            residuals[k : k + 1] / df**0.5,
            kept[:k],
            solution.moments,
            inverse_root[:k, :k],
        )[0]
        found.append(AliasEquation(kept[k], coefs[0], kept[:k], residuals[k] / spreads[kept[k]]))
    return found


def alias_equations(
    solution: Solution, terms: Sequence[Indices] | None, margins: Sequence[Indices] | None = None
) -> list[AliasEquation]:
    """Return each aliased column's equation: within its own term, where there is one.

    `terms` has each term's parameters, and `margins` those of the terms that it contains. These
    count as its own, so that an interaction's empty cell is intrinsic.
    """
    aliases = solution.aliases
    spreads = _spreads(solution)[solution.aliased]
    shares = aliases.residuals * reciprocal(spreads, spreads > 0)
    kind = "unknown" if terms is None else "extrinsic"
    found = {
        column: AliasEquation(column, coefs, aliases.kept, share, kind)
        for column, coefs, share in zip(
            aliases.aliased.tolist(), aliases.coefs, shares, strict=True
        )
    }
    for number, term in enumerate(terms or []):
        aliased = [column for column in term.tolist() if column in found]
        if not aliased:
            continue
        family = term if margins is None else np.append(margins[number], term).astype(np.intp)
        foreign = ~np.isin(aliases.kept, np.append(solution.layout.constant, family))
        own = {column for column in aliased if not found[column].coefs[foreign].any()}
        for column in own:
            found[column] = found[column]._replace(kind="intrinsic")
        # A dummy trap can hide behind a level that is aliased with another term.
        if len(own) < len(aliased) and len(family) > 1:
            for column, coefs, sources in _within_term(solution, family):
                if column in aliased:
                    share = found[column].share
                    found[column] = AliasEquation(column, coefs, sources, share, "intrinsic")
    for column in aliases.aliased[aliases.is_dust].tolist():
        found[column] = found[column]._replace(kind="rounding")
    return list(found.values())


def _within_term(solution: Solution, term: Indices) -> Iterator[tuple[int, Array, Indices]]:
    """Yield each column that is aliased within one term, its coefficients and their columns.

    The term's coordinates stand in for its rows.
    """
    moments = solution.moments
    columns = np.append(solution.layout.constant, term) if solution.spans_constant else term
    X = solution.coordinates[:, columns]
    precision = max(_COORDINATE_ERROR, moments.epsilon[columns].max())
    rows = Rows(DenseTable(X), np.zeros((len(X), 1)), None, False, np.full(len(columns), precision))
    within = solve_rows(rows, max(DEFAULT_TOL, precision)).aliases
    sources = columns[within.kept]
    for column, coefs in zip(columns[within.aliased].tolist(), within.coefs.copy(), strict=True):
        coefs[:1] += moments.shift[column] - coefs @ moments.shift[sources]
        sizes = np.abs(coefs) * moments.raw_norms[sources]
        yield column, np.where(sizes > precision * sizes.sum(), coefs, 0.0), sources


def _spreads(solution: Solution) -> Array:
    return solution.moments.spreads(solution.layout.intercept)
