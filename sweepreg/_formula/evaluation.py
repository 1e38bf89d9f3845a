"""The value of a variable's syntax tree on a frame: arithmetic, functions and comparisons."""

import ast
import copy
import inspect
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from sweepreg._formula.transforms import TRANSFORMS
from sweepreg._input import BOOLEANS, MAX_EXACT_INTEGER, Frame, Labels, Level, as_number, as_text
from sweepreg._numerics import Array, Mask

COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.In: np.isin, ast.NotIn: lambda a, b: np.isin(a, b, invert=True),
}  # fmt: skip


def _choose(test: Array, yes: Any, no: Any) -> Array:
    """Do as `np.where`, but give NaN where the test is NaN, as R does."""
    return np.where(np.isnan(test), np.nan, np.where(test, yes, no))


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide,
    ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Not: partial(_choose, yes=0, no=1),
    ast.And: np.logical_and, ast.Or: np.logical_or,
    **COMPARISONS,
}  # fmt: skip
# Functions of each row by itself. Those that learn from the training rows are `TRANSFORMS`.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "round": lambda x, digits=0: np.round(x, int(digits)),
    "clip": lambda x, low, high: np.clip(x, low, high),
    "ceiling": np.ceil, "asinh": np.arcsinh, "pmin": np.minimum, "pmax": np.maximum,
}  # fmt: skip
FUNCTIONS["where"] = FUNCTIONS["ifelse"] = _choose
FUNCTIONS |= {
    function.__name__: function
    for function in (
        np.log1p, np.log2, np.log10, np.exp, np.expm1, np.sqrt, np.cbrt, np.square, np.power,
        np.sin, np.cos, np.tan, np.tanh, np.arcsinh,
        np.sign, np.floor, np.ceil, np.minimum, np.maximum,
    )
} | {"abs": np.abs}  # fmt: skip


def called(call: ast.Call) -> str:
    """Return the name of a call's function, without `np.`."""
    return call.func.id.removeprefix("np.") if isinstance(call.func, ast.Name) else ""


def columns_in(tree: ast.expr) -> list[str]:
    """Return the names in a tree that are not those of functions, each once."""
    if isinstance(tree, ast.Name | ast.Constant):  # the usual sides of a comparison need no walk
        return [tree.id] if isinstance(tree, ast.Name) else []
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = (node for node in ast.walk(tree) if node not in functions)
    return list(dict.fromkeys(node.id for node in names if isinstance(node, ast.Name)))


def refuse_long_integers(text: str, values: Array) -> None:
    """Refuse values that float64 may have rounded, where a remainder or a level needs them."""
    if np.abs(values).max(initial=0) >= MAX_EXACT_INTEGER:
        raise ValueError(
            f"In the formula, {text} needs every digit of numbers above 2**53, and arithmetic "
            "there is in float64. Compute it as a column first."
        )


class Evaluator:
    """Computes one variable on one frame. `states` and `is_exact` are as in `Expression`."""

    def __init__(
        self,
        text: str,
        tree: ast.expr,
        frame: Frame,
        states: dict[str, list[Any]],
        is_exact: bool,
    ) -> None:
        self._source = text
        self._tree = tree
        self._frame = frame
        self._states = states
        self._is_exact = is_exact
        self._dtype: type = np.float64

    def finite(self, node: ast.expr) -> Array:
        """Return a node's values, or name the first row in which they are not finite."""
        values = self._number(node)
        if not (is_finite := np.isfinite(values)).all():
            row = int(np.argwhere(~is_finite)[0, 0]) if values.ndim else 0
            inputs = [
                f"{name} = {self._frame.numbers(name)[row]:g}"
                for name in columns_in(self._tree)
                if not self._frame.has_labels(name)
            ]
            where = f", where {' and '.join(inputs)}" if inputs else ""
            is_log = isinstance(node, ast.Call) and called(node) in ("log", "log2", "log10")
            is_log_of_zero = is_log and np.isneginf(values[~is_finite]).all()
            advice = ", or use another function, such as log1p" if is_log_of_zero else ""
            raise ValueError(
                f"{self._source} is not a finite number at row position "
                f"{self._frame.position(row)}{where}. Leave such rows out{advice}."
            )
        return values

    def _number(self, node: ast.expr) -> Array:
        """Return a node's values as floats, since a power or a sum of integers could wrap."""
        value = self._value(node)
        if isinstance(value, str | list):
            raise self._error(f"{value!r} is no number")
        return np.asarray(value, dtype=self._dtype)

    def _value(self, node: Any) -> Any:
        if isinstance(node, ast.Name):
            return self._frame.numbers(node.id)
        if isinstance(node, ast.Constant | ast.List):
            return self._literal(node)
        if isinstance(node, ast.UnaryOp):
            return OPERATORS[type(node.op)](self._number(node.operand))
        if isinstance(node, ast.BinOp):
            left = self._number(node.left)
            if self._is_exact and isinstance(node.op, ast.Mod):
                refuse_long_integers(self._source, left)
            return OPERATORS[type(node.op)](left, self._number(node.right))
        if isinstance(node, ast.BoolOp):
            return reduce(OPERATORS[type(node.op)], map(self.finite, node.values))
        if isinstance(node, ast.Compare):
            pairs = zip(node.ops, [node.left, *node.comparators], node.comparators, strict=False)
            comparer = _Comparer(
                self._frame,
                self._in_dtype,
                self._training_order,
                self._literal,
                self._error,
                self._is_exact,
            )
            return reduce(np.logical_and, (comparer.compare(*pair) for pair in pairs))
        return self._call(node)

    def _in_dtype(self, node: ast.expr, dtype: type = np.float64) -> Array:
        evaluator = copy.copy(self)
        evaluator._dtype = dtype
        return evaluator.finite(node)

    def _training_order(self, column: str, order: list[str] | None) -> list[str] | None:
        """Return the order that a column's categories had in training, and record it then."""
        key = f"order of {column}"
        return self._states.get(key) if order is None else self._states.setdefault(key, order)

    def _literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise self._error(f"{ast.unparse(node)} must be a literal, such as 3 or 'a'") from None

    def _call(self, call: ast.Call) -> Any:
        name = called(call)
        function = TRANSFORMS.get(name) or FUNCTIONS[name]
        read = self._literal if name in TRANSFORMS else self._number
        options = {word.arg or "": read(word.value) for word in call.keywords}
        if name in TRANSFORMS and call.args:
            if (x := self.finite(call.args[0])).ndim != 1:
                raise self._error(f"{name} takes one column")
            arguments = [x, self._remembering(call, x), *map(read, call.args[1:])]
        else:
            arguments = [read(argument) for argument in call.args]
        if isinstance(function, np.ufunc) and (options or len(arguments) != function.nin):
            raise self._error(f"{name} takes {function.nin} argument(s)")
        try:
            return function(*arguments, **options)
        except TypeError:
            takes = [p for p in inspect.signature(function).parameters if p != "remember"]
            raise self._error(f"the arguments of {name} are {', '.join(takes)}") from None
        except (ValueError, OverflowError) as error:
            raise self._error(str(error).rstrip(".")) from None

    def _remembering(self, call: ast.Call, x: Array) -> Callable[..., list[float]]:
        """Return the `remember` of one call of a transform, which keeps its state in `states`."""
        calls = [node for node in ast.walk(self._tree) if isinstance(node, ast.Call)]
        key = f"{self._source}, call {calls.index(call) + 1}"

        def remember(learn: Callable[[Array], Any]) -> list[float]:
            if key not in self._states:
                self._states[key] = [float(value) for value in learn(x)]
            return self._states[key]

        return remember

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"In the formula, {self._source} cannot be computed: {problem}.")


