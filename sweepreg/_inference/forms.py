"""Quadratic forms that skip zeros: those of a large triangle, or of sparse rows."""

import numpy as np
from scipy import sparse

from sweepreg._numerics import Array

# Panels of this many rows keep BLAS at full speed.
_PANEL_ROWS = 256


def congruence(vectors: Array, matrix: Array | None = None) -> Array:
    """Return `vectors @ matrix @ vectors.T`, for a symmetric matrix or the identity."""
    if vectors.shape[1] <= 2 * _PANEL_ROWS:
        return np.asarray((vectors if matrix is None else vectors @ matrix) @ vectors.T)
    product = np.empty((len(vectors), len(vectors)))
    # By symmetry, a panel need only meet those that are no wider.
    parts = sorted(_panels(vectors), key=lambda part: part[1].stop - part[1].start)
    left = np.empty((_PANEL_ROWS, vectors.shape[1]))
    for count, (rows, span) in enumerate(parts, 1):
        met = parts[:count]
        reach = slice(min(s.start for _, s in met), max(s.stop for _, s in met))
        height = rows.stop - rows.start
        if matrix is None:
            left[:height, reach] = vectors[rows, reach]
        else:
            left[:height, reach] = vectors[rows, span] @ matrix[span, reach]
        for others, other_span in met:
            tile = left[:height, other_span] @ vectors[others, other_span].T
            product[rows, others] = tile
            product[others, rows] = tile.T
    return product


def dense_forms(vectors: Array, matrix: Array) -> Array:
    """Return the diagonal of `vectors @ matrix @ vectors.T`."""
    forms = np.empty(len(vectors))
    for rows, span in _panels(vectors):
        panel = vectors[rows, span]
        forms[rows] = np.einsum("ij,ij->i", panel @ matrix[span, span], panel)
    return forms


def sparse_forms(vectors: sparse.csr_array, matrix: Array) -> Array:
    """Return that diagonal for a symmetric matrix, from each pair of a row's non-zeros."""
    lengths = np.diff(vectors.indptr)
    forms = np.zeros(len(lengths))
    cells = matrix.reshape(-1)
    for length in np.flatnonzero(np.bincount(lengths)):
        rows = np.flatnonzero(lengths == length)
        entries = vectors.indptr[rows] + np.arange(length)[:, None]
        columns = vectors.indices.take(entries).astype(np.intp)
        values = vectors.data.take(entries)
        sums = np.zeros(len(rows))
        for i in range(length):
            terms = cells.take(columns[: i + 1] + columns[i] * len(matrix)) * values[: i + 1]
            sums += values[i] * (2 * terms[:i].sum(axis=0) + terms[i])
        forms[rows] = sums
    return forms


def _panels(vectors: Array) -> list[tuple[slice, slice]]:
    """Cut the rows into panels, each with the run of columns outside which it is zero."""
    if vectors.shape[1] <= 2 * _PANEL_ROWS:
        return [(slice(None), slice(None))]
    parts = []
    for start in range(0, len(vectors), _PANEL_ROWS):
        rows = slice(start, min(start + _PANEL_ROWS, len(vectors)))
        used = np.asarray(vectors[rows].any(axis=0))
        parts.append((rows, slice(used.argmax(), len(used) - used[::-1].argmax())))
    return parts
