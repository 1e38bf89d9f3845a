"""A linear hypothesis as the user gives it: as text, as weights by name, or as a matrix."""

import re
from collections.abc import Container, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sweepreg._input import ColumnFinder, suggestion
from sweepreg._numerics import Array

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_MAX_BRACKETS = 30  # far short of Python's limit on recursion
_MAX_SCALE = 1e120  # the square of a larger weight could overflow
_CONSTANT = -1  # the constant's position in a `_Sum`

_Sum: TypeAlias = dict[int, float]
"""The multiple of each coefficient, by position, and of the constant."""


def read_restrictions(L: Any, value: Any, names: list[str]) -> tuple[Array, Array]:
    """Return the weights, restrictions by coefficients, and the right-hand sides."""
    if isinstance(L, pd.DataFrame):
        L = L.to_dict("records")
    rows: list[Any] = [L] if isinstance(L, str | Mapping | pd.Series) else list(L)
    values = np.asarray(value, dtype=np.float64).ravel()
    if rows and all(isinstance(row, str) for row in rows):
        weights, constants = _parse(", ".join(rows), names)
    elif rows and all(isinstance(row, Mapping | pd.Series) for row in rows):
        weights = np.zeros((len(rows), len(names)))
        constants = np.zeros(len(rows))
        find = ColumnFinder(names, len(names), "L")
        for out, row in zip(weights, rows, strict=True):
            out[find(row.keys())] = [row[name] for name in row.keys()]  # noqa: SIM118
    else:
        weights = np.atleast_2d(np.asarray(L, dtype=np.float64))
        constants = np.zeros(len(weights))
    if weights.ndim != 2 or weights.shape[1] != len(names):
        raise ValueError(
            f"L must have a column for each of the {len(names)} coefficients, any "
            f"intercept first, but has shape {weights.shape}."
        )
    is_finite = all(np.isfinite(part).all() for part in (weights, constants, values))
    if len(values) not in (1, len(weights)) or not is_finite:
        raise ValueError(f"L and value must be finite, with 1 or {len(weights)} values.")
    values = constants + values
    _require_moderate(weights, values)
    return weights, values


def read_terms(text: str, terms: Container[Hashable]) -> list[str]:
    """Split text at the commas that follow a term's name, which may itself have commas."""
    if text in terms:
        return [text]
    names = []
    pieces = []
    for piece in text.split(","):
        pieces.append(piece)
        if (name := ",".join(pieces).strip()) in terms:
            names.append(name)
            pieces.clear()
    return [text] if pieces else names


def _require_moderate(weights: Array, values: Array) -> None:
    """Refuse restrictions whose squares would overflow or underflow in the test."""
    sizes = np.abs(weights).max(axis=1, initial=0)
    is_moderate = (sizes >= 1 / _MAX_SCALE) & (sizes <= _MAX_SCALE)
    is_moderate &= np.abs(values) / _MAX_SCALE <= sizes
    if not is_moderate[sizes > 0].all():
        raise ValueError(
            f"L and value are past the limit: a row's largest weight must be within a factor of "
            f"{_MAX_SCALE:g} of 1, and its value at most that many times larger."
        )


def _parse(text: str, names: list[str]) -> tuple[Array, Array]:
    """Return the weights and the right-hand sides of the equations in some text."""
    equations = _Parser(text, names).equations()
    rows = np.zeros((len(equations), len(names) + 1))
    for row, equation in zip(rows, equations, strict=True):
        row[list(equation)] = list(equation.values())
    return rows[:, :_CONSTANT], -rows[:, _CONSTANT]


def _tokens(text: str, names: list[str]) -> list[str | _Sum]:
    """Split text into signs and operands. A name such as `city[New York]:size` is one operand."""
    places = {name: j for j, name in enumerate(names)}
    present = sorted((name for name in names if name and name in text), key=len, reverse=True)
    known = "|".join(map(re.escape, present)) or "(?!)"
    pattern = rf"`([^`]*)`|({known})(?![\w.\[:])|({_NUMBER})(?!\w)|(==|[=+*/,()-])|[^\s=+*/,()-]+"
    tokens: list[str | _Sum] = []
    for match in re.finditer(pattern, text):
        if match[3]:
            tokens.append({_CONSTANT: float(match[3])})
        elif match[4]:
            tokens.append(match[4][0])
        elif (name := match[1] or match[0]) in places:
            tokens.append({places[name]: 1.0})
        else:
            raise ValueError(
                f"The hypothesis has {name!r}, which is neither a coefficient nor a term."
                + suggestion(name, names)
            )
    return tokens


class _Parser:
    """A recursive-descent parser of linear equations. `depth` counts the open brackets."""

    def __init__(self, text: str, names: list[str]) -> None:
        self._text = text
        self._unread: list[str | _Sum] = ["", *reversed(_tokens(text, names))]

    def equations(self) -> list[_Sum]:
        """Return the sums that the text says are 0. `a = b = c` says that each equals the next."""
        equations: list[_Sum] = []
        while not equations or self._accept(","):
            is_bracketed = self._opens_equation() and self._accept("(")
            sides = [self._sum(0)]
            while self._accept("="):
                sides.append(self._sum(0))
            if is_bracketed and not self._accept(")"):
                raise self._error()
            pairs = zip(sides, sides[1:] or [{}], strict=False)
            equations += [_add(dict(left), -1.0, right) for left, right in pairs]
        if self._unread != [""]:
            raise self._error()
        return equations

    def _opens_equation(self) -> bool:
        """Tell whether the next = stands within brackets, as in statsmodels' `(a = 0), (b = 0)`."""
        depth = 0
        for token in reversed(self._unread):
            if token in ("=", ","):
                break
            depth += (token == "(") - (token == ")")
        return depth > 0

    def _sum(self, depth: int) -> _Sum:
        total = self._product(depth)
        while self._unread[-1] in ("+", "-"):  # the sign is read with the operand
            _add(total, 1.0, self._product(depth))
        return total

    def _product(self, depth: int) -> _Sum:
        product = self._operand(depth)
        while operator := self._accept("*", "/"):
            right = self._operand(depth)
            if operator == "*" and product.keys() == {_CONSTANT}:
                product, right = right, product
            if right.keys() != {_CONSTANT} or (operator == "/" and not right[_CONSTANT]):
                raise self._error()
            number = right[_CONSTANT]
            product = {j: w * number if operator == "*" else w / number for j, w in product.items()}
        return product

    def _operand(self, depth: int) -> _Sum:
        sign = 1.0
        while token := self._accept("+", "-"):
            sign = -sign if token == "-" else sign
        if isinstance(operand := self._unread.pop(), dict):
            return _add({}, sign, operand)
        if operand != "(":
            raise self._error()
        if depth == _MAX_BRACKETS:
            raise ValueError(f"The hypothesis has brackets past the limit of {depth} deep.")
        inside = self._sum(depth + 1)
        if not self._accept(")"):
            raise self._error()
        return _add({}, sign, inside)

    def _accept(self, *signs: str) -> str:
        """Consume and return the next token if it is one of these signs. Otherwise return ''."""
        return str(self._unread.pop()) if self._unread[-1] in signs else ""

    def _error(self) -> ValueError:
        return ValueError(
            f"The hypothesis {self._text!r} cannot be read. Write linear equations with commas "
            "between them, such as 'a = 2*b, c = 0'."
        )


def _add(total: _Sum, multiple: float, other: _Sum) -> _Sum:
    """Add a multiple of `other` to `total`, in place."""
    for j, weight in other.items():
        total[j] = total.get(j, 0.0) + multiple * weight
    return total
