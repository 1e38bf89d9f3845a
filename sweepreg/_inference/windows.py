"""The meat of scores that are summed in moving windows, as they arrive in blocks."""

import numpy as np
from scipy import sparse

from sweepreg._inference.meat import Meat, scale_rows
from sweepreg._numerics import Array, Matrix
from sweepreg._reduce import row_blocks
from sweepreg._solve import Solution


class MovingWindows:
    """Every window that holds any score counts, so the first and last are partly empty."""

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