# For swapping the two sides of a comparison.
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_EQUALITIES = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)
_MEMBERSHIPS = (ast.In, ast.NotIn)
_DATE = re.compile(r"\d{4}-\d\d-\d\d( \S+)?")


@dataclass(frozen=True)
class _Comparer:
    """Makes each comparison in the column's own dtype and order, as its library would."""

    frame: Frame
    evaluate: Callable[..., Array]
    """Takes a node and, if it is not float64, the dtype of its arithmetic."""
    training_order: Callable[[str, list[str] | None], list[str] | None]
    literal: Callable[[ast.expr], Any]
    error: Callable[[str], ValueError]
    is_exact: bool

    def compare(self, comparison: ast.cmpop, left: ast.expr, right: ast.expr) -> Any:
        kind: type = type(comparison)
        if not columns_in(left) and kind not in _MEMBERSHIPS:
            kind, left, right = _MIRRORED.get(kind, kind), right, left
        if isinstance(left, ast.List) or (isinstance(right, ast.List) and kind not in _MEMBERSHIPS):
            raise self.error("a list can stand only after in, as in x in [1, 2]")
        if isinstance(right, ast.List) or not columns_in(right):
            items = right.elts if isinstance(right, ast.List) else [right]
            return self._with_constants(kind, left, [self._constant(item) for item in items])
        if kind in _MEMBERSHIPS:
            raise self.error("in needs a list of literals, as in x in [1, 2]")
        return self._with_column(kind, left, right)

    def _with_constants(self, kind: type, node: ast.expr, constants: list[Any]) -> Any:
        """Compare a node with one constant or, for `in`, with several."""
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
        if (order := self.training_order(columns_in(node)[0], declared)) is None:
            raise self.error("text can be compared only by ==, != and in, unless it is ordered")
        return order

    def _ranks(self, order: list[str], names: list[str]) -> Array:
        ranks = pd.Index(order).get_indexer(pd.Index(names))
        if (ranks < 0).any():
            unknown = names[ranks.argmin()]
            raise self.error(f"{unknown!r} is not one of the ordered categories {order}")
        return ranks

    def _with_column(self, kind: type, left: ast.expr, right: ast.expr) -> Any:
        """Compare two nodes that both read columns."""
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
        """Return a node's values in a dtype that holds them, and an index of each row's."""
        frame = self.frame
        if not self.is_exact:
            return self.evaluate(node), ...
        if not isinstance(node, ast.Name):
            dtypes = [frame.numpy_dtype(name) for name in columns_in(node)]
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
        if (isinstance(unsigned, ast.Constant) and not is_negation) or columns_in(node):
            return self.literal(node)
        return float(self.evaluate(node))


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
    """Tell whether two levels are the same. A number equals text that spells it."""
    if isinstance(first, str) and isinstance(second, str):
        return first == second
    return as_number(first) == as_number(second)


def _equal_rows(first: Labels, second: Labels) -> Mask:
    """Compare two columns of labels, once for each pair of values that occurs."""
    width = len(second.values)
    rows, pairs = pd.factorize(first.codes.astype(np.intp) * width + second.codes)
    sides = first.values[pairs // width].tolist(), second.values[pairs % width].tolist()
    return np.array(list(map(_equal, *sides)), dtype=bool)[rows]
