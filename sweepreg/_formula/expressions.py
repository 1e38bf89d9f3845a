"""One variable of a formula, such as `log(wage)`, parsed and checked.

A formula is code that a loaded model runs. So its syntax tree may hold only columns, literals,
arithmetic, comparisons and listed functions, and names never reach Python's parser.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Collection
from functools import reduce
from typing import Any

import numpy as np

from sweepreg._formula.evaluation import (
    FUNCTIONS,
    OPERATORS,
    Evaluator,
    called,
    columns_in,
    refuse_long_integers,
)
from sweepreg._formula.transforms import TRANSFORMS
from sweepreg._input import NO_LEVELS, Frame, Labels, as_levels, union
from sweepreg._numerics import Array, cached_property

STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
QUOTED_NAME = r"`[^`]*`"
NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])"
NAME = r"[\w.]+"

_TOKEN = re.compile(rf"({STRING}|{NUMBER})|({QUOTED_NAME}|{NAME})|%in%|%%|&&?|\|\|?|!(?!=)|[~^]")
# R's spellings. As `and` and `or`, & and | bind more loosely than comparisons, as they do in R.
# `_RSyntax.visit_BinOp` finishes %% and %in%, which the + tells apart.
_SPELLINGS = {"%in%": "@ +", "%%": "@", "^": "**", "!": "not"}
_SPELLINGS |= {"&": "and", "&&": "and", "|": "or", "||": "or", "np.pi": repr(np.pi)}
_SPELLINGS |= {word: word for word in ("and", "or", "not", "in", "True", "False")}
_SPELLINGS |= {"TRUE": "True", "FALSE": "False"}
# These give way to a column of the same name.
_CONSTANTS = {"pi": repr(np.pi), "T": "True", "F": "False"}
# What to tell someone who calls one of these, which formulas here lack.
_INSTEAD = {"cbind": "For several targets, write a + b ~ x.", "offset": "Write I(y - z) ~ x."}
_INSTEAD |= dict.fromkeys(("ln", "lg"), "Did you mean 'log', 'log2' or 'log10'?")

FACTOR_CALLS = ("C", "factor", "as.factor", "relevel")
BASELINE_CALLS = ("contr.treatment", "Treatment")
_NODES = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.List, ast.keyword, ast.Load)

# The limits on a formula's size, past which it is refused before it costs much time or memory.
MAX_LENGTH = 200_000
"""Characters."""
MAX_BRACKETS = 30
"""Brackets within brackets."""
MAX_DEPTH = 150
"""Operations on the results of others in one variable, such as the additions of a long sum."""
MAX_TERMS = 15_000
"""As many as the solver takes columns."""
MAX_ORDER = 50
"""The variables in one term, and so an exponent on terms."""
MAX_STEPS = 2_000_000
"""Terms formed on the way, with repeats: a product of large sums can have few distinct terms."""


class Expression:
    """A variable: its `text` as it would be typed, its `name` as it is shown, and its `tree`.

    A call that marks the whole variable, as `C` does, is not in the tree. `parse` reads it into an
    attribute, which `key` must include. Only the text is saved, and loading parses it again.
    """

    def __init__(self, text: str, tree: ast.expr, leading: Array | None = None) -> None:
        self.text = text
        self.tree = tree
        self.leading = leading
        """The levels that come first, which may be none. None unless `C` marks it as a factor."""
        self.column = tree.id if isinstance(tree, ast.Name) else None
        """The input column, if the variable is just that."""
        self.name = text if self.column is None else self.column
        self.is_exact = True
        """False if it was saved in format 2, which rounded every number to float64 first."""

    @classmethod
    def of_column(cls, name: str) -> Expression:
        return cls(quoted(name), ast.Name(name))

    @classmethod
    def parse(cls, text: str, columns: Collection[str]) -> Expression:
        try:
            tree = _RSyntax().visit(python_tree(text, columns))
        except RecursionError:
            raise too_deep() from None
        orders = []
        while isinstance(tree, ast.Call) and called(tree) in FACTOR_CALLS and tree.args:
            orders.append(_leading_levels(text, tree))
            tree = tree.args[0]
        leading = reduce(union, orders) if orders else None
        _validate(text, tree)
        expression = cls(text, tree, leading)
        if not expression.columns:
            raise ValueError(f"In the formula, {text} uses no column.")
        return expression

    @cached_property
    def key(self) -> str:
        """Text that is the same for two spellings of one variable, and differs for others."""
        return ast.dump(self.tree) + repr(self.leading)

    @cached_property
    def columns(self) -> list[str]:
        """The input columns that it reads."""
        return columns_in(self.tree) if self.column is None else [self.column]

    @property
    def is_test(self) -> bool:
        """Whether its values are True or False, as a comparison's are."""
        node = self.tree
        while isinstance(node, ast.Call) and called(node) == "I" and node.args:
            node = node.args[0]
        is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        return is_negation or isinstance(node, ast.Compare | ast.BoolOp)

    @property
    def learns(self) -> bool:
        """Whether it depends on the training rows."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return any(called(call) in TRANSFORMS for call in calls)

    def as_ufunc(self) -> np.ufunc | None:
        """Return the NumPy function, if this is one applied to one column."""
        call = self.tree
        if not (isinstance(call, ast.Call) and len(call.args) == 1 and not call.keywords):
            return None
        function = np.log if called(call) == "log" else FUNCTIONS.get(called(call))
        is_plain = isinstance(call.args[0], ast.Name) and isinstance(function, np.ufunc)
        return function if is_plain else None  # type: ignore[return-value]

    def numbers(self, frame: Frame, states: dict[str, list[Any]]) -> Array:
        """Return its values in complete rows. Transform state that `states` lack is added."""
        if self.column is not None:
            return frame.numbers(self.column)
        with np.errstate(all="ignore"):
            return Evaluator(self.text, self.tree, frame, states, self.is_exact).finite(self.tree)

    def labels(self, frame: Frame, states: dict[str, list[Any]]) -> Labels:
        """Return its values as a factor's labels."""
        if self.column is not None:
            labels = frame.labels(self.column)
        elif (values := self.numbers(frame, states)).ndim == 1:
            if self.is_exact:
                refuse_long_integers(self.text, values)
            labels = Labels.of(values != 0 if self.is_test else values)
        else:
            raise ValueError(f"In the formula, {self.text} has several columns, so is no factor.")
        if self.leading is None or not len(self.leading):
            return labels
        return labels.led_by(self.leading)


