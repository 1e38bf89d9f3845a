"""Rows with missing values: refused by name, or left out."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from sweepreg._design.frames import Frame
from sweepreg._numerics import Mask
from sweepreg._reduce import not_finite_error, row_blocks


def missing_in_frame(frame: Frame, names: Iterable[str], drop: bool) -> dict[str, Mask]:
    """Return where these columns have missing values, which are an error unless `drop`."""
    masks = {f"Column {name!r} of X": mask for name, mask in frame.missing(names).items()}
    if masks and not drop:
        label, mask = next(iter(masks.items()))
        raise not_finite_error(label, np.nan, int(mask.argmax()))
    return masks


def missing_in_table(table: Any, names: list[str]) -> dict[str, Mask]:
    """Return the incomplete rows, under the name of the column that has the most."""
    n_rows, width = table.shape
    mask = np.zeros(n_rows, dtype=bool)
    counts = np.zeros(width, dtype=np.intp)
    if isinstance(table, sparse.csr_array):
        entries = np.flatnonzero(np.isnan(table.data))
        mask[table.indptr.searchsorted(entries, "right") - 1] = True
        counts += np.bincount(table.indices[entries], minlength=width)
    elif width:
        for index in row_blocks(n_rows, width):
            if (is_nan := np.isnan(table[index])).any():
                mask[index] = is_nan.any(axis=1)
                counts += is_nan.sum(axis=0)
    return {f"Column {names[counts.argmax()]!r} of X": mask} if counts.any() else {}


def complete_rows(missing: dict[str, Mask]) -> Mask | None:
    """Return which rows are complete, or None if all are."""
    masks = [mask for mask in missing.values() if mask.any()]
    return ~reduce(np.logical_or, masks) if masks else None


class NothingCompleteError(ValueError):
    """No row counts. In a stream, such a batch is passed over."""

    def __init__(self, message: str, n_dropped: int = 0) -> None:
        super().__init__(message)
        self.n_dropped = n_dropped

    @classmethod
    def of(cls, missing: dict[str, Mask]) -> "NothingCompleteError":
        worst = max(missing, key=lambda label: np.count_nonzero(missing[label]))
        return cls(
            f"Every row has a missing value, so on_missing='drop' leaves none. {worst} has the "
            "most: leave it out, or fill it.",
            len(missing[worst]),
        )
