"""The largest eigenvalue by the method of Lanczos (1950), with full reorthogonalisation."""

from collections.abc import Callable

import numpy as np

from sweepreg._numerics import Array, top_of_tridiagonal
from sweepreg._numerics.tolerances import AGREEMENT


def largest_eigenvalue(multiply: Callable[[Array], Array], size: int) -> float:
    """Return that of a positive definite matrix, given its product with a vector."""
    # A regular start, such as all ones, can be orthogonal to the answer in a balanced design.
    vector = np.random.default_rng(0).standard_normal(size)
    vectors = np.empty((size, size))  # only the rows that are reached take up memory
    diagonal = np.empty(size)
    norms = np.empty(size + 1)
    norms[0] = np.linalg.norm(vector)
    for count in range(1, size + 1):
        basis = vectors[:count]
        basis[-1] = vector / norms[count - 1]
        vector = multiply(basis[-1])
        diagonal[count - 1] = vector @ basis[-1]
        for _ in range(2):
            vector -= (basis @ vector) @ basis
        norms[count] = np.linalg.norm(vector)
        value, weights = top_of_tridiagonal(diagonal[:count], norms[1:count])
        # This is the norm of the residual. The value's own error is about its square.
        if norms[count] * abs(weights[-1]) <= AGREEMENT * value:
            break
    return value
