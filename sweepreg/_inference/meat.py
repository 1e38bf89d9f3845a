"""The meat of a sandwich: a sum of outer products of scores, dense or sparse."""

from __future__ import annotations

from typing import Self

import numpy as np
from scipy import sparse

from sweepreg._inference.forms import congruence
from sweepreg._numerics import (
    Array,
    Indices,
    Mask,
    Matrix,
    cached_property,
    inner_products,
    mask_of,
    reciprocal,
)
from sweepreg._reduce import dense, row_blocks
from sweepreg._solve import Solution

# With more non-zeros than this share, BLAS on dense scores beats sparse products.
_DENSE_SHARE = 0.1
# A score this many times the median would take four digits from the others in a common sum.
_OUTLIER_RATIO = 9e3
# A sparse product adds its terms one by one, so its rounding grows with their number.
_ROWS_AT_ONCE = 4096
# How many coordinates are whitened score by score. With dummies, the rounding falls in proportion
# to this number, and the time grows with it.
_N_ILL_CONDITIONED = 32


class Meat:
    """A running sum of outer products of scores, which ends in coordinates.

    Whitening fills sparse scores in, so they are summed in the basis and whitened last. That
    squares the cancellation, which is slight but for a few ill-conditioned coordinates, such as
    those of a factor's last levels. These are computed for each score.
    """

    def __init__(self, solution: Solution) -> None:
        self._solution = solution
        self._whitened: Array | None = None
        self._in_basis: Array | None = None
        self._across: Array | None = None
        """The sparse scores' products with their ill-conditioned coordinates."""

    def add(self, scores: Matrix) -> None:
        """Add scores that are rows of the basis."""
        solution = self._solution
        if isinstance(scores, np.ndarray):
            self.add_whitened(solution.whiten(scores))
            return
        count, width = scores.shape
        are_few = self._in_basis is None and 2 * count < width
        if are_few or scores.nnz >= _DENSE_SHARE * count * width:
            for index in row_blocks(count, width, fewest_rows=width // 2):
                self.add(dense(scores[index]))
            return
        if (outsized := self._are_outsized(scores)).any():
            self.add_whitened(solution.whiten(scores[outsized]))
            scores = scores[~outsized]
        if self._in_basis is None:
            self._in_basis = np.zeros((width, width))
        whitener = np.ascontiguousarray(solution.whitener[self._ill_conditioned].T)
        for start in range(0, scores.shape[0], _ROWS_AT_ONCE):
            part = scores[start : start + _ROWS_AT_ONCE]
            product = sparse.coo_array(part.T.tocsr() @ part)
            cells = product.row.astype(np.intp) * width + product.col
            np.add.at(self._in_basis.reshape(-1), cells, product.data)
            self._across = _add(self._across, part.T @ (part @ whitener))

    def add_whitened(self, scores: Array) -> None:
        """Add scores that are in coordinates."""
        if len(scores):
            self._whitened = _add(self._whitened, inner_products(scores, scores))

    def __iadd__(self, other: Meat) -> Self:
        """Take over the other's sums. It must not be used again."""
        self._whitened = _add(self._whitened, other._whitened)
        self._in_basis = _add(self._in_basis, other._in_basis)
        self._across = _add(self._across, other._across)
        return self

    def scale(self, factor: float) -> None:
        for part in (self._whitened, self._in_basis, self._across):
            if part is not None:
                part *= factor

    def in_coordinates(self) -> tuple[Array, Array]:
        """Return the matrix, and the magnitudes summed into its diagonal. Call it only once."""
        rank = self._solution.rank
        matrix = np.zeros((rank, rank)) if self._whitened is None else self._whitened
        magnitudes = np.abs(matrix.diagonal())
        if self._in_basis is not None and self._across is not None:
            whitener = self._solution.whitener
            squares = np.abs(self._in_basis.diagonal())
            magnitudes += np.einsum("ij,ij,j->i", whitener, whitener, squares)
            whitened = congruence(whitener, self._in_basis)
            whitened[:, self._ill_conditioned] = across = whitener @ self._across
            whitened[self._ill_conditioned] = across.T
            matrix += whitened
        return matrix, magnitudes

    @cached_property
    def _ill_conditioned(self) -> Indices:
        """The coordinates whose pivots lost the most to cancellation."""
        triangle = self._solution.factorization.triangle
        growth = triangle.magnitudes / triangle.pivots
        return np.argsort(growth)[-_N_ILL_CONDITIONED:]

    def _are_outsized(self, scores: sparse.csr_array) -> Mask:
        """Pick the few scores, such as a gross outlier's, whose rounding would swamp the rest."""
        factorization = self._solution.factorization
        squares = factorization.gram.products.diagonal()
        sizes = scores.power(2) @ reciprocal(squares, mask_of(factorization.kept, len(squares)))
        ordered = np.sort(sizes[sizes > 0])
        if not len(ordered):
            return np.zeros(len(sizes), dtype=bool)
        median = ordered[len(ordered) // 2]
        # Up to this many cost no more than whitening the sum does.
        largest = ordered[-len(squares) :]
        return np.asarray(sizes > max(_OUTLIER_RATIO * median, largest[0]))


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix * factors[:, None])
    values = matrix.data * factors.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def _add(total: Array | None, part: Array | None) -> Array | None:
    """Add in place. None stands for zeros, which would be large."""
    if total is None or part is None:
        return part if total is None else total
    total += part
    return total


class MovingWindows:
    """The meat of the sums of `length` consecutive scores.

    Every window that holds any score counts, so the first and last are partly empty.
    """

    def __init__(self, solution: Solution, length: int) -> None:
        self._meat = Meat(solution)
        self._length = length
        self._earlier: Matrix | None = None

    def add(self, scores: Matrix, counts: Array) -> None:
        """Add the next scores, each repeated a whole number of times. This overwrites them."""
        if (counts != 1).any():
            # Windows that lie within one row's repeats are all alike.
            inside = np.maximum(counts - self._length, 0)
            within = np.flatnonzero(inside)
            self._meat.add(scale_rows(scores[within], self._length * np.sqrt(inside[within])))
            scores = scores[np.arange(len(counts)).repeat((counts - inside).astype(np.intp))]
        self._add_windows_ending_in(scores)

    def finish(self) -> Meat:
        if self._earlier is not None and self._length > 1:
            self._add_windows_ending_in(_zeros(self._length - 1, self._earlier))
        return self._meat

    def _add_windows_ending_in(self, scores: Matrix) -> None:
        length = self._length
        joined: Matrix
        earlier = _zeros(length, scores) if self._earlier is None else self._earlier
        if isinstance(scores, np.ndarray):
            joined = np.concatenate([earlier, scores])
            self._earlier = joined[-length:].copy()
            # In place, and into the scores, since a fresh array of this size is paged in anew.
            running = joined.cumsum(axis=0, out=joined)
            self._meat.add(np.subtract(running[length:], running[:-length], out=scores))
        else:
            # Running sums would fill in, so each window is added up by itself.
            joined = sparse.vstack([sparse.csr_array(earlier), scores], format="csr")
            count, width = scores.shape
            for index in row_blocks(count, length, fewest_rows=max(width, 2**18 // length)):
                firsts = np.arange(index.start, index.stop) + 1
                members = (firsts[:, None] + np.arange(length)).ravel()
                entries = (np.ones(len(members)), members, np.arange(len(firsts) + 1) * length)
                band = sparse.csr_array(entries, shape=(len(firsts), count + length))
                self._meat.add(band @ joined)
            self._earlier = joined[-length:]


def _zeros(count: int, like: Matrix) -> Matrix:
    shape = (count, like.shape[1])
    return np.zeros(shape) if isinstance(like, np.ndarray) else sparse.csr_array(shape)
