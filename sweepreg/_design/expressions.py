"""One variable of a formula, such as `log(wage)`, parsed and computed without `eval`.

A formula is code that a loaded model runs. So its syntax tree may hold only columns, literals,
arithmetic, comparisons and the functions listed here, and names never reach Python's parser.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numpy as np

from sweepreg._design.arguments import suggestion
from sweepreg._design.factors import NO_LEVELS, Labels, as_levels, as_text
from sweepreg._design.frames import Frame
from sweepreg._design.text import holds_numbers
from sweepreg._design.transforms import TRANSFORMS
from sweepreg._numerics import Array, Mask, cached_property

STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
QUOTED_NAME = r"`[^`]*`"
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])"
NAME = r"[\w.]+"

_TOKEN = re.compile(rf"({STRING}|{NUMBER})|({QUOTED_NAME}|{NAME})|%in%|%%|&&?|\|\|?|!(?!=)|[~^]")
# R's spellings. As `and` and `or`, & and | bind more loosely than comparisons, as they do in R.
_SPELLINGS = {"%in%": "in", "%%": "%", "^": "**", "!": "not", "~": "not"}
_SPELLINGS |= {"&": "and", "&&": "and", "|": "or", "||": "or", "np.pi": repr(np.pi)}
_SPELLINGS |= {word: word for word in ("and", "or", "not", "in", "True", "False")}
_SPELLINGS |= {"TRUE": "True", "FALSE": "False"}

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide,
    ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Not: np.logical_not, ast.And: np.logical_and, ast.Or: np.logical_or,
    ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal,
    ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.In: np.isin, ast.NotIn: lambda a, b: np.isin(a, b, invert=True),
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "round": lambda x, digits=0: np.round(x, int(digits)),
    "clip": lambda x, low, high: np.clip(x, low, high),
    "ceiling": np.ceil, "asinh": np.arcsinh, "pmin": np.minimum, "pmax": np.maximum,
}  # fmt: skip
_FUNCTIONS["where"] = _FUNCTIONS["ifelse"] = lambda test, yes, no: np.where(test, yes, no)
_FUNCTIONS |= {
    function.__name__: function
    for function in (
        np.log1p, np.log2, np.log10, np.exp, np.expm1, np.sqrt, np.cbrt, np.square, np.sign,
        np.sin, np.cos, np.tan, np.tanh, np.arcsinh, np.floor, np.ceil, np.minimum, np.maximum,
    )
} | {"abs": np.abs}  # fmt: skip
_FACTOR_CALLS = ("C", "factor", "as.factor", "relevel")
_BASELINE_CALLS = ("contr.treatment", "Treatment")
_NODES = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.List, ast.keyword, ast.Load)


class Expression:
    """`text` is as it would be typed, and `name` as it is shown."""

    def __init__(self, text: str, tree: ast.expr, leading: Array | None = None) -> None:
        self.text = text
        self.tree = tree
        self.leading = leading
        """The levels that come first, if it is marked as a factor by `C`."""
        self.column = tree.id if isinstance(tree, ast.Name) else None
        self.name = text if self.column is None else self.column

    @classmethod
    def of_column(cls, name: str) -> Expression:
        return cls(quoted(name), ast.Name(name))

    @classmethod
    def parse(cls, text: str, columns: Collection[str]) -> Expression:
        tree = _Reader(text, columns).tree
        leading = None
        while isinstance(tree, ast.Call) and _called(tree) in _FACTOR_CALLS and tree.args:
            asked = _leading_levels(text, tree)
            leading = asked if leading is None or not len(leading) else leading
            tree = tree.args[0]
        _validate(text, tree)
        expression = cls(text, tree, leading)
        if not expression.columns:
            raise ValueError(f"In the formula, {text} uses no column.")
        return expression

    @cached_property
    def key(self) -> str:
        """The same for two spellings of one variable."""
        return ast.dump(self.tree) + repr(self.leading)

    @cached_property
    def columns(self) -> list[str]:
        if self.column is not None:
            return [self.column]
        calls = {node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        names = (node for node in ast.walk(self.tree) if node not in calls)
        return list(dict.fromkeys(node.id for node in names if isinstance(node, ast.Name)))

    @property
    def learns(self) -> bool:
        """Whether it depends on the training rows."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return any(_called(call) in TRANSFORMS for call in calls)

    def numbers(self, frame: Frame, states: dict[str, list[float]], counted: Mask | None) -> Array:
        """Compute it on complete rows. What `states` lack is learnt from the `counted` ones."""
        if self.column is not None:
            return frame.numbers(self.column)
        with np.errstate(all="ignore"):
            return _Evaluator(self, frame, states, counted).finite(self.tree)

    def labels(self, frame: Frame, states: dict[str, list[float]], counted: Mask | None) -> Labels:
        if self.column is not None:
            labels = frame.labels(self.column)
        elif (values := self.numbers(frame, states, counted)).ndim == 1:
            labels = Labels.of(values)
        else:
            raise ValueError(f"In the formula, {self.text} has several columns, so is no factor.")
        has_order = self.leading is not None and len(self.leading)
        return labels.led_by(self.leading) if has_order else labels  # type: ignore[arg-type]


