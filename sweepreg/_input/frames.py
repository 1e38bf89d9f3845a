"""Any table as named columns, read on first use as numbers or labels, and its missing values."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from sweepreg._input.arguments import suggestion
from sweepreg._input.dtypes import NUMERIC_KINDS, LongNumbers, as_labels, parse_numbers, read_column
from sweepreg._input.levels import BOOLEANS, Labels
from sweepreg._input.matrices import as_frame, feature_names, refuse_lazy
from sweepreg._numerics import Array, Indices, Mask
from sweepreg._reduce import Table, feature_name, not_finite_error


class Frame:
    """The columns of a data frame or an array, by name. Each is read when it is first used."""

    def __init__(self, X: Any) -> None:
        refuse_lazy(X, "X")
        self._read: Callable[[int], Any]
        self.given_names: Array | None = None
        if isinstance(X, pd.DataFrame):
            self.given_names = feature_names(X.columns.tolist())
            keys = X.columns.tolist()
            is_unique = X.columns.is_unique
            self._read = lambda j: read_column(X[keys[j]] if is_unique else X.iloc[:, j])
        elif (frame := as_frame(X)) is not None:
            X = frame
            self.given_names = feature_names(names := frame.columns)
            self._read = lambda j: read_column(frame[names[j]])
        else:
            X = _as_array(X)
            self._read = lambda j: read_column(X[:, j])
        self.n_rows, self.n_columns = X.shape
        self.kept: Indices | None = None
        """The positions of the rows, if some have been left out."""
        self._columns: dict[str, Any] = {}
        self._finite: dict[str, bool] = {}
        self.rename([feature_name(self.given_names, j) for j in range(self.n_columns)])

    def rename(self, names: list[str]) -> None:
        self.names = names
        self._positions = {name: j for j, name in enumerate(names)}

    def take(self, kept: Indices | None) -> Frame:
        """Keep these rows. None stands for all."""
        if kept is None:
            return self
        part = copy.copy(self)
        part.kept = kept if self.kept is None else self.kept[kept]
        part.n_rows = len(kept)
        part._columns = {}
        part._finite = {name: True for name, is_finite in self._finite.items() if is_finite}
        part._read = lambda j: _take(self._source(self.names[j]), kept)
        return part

    def position(self, row: int) -> int:
        """Return where a row stood in the user's data."""
        return row if self.kept is None else int(self.kept[row])

    def column_position(self, name: str) -> int:
        if name not in self._positions:
            hint = suggestion(name, self.names)
            raise ValueError(f"X has no column {name!r}, which the model uses.{hint}")
        return self._positions[name]

    def has_labels(self, name: str) -> bool:
        """Tell whether a column holds text or categories."""
        return isinstance(self._column(name), Labels)

    def has_numbers(self, name: str) -> bool:
        """Tell whether a column holds neither labels nor dates."""
        return not self.has_labels(name) and self._column(name).dtype.kind not in "mM"

    def is_boolean(self, name: str) -> bool:
        column = self._column(name)
        if isinstance(column, np.ndarray):
            return bool(column.dtype == bool)
        return not isinstance(column, Labels) and pd.api.types.infer_dtype(column) == "boolean"

    def numpy_dtype(self, name: str) -> np.dtype[Any] | None:
        """Return the dtype of `numbers`, if they are the column's own values, unconverted."""
        column = self._source(name)
        return column.dtype if isinstance(column, np.ndarray) else None

    def labels(self, name: str) -> Labels:
        return as_labels(self._source(name))

    def numbers(self, name: str) -> Array:
        """Return a column in its own dtype, if that is one of NumPy's."""
        column = self._column(name)
        if isinstance(column, np.ndarray):
            return column
        if isinstance(column, Labels):
            if column.values.dtype != object:
                return np.asarray(column.values[column.codes])
            if all(value in BOOLEANS for value in column.values):
                return np.array([BOOLEANS[value] for value in column.values], bool)[column.codes]
            column = pd.Series(column.values[column.codes], dtype=object)
        elif column.dtype.kind in NUMERIC_KINDS:
            return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
        return parse_numbers(column, "X", name, self.position)

    def values(self, name: str) -> Array:
        """Return a column's labels or numbers, whichever it holds."""
        column = self._column(name)
        if not isinstance(column, Labels):
            return np.asarray(column)
        has_gaps = column.codes.min(initial=0) < 0
        values = np.array([*column.values.tolist(), None], object) if has_gaps else column.values
        return np.asarray(values[column.codes])

    def is_finite(self, name: str) -> bool:
        """Tell whether a column is known to hold only finite numbers."""
        if name not in self._finite:
            column = self._column(name)
            is_array = isinstance(column, np.ndarray)
            self._finite[name] = is_array and (
                column.dtype.kind != "f" or np.isfinite(column).all()
            )
        return self._finite[name]

    def missing(self, names: Iterable[str]) -> dict[str, Mask]:
        """Return where these columns have missing values, for those that have any."""
        masks = {name: _missing(self._column(name)) for name in names if not self.is_finite(name)}
        return {name: mask for name, mask in masks.items() if mask.any()}

    def _column(self, name: str) -> Any:
        column = self._source(name)
        return column.rounded if isinstance(column, LongNumbers) else column

    def _source(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = self._read(self.column_position(name))
        return self._columns[name]


def _as_array(X: Any) -> Array:
    if sparse.issparse(X):
        raise TypeError(
            "on_missing='indicator', formula, categorical_features and absorb need a data frame "
            "or a dense array, but X is sparse."
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(object), np.nan)
    # A list that mixes numbers with text would otherwise all become text.
    dtype = None if hasattr(X, "dtype") else object
    return np.asarray(check_array(X, dtype=dtype, ensure_all_finite=False, ensure_min_samples=0))


def _take(column: Any, kept: Indices) -> Any:
    if isinstance(column, Labels):
        return column._replace(codes=column.codes.take(kept))
    if isinstance(column, LongNumbers):
        return LongNumbers(column.rounded.take(kept), column.column[kept])
    return column.take(kept)


def _missing(column: Any) -> Mask:
    if isinstance(column, Labels):
        return np.asarray(column.codes < 0)
    if isinstance(column, np.ndarray):
        return np.asarray(np.isnan(column))
    return np.asarray(column.isna())


def missing_in_frame(frame: Frame, names: Iterable[str], drop: bool) -> dict[str, Mask]:
    """Return where these columns have missing values, which are an error unless `drop`."""
    masks = {f"Column {name!r} of X": mask for name, mask in frame.missing(names).items()}
    if masks and not drop:
        label, mask = next(iter(masks.items()))
        raise not_finite_error(label, np.nan, int(mask.argmax()))
    return masks


def missing_in_table(table: Table, names: list[str]) -> dict[str, Mask]:
    """Return the incomplete rows, under the name of the column that has the most."""
    rows, counts = table.find_nan()
    return {f"Column {names[counts.argmax()]!r} of X": rows} if counts.any() else {}


def complete_rows(missing: dict[str, Mask]) -> Mask | None:
    """Return which rows are complete, or None if all are."""
    masks = [mask for mask in missing.values() if mask.any()]
    return ~reduce(np.logical_or, masks) if masks else None


class NothingCompleteError(ValueError):
    """No row is complete and has positive weight. A stream skips such a batch."""

    def __init__(self, message: str, n_dropped: int = 0) -> None:
        super().__init__(message)
        self.n_dropped = n_dropped

    @classmethod
    def of(cls, missing: dict[str, Mask]) -> NothingCompleteError:
        worst = max(missing, key=lambda label: np.count_nonzero(missing[label]))
        return cls(
            f"Every row has a missing value, so on_missing='drop' leaves none. {worst} has the "
            "most: leave it out, or fill it.",
            len(missing[worst]),
        )