def quoted(name: str) -> str:
    """Return a column's name as a formula must write it."""
    if re.fullmatch(r"[^\W\d][\w.]*", name) and name not in _SPELLINGS:
        return name
    return f"Q({name!r})" if "`" in name else f"`{name}`"


def python_tree(text: str, columns: Collection[str], tilde: str = "not") -> ast.expr:
    """Parse with stand-ins for the names, which may be keywords or hold any character."""
    spellings = _SPELLINGS | {k: v for k, v in _CONSTANTS.items() if k not in columns}
    spellings["~"] = tilde
    names: dict[str | None, str] = {}

    def stand_in(token: re.Match[str]) -> str:
        if token[1]:
            return token[1]
        if token[0] in spellings:
            return f" {spellings[token[0]]} "
        key = f"v{len(names)}"
        names[key] = token[0].strip("`")
        return f" {key} "

    try:
        source = _TOKEN.sub(stand_in, text).replace("\n", " ").strip()
        tree = ast.parse(source, mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names[node.id]
            elif isinstance(node, ast.keyword):
                node.arg = names[node.arg]
    except (SyntaxError, ValueError, KeyError):
        raise ValueError(f"In the formula, {text} is not a valid expression.") from None
    except (RecursionError, MemoryError):  # the parser's own stack overflows as a MemoryError
        raise too_deep() from None
    return tree


class _RSyntax(ast.NodeTransformer):
    """Gives R's operators, `c` and `Q` their meaning in Python's tree."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(node.id)  # as `of_column` makes it, so that their keys agree

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        """R's %% and %in% bind more tightly than a product, so they take only its last factor."""
        if not isinstance(node.op, ast.MatMult):
            return ast.BinOp(self.visit(node.left), node.op, self.visit(node.right))
        left = node.left
        is_bare = left.col_offset == node.col_offset  # not in brackets
        if is_bare and isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mult | ast.Div):
            last = self._modulo_or_in(self.visit(left.right), self.visit(node.right))
            return ast.BinOp(self.visit(left.left), left.op, last)
        return self._modulo_or_in(self.visit(left), self.visit(node.right))

    @staticmethod
    def _modulo_or_in(left: ast.expr, right: ast.expr) -> ast.expr:
        if isinstance(right, ast.UnaryOp) and isinstance(right.op, ast.UAdd):
            return ast.Compare(left, [ast.In()], [right.operand])
        return ast.BinOp(left, ast.Mod(), right)

    def visit_Tuple(self, node: ast.Tuple) -> ast.expr:
        return ast.List([self.visit(item) for item in node.elts])

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if called(node) == "c":
            return ast.List(node.args)
        if called(node) == "Q" and [type(each) for each in node.args] == [ast.Constant]:
            return ast.Name(str(ast.literal_eval(node.args[0])))
        return node


