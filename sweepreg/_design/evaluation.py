"""The value of a variable's syntax tree on a frame, and the functions that it may call."""

import ast
import copy
import inspect
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from sweepreg._design.comparisons import COMPARISONS, Comparer
from sweepreg._design.frames import Frame
from sweepreg._design.level_values import MAX_EXACT_INTEGER
from sweepreg._design.transforms import TRANSFORMS
from sweepreg._numerics import Array


def _choose(test: Array, yes: Any, no: Any) -> Array:
    """As in R, a test that is NaN is neither true nor false."""
    return np.where(np.isnan(test), np.nan, np.where(test, yes, no))


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide,
    ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Not: partial(_choose, yes=0, no=1),
    ast.And: np.logical_and, ast.Or: np.logical_or,
    **COMPARISONS,
}  # fmt: skip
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
    return call.func.id.removeprefix("np.") if isinstance(call.func, ast.Name) else ""


def columns_in(tree: ast.expr) -> list[str]:
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = (node for node in ast.walk(tree) if node not in functions)
    return list(dict.fromkeys(node.id for node in names if isinstance(node, ast.Name)))


def refuse_long_integers(text: str, values: Array) -> None:
    """A remainder or a level needs the last digit, which arithmetic in float64 may have lost."""
    if np.abs(values).max(initial=0) >= MAX_EXACT_INTEGER:
        raise ValueError(
            f"In the formula, {text} needs every digit of numbers above 2**53, and arithmetic "
            "there is in float64. Compute it as a column first."
        )


class Evaluator:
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
        """Integers and booleans become floats, so that no power or sum of them can wrap."""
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
            comparer = Comparer(
                self._frame,
                self._in_dtype,
                self._first_order,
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

    def _first_order(self, column: str, order: list[str] | None) -> list[str] | None:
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
        calls = [node for node in ast.walk(self._tree) if isinstance(node, ast.Call)]
        key = f"{self._source}, call {calls.index(call) + 1}"

        def remember(learn: Callable[[Array], Any]) -> list[float]:
            if key not in self._states:
                self._states[key] = [float(value) for value in learn(x)]
            return self._states[key]

        return remember

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"In the formula, {self._source} cannot be computed: {problem}.")