def quoted(name: str) -> str:
    """Return a column's name as a formula must write it."""
    if re.fullmatch(r"[^\W\d][\w.]*", name) and name not in _SPELLINGS:
        return name
    return f"Q({name!r})" if "`" in name else f"`{name}`"


class _Reader(ast.NodeTransformer):
    """Parses with stand-ins for the names, which may be keywords or hold any character."""

    def __init__(self, text: str, columns: Collection[str]) -> None:
        self._names: dict[str, str] = {}
        self._spellings = _SPELLINGS if "pi" in columns else _SPELLINGS | {"pi": repr(np.pi)}
        try:
            parsed = ast.parse(" ".join(_TOKEN.sub(self._stand_in, text).split("\n")).strip())
            (statement,) = parsed.body
            self.tree: ast.expr = self.visit(statement).value
        except (SyntaxError, ValueError, AttributeError, KeyError):
            raise ValueError(f"In the formula, {text} is not a valid expression.") from None

    def _stand_in(self, token: re.Match[str]) -> str:
        if token[1]:
            return token[1]
        if token[0] in self._spellings:
            return f" {self._spellings[token[0]]} "
        key = f"v{len(self._names)}"
        self._names[key] = token[0].strip("`")
        return f" {key} "

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self._names[node.id])

    def visit_Tuple(self, node: ast.Tuple) -> ast.expr:
        return ast.List([self.visit(item) for item in node.elts])

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        return ast.keyword(self._names[node.arg or ""], self.visit(node.value))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if _called(node) == "c":
            return ast.List(node.args)
        if _called(node) == "Q" and len(node.args) == 1:
            return ast.Name(str(ast.literal_eval(node.args[0])))
        return node


def _called(call: ast.Call) -> str:
    return call.func.id.removeprefix("np.") if isinstance(call.func, ast.Name) else ""


def _validate(text: str, tree: ast.expr) -> None:
    known = sorted([*_FUNCTIONS, *TRANSFORMS], key=str.lower)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and (name := _called(node)) not in known:
            raise ValueError(
                f"In the formula, {text} calls {name or 'something'!r}, which is not allowed there."
                f"{suggestion(name, known)} The functions are {', '.join(known)} and, around a "
                "whole variable, C. Compute anything else as a column first."
            )
        is_literal = isinstance(node, ast.Constant) and isinstance(node.value, int | float | str)
        if not (is_literal or isinstance(node, (ast.Call, ast.Name, *_NODES, *_OPERATORS))):
            raise ValueError(
                f"In the formula, {text} is not allowed: a variable may hold only columns, "
                "numbers, text, arithmetic, comparisons and the listed functions."
            )


def _leading_levels(text: str, call: ast.Call) -> Array:
    """Read the baseline or the order of the levels, as R, formulaic or patsy writes it."""
    leading: list[Any] = []
    options = [(None, value) for value in call.args[1:]]
    for key, value in options + [(word.arg, word.value) for word in call.keywords]:
        if isinstance(value, ast.Call) and _called(value) in _BASELINE_CALLS:
            leading = [
                *_leading_levels(text, ast.Call(value.func, [value, *value.args], value.keywords)),
                *leading,
            ]
            continue
        try:
            given = ast.literal_eval(value)
        except ValueError:
            key = "other"
        if key == "levels" and isinstance(given, list):
            leading += given
        elif key in (None, "base", "ref", "reference", "baseline") and np.isscalar(given):
            leading.insert(0, given)
        else:
            raise ValueError(
                f"In the formula, {text} is not understood. Write C(x), C(x, base='level') or "
                "C(x, levels=['first', 'second'])."
            )
    return as_levels(np.array(list(dict.fromkeys(leading)), dtype=object)) if leading else NO_LEVELS