def _validate(text: str, tree: ast.expr) -> None:
    """Refuse any node that a formula may not hold."""
    known = sorted([*FUNCTIONS, *TRANSFORMS], key=str.lower)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and (name := called(node)) not in known:
            raise ValueError(
                f"In the formula, {text} calls {name or 'something'!r}, which is not allowed there."
                f"{_hint(name, known)} The functions are {', '.join(known)} and, around a "
                "whole variable, C. Compute anything else as a column first."
            )
        value = node.value if isinstance(node, ast.Constant) else None
        if isinstance(value, int) and value > sys.float_info.max:
            raise ValueError(f"In the formula, {text} has a number that is too large.")
        is_literal = isinstance(value, int | float | str)
        if not (is_literal or isinstance(node, (ast.Call, ast.Name, *_NODES, *OPERATORS))):
            raise ValueError(
                f"In the formula, {text} is not allowed: a variable may hold only columns, "
                "numbers, text, arithmetic, comparisons and the listed functions."
            )


def _hint(name: str, known: list[str]) -> str:
    """Suggest a function, but only one of the same letters, since `lag` does not mean `log`."""
    if name in _INSTEAD:
        return f" {_INSTEAD[name]}"
    meant = [other for other in known if sorted(other.lower()) == sorted(name.lower())]
    return f" Did you mean {meant[0]!r}?" if meant else ""


def _leading_levels(text: str, call: ast.Call) -> Array:
    """Read the options of `C`: a baseline or an order, as R, formulaic or patsy writes it."""
    leading: list[Any] = []
    options = [(None, value) for value in call.args[1:]]
    for key, value in options + [(word.arg, word.value) for word in call.keywords]:
        if isinstance(value, ast.Call) and called(value) in BASELINE_CALLS:
            # Its options are those of `C`, but no variable comes before them.
            like_c = ast.Call(value.func, [value, *value.args], value.keywords)
            leading = [*_leading_levels(text, like_c), *leading]
            continue
        try:
            given = ast.literal_eval(value)
        except (ValueError, TypeError):
            key = "other"
        if key == "levels" and isinstance(given, list) and all(map(np.isscalar, given)):
            leading += given
        elif key in (None, "base", "ref", "reference", "baseline") and np.isscalar(given):
            leading.insert(0, given)
        else:
            raise ValueError(
                f"In the formula, {text} is not understood. Write C(x), C(x, base='level') or "
                "C(x, levels=['first', 'second'])."
            )
    if "levels" in [word.arg for word in call.keywords] and len(leading) > 1:
        listed = ast.literal_eval(next(w.value for w in call.keywords if w.arg == "levels"))
        if leading[0] not in listed:
            raise ValueError(f"In the formula, {text} has a baseline that is not among its levels.")
    return as_levels(np.array(list(dict.fromkeys(leading)), dtype=object)) if leading else NO_LEVELS


def past_limit(what: str, limit: int) -> ValueError:
    return ValueError(f"The formula has {what} past the limit of {limit:,}.")


def too_deep() -> ValueError:
    return past_limit("a chain of operations in one variable", MAX_DEPTH)
