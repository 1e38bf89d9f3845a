"""Comparisons in a formula, such as `dose > 0.2`, made in the column's own dtype and order."""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sweepreg._design.factors import Labels
from sweepreg._design.frames import Frame
from sweepreg._design.level_values import BOOLEANS, Level, as_number, as_text
from sweepreg._numerics import Array, Mask

COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.In: np.isin, ast.NotIn: lambda a, b: np.isin(a, b, invert=True),
}  # fmt: skip

_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_EQUALITIES = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)
_MEMBERSHIPS = (ast.In, ast.NotIn)
_DATE = re.compile(r"\d{4}-\d\d-\d\d( \S+)?")


@dataclass(frozen=True)
class Comparer:
    frame: Frame
    evaluate: Callable[..., Array]
    """Takes a node and, if it is not float64, the dtype of its arithmetic."""
    remember: Callable[[str, list[str] | None], list[str] | None]
    """Returns what it was first given for a column, which is in training."""
    literal: Callable[[ast.expr], Any]
    error: Callable[[str], ValueError]
    is_exact: bool

    def compare(self, comparison: ast.cmpop, left: ast.expr, right: ast.expr) -> Any:
        kind: type = type(comparison)
        if not self._columns(left) and kind not in _MEMBERSHIPS:
            kind, left, right = _MIRRORED.get(kind, kind), right, left
        if isinstance(left, ast.List) or (isinstance(right, ast.List) and kind not in _MEMBERSHIPS):
            raise self.error("a list can stand only after in, as in x in [1, 2]")
        if isinstance(right, ast.List) or not self._columns(right):
            items = right.elts if isinstance(right, ast.List) else [right]
            return self._with_constants(kind, left, [self._constant(item) for item in items])
        if kind in _MEMBERSHIPS:
            raise self.error("in needs a list of literals, as in x in [1, 2]")
        return self._with_column(kind, left, right)

    def _with_constants(self, kind: type, node: ast.expr, constants: list[Any]) -> Any:
        if any(isinstance(constant, str) for constant in constants):
            labels = self._labels(node)
            return self._with_text(kind, node, labels, constants)[labels.codes]
        values, rows = self._numbers(kind, node)
        if values.dtype.kind == "f":  # so that float32's 0.2 is not above 0.2
            constants = list(np.array(constants, dtype=values.dtype))
        if kind not in _MEMBERSHIPS:
            return COMPARISONS[kind](values, constants[0])[rows]
        if values.dtype.kind in "iu":  # one float in the list would round all the integers
            limits = np.iinfo(values.dtype)
            constants = [int(c) for c in constants if limits.min <= c <= limits.max and c % 1 == 0]
        dtype = None if values.dtype == bool else values.dtype
        return COMPARISONS[kind](values, np.array(constants, dtype=dtype))[rows]

    def _with_text(self, kind: type, node: ast.expr, labels: Labels, constants: list[Any]) -> Mask:
        """Compare each distinct value with constants of which some are text."""
        values = labels.values.tolist()
        if labels.are_names and all(_DATE.fullmatch(str(value)) for value in values):
            return self._dates_with_text(kind, values, constants)
        if kind not in _EQUALITIES:
            order = self._order(node)
            ranks = self._ranks(order, as_text(labels.values).tolist())
            return np.asarray(COMPARISONS[kind](ranks, self._ranks(order, constants[:1])))
        if labels.are_names and BOOLEANS.keys() >= set(values):
            if any(as_number(constant) is None for constant in constants):
                raise self.error("a boolean is never equal to this text. Write True or False")
            values = [BOOLEANS[value] for value in values]
        is_found = np.array([any(_equal(v, c) for c in constants) for v in values], dtype=bool)
        return is_found if kind in (ast.Eq, ast.In) else ~is_found

    def _dates_with_text(self, kind: type, names: list[str], constants: list[Any]) -> Mask:
        try:
            dates = [pd.Timestamp(name) for name in names]
            given = [_as_date(str(constant)) for constant in constants]
        except ValueError:
            raise self.error("a date can be compared only with text such as '2021-01-25'") from None
        if len({date.tz is None for date in dates + given}) > 1:
            raise self.error("either both dates need a time zone, as in '+01:00', or neither")
        if kind in _MEMBERSHIPS:
            return np.array([(date in given) == (kind is ast.In) for date in dates], dtype=bool)
        return np.array([COMPARISONS[kind](date, given[0]) for date in dates], dtype=bool)

    def _order(self, node: ast.expr) -> list[str]:
        """Return a column's categories in training, from the lowest. New rows may have others."""
        labels = self._labels(node)
        declared = as_text(labels.values).tolist() if labels.is_ordered else None
        if (order := self.remember(self._columns(node)[0], declared)) is None:
            raise self.error("text can be compared only by ==, != and in, unless it is ordered")
        return order

    def _ranks(self, order: list[str], names: list[str]) -> Array:
        ranks = pd.Index(order).get_indexer(pd.Index(names))
        if (ranks < 0).any():
            unknown = names[ranks.argmin()]
            raise self.error(f"{unknown!r} is not one of the ordered categories {order}")
        return ranks

    def _with_column(self, kind: type, left: ast.expr, right: ast.expr) -> Any:
        if self._has_labels(left) and self._has_labels(right):
            first, second = self._labels(left), self._labels(right)
            if kind in _EQUALITIES:
                return _equal_rows(first, second) == (kind is ast.Eq)
            if _spelt_numbers(first) is None or _spelt_numbers(second) is None:
                if (order := self._order(left)) != self._order(right):
                    raise self.error("the two columns have other categories, or another order")
                ranks = (
                    self._ranks(order, as_text(side.values).tolist())[side.codes]
                    for side in (first, second)
                )
                return COMPARISONS[kind](*ranks)
        sides = (self._numbers(kind, side) for side in (left, right))
        return COMPARISONS[kind](*(values[rows] for values, rows in sides))

    def _numbers(self, kind: type, node: ast.expr) -> tuple[Array, Any]:
        """Return numbers in a dtype that holds them exactly, and the index that makes them rows."""
        frame = self.frame
        if not self.is_exact:
            return self.evaluate(node), ...
        if not isinstance(node, ast.Name):
            dtypes = [frame.numpy_dtype(name) for name in self._columns(node)]
            is_single = bool(dtypes) and all(dtype == np.float32 for dtype in dtypes)
            return self.evaluate(node, np.float32 if is_single else np.float64), ...
        if frame.numpy_dtype(node.id) is not None:
            if not frame.is_finite(node.id):
                self.evaluate(node)  # raises, and names the row
            return frame.numbers(node.id), ...
        labels = frame.labels(node.id)
        numbers = _spelt_numbers(labels)
        if numbers is None:  # stray text is an error, unless no row has it
            self.evaluate(node)
            numbers = np.array([as_number(v) or 0 for v in labels.values.tolist()], dtype=object)
        elif labels.is_ordered and kind not in _EQUALITIES and (numbers[1:] < numbers[:-1]).any():
            # New rows may come as plain numbers, which would get another answer.
            raise self.error(
                f"the categories of {node.id!r} are not in the order of their numbers. List those "
                "that you mean, as in x in [2, 0]"
            )
        return numbers, labels.codes

    def _has_labels(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and self.frame.has_labels(node.id)

    def _labels(self, node: ast.expr) -> Labels:
        if not isinstance(node, ast.Name):
            raise self.error("text can be compared only with a column")
        return self.frame.labels(node.id)

    def _constant(self, node: ast.expr) -> Any:
        """Return a Python scalar. A literal is not evaluated, which would round a long integer."""
        unsigned = node.operand if isinstance(node, ast.UnaryOp) else node
        is_negation = isinstance(getattr(node, "op", None), ast.Not)
        if (isinstance(unsigned, ast.Constant) and not is_negation) or self._columns(node):
            return self.literal(node)
        return float(self.evaluate(node))

    @staticmethod
    def _columns(node: ast.expr) -> list[str]:
        if isinstance(node, ast.Name | ast.Constant):
            return [node.id] if isinstance(node, ast.Name) else []
        nodes = list(ast.walk(node))
        functions = {each.func for each in nodes if isinstance(each, ast.Call)}
        return [each.id for each in nodes if isinstance(each, ast.Name) and each not in functions]


def _as_date(text: str) -> pd.Timestamp:
    if not text[:4].isdigit():  # pandas would read "today", and guess which of 1/2 is the day
        raise ValueError(text)
    return pd.Timestamp(text)


def _spelt_numbers(labels: Labels) -> Array | None:
    """Return the number that each value is or spells, or None if one is no number."""
    if labels.values.dtype != object:
        return labels.values
    numbers = [as_number(value) for value in labels.values]
    return None if None in numbers else np.array(numbers, dtype=object)


def _equal(first: Level, second: Level) -> bool:
    if isinstance(first, str) and isinstance(second, str):
        return first == second
    return as_number(first) == as_number(second)


def _equal_rows(first: Labels, second: Labels) -> Mask:
    """Compare two columns of labels, once for each pair of values that occurs."""
    width = len(second.values)
    rows, pairs = pd.factorize(first.codes.astype(np.intp) * width + second.codes)
    sides = first.values[pairs // width].tolist(), second.values[pairs % width].tolist()
    return np.array(list(map(_equal, *sides)), dtype=bool)[rows]