def _literals(node: ast.expr) -> list[object]:
    items = node.elts if isinstance(node, ast.List) else [node]
    return [item.value for item in items if isinstance(item, ast.Constant)]


class _Evaluator:
    def __init__(
        self, owner: Expression, frame: Frame, states: dict[str, list[float]], counted: Mask | None
    ) -> None:
        self._owner = owner
        self._frame = frame
        self._states = states
        self._counted = counted

    def finite(self, node: ast.expr) -> Array:
        values = self._number(node)
        if not (is_finite := np.isfinite(values)).all():
            row = int(np.argwhere(~is_finite)[0, 0]) if values.ndim else 0
            inputs = [
                f"{name} = {self._frame.numbers(name)[row]:g}"
                for name in self._owner.columns
                if not self._frame.has_labels(name)
            ]
            raise ValueError(
                f"{self._owner.text} is not a finite number at row position "
                f"{self._frame.position(row)}, where {' and '.join(inputs)}. Leave such rows out, "
                "or use another function, such as log1p for zeros."
            )
        return values

    def _number(self, node: ast.expr) -> Array:
        """Integers and booleans become floats, so that no power or sum of them can wrap."""
        value = self._value(node)
        if isinstance(value, str | list):
            raise self._error(f"{value!r} is no number")
        return np.asarray(value, dtype=np.float64)

    def _value(self, node: Any) -> Any:
        if isinstance(node, ast.Name):
            return self._frame.numbers(node.id)
        if isinstance(node, ast.Constant | ast.List):
            return self._literal(node)
        if isinstance(node, ast.UnaryOp):
            return _OPERATORS[type(node.op)](self._number(node.operand))
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](self._number(node.left), self._number(node.right))
        if isinstance(node, ast.BoolOp):
            return reduce(_OPERATORS[type(node.op)], map(self.finite, node.values))
        if isinstance(node, ast.Compare):
            pairs = zip(node.ops, [node.left, *node.comparators], node.comparators, strict=False)
            return reduce(np.logical_and, (self._compare(*pair) for pair in pairs))
        return self._call(node)

    def _compare(self, operator: ast.cmpop, *sides: ast.expr) -> Any:
        # Beside a number, a column of text is read as numbers, and its stray text is an error.
        literals = [value for side in sides for value in _literals(side)]
        if literals:
            is_text = any(isinstance(value, str) for value in literals)
        else:
            is_text = all(map(self._holds_text, sides))
        if not is_text:
            numbers = (
                self._literal(s) if isinstance(s, ast.List) else self.finite(s) for s in sides
            )
            return _OPERATORS[type(operator)](*numbers)
        if not isinstance(operator, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            raise self._error("text can be compared only by ==, != and in")
        return _OPERATORS[type(operator)](*map(self._text, sides))

    def _holds_text(self, node: ast.expr) -> bool:
        frame = self._frame
        is_labels = isinstance(node, ast.Name) and frame.has_labels(node.id)
        return is_labels and not holds_numbers(frame.labels(node.id))  # type: ignore[attr-defined]

    def _text(self, node: ast.expr) -> Array:
        if isinstance(node, ast.Name):
            labels = self._frame.labels(node.id)
            return np.asarray(as_text(labels.values)[labels.codes])
        return np.array(self._literal(node), dtype=object, ndmin=1)

    def _literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise self._error("options and lists must be plain numbers or text") from None

    def _call(self, call: ast.Call) -> Any:
        name = _called(call)
        function = TRANSFORMS.get(name) or _FUNCTIONS[name]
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
        except ValueError as error:
            raise self._error(str(error).rstrip(".")) from None

    def _remembering(self, call: ast.Call, x: Array) -> Callable[..., list[float]]:
        calls = [node for node in ast.walk(self._owner.tree) if isinstance(node, ast.Call)]
        key = f"{self._owner.text}, call {calls.index(call) + 1}"

        def remember(learn: Callable[[Array], Any]) -> list[float]:
            if key not in self._states:
                sample = x if self._counted is None else x[self._counted]
                self._states[key] = [float(value) for value in learn(sample)]
            return self._states[key]

        return remember

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"In the formula, {self._owner.text} cannot be computed: {problem}.")
