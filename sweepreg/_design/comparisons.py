"""Comparisons in a formula, such as `dose > 0.2`."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweepreg._design.factors import as_text
from sweepreg._design.frames import Frame
from sweepreg._design.text import holds_numbers
from sweepreg._numerics import Array

COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal,
    ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.In: np.isin, ast.NotIn: lambda a, b: np.isin(a, b, invert=True),
}  # fmt: skip


@dataclass(frozen=True)
class Comparer:
    frame: Frame
    evaluate: Callable[[ast.expr], Array]
    literal: Callable[[ast.expr], Any]
    error: Callable[[str], ValueError]

    def compare(self, operator: ast.cmpop, *sides: ast.expr) -> Any:
        # Beside a number, a column of text is read as numbers, and its stray text is an error.
        literals = [value for side in sides for value in _literals(side)]
        if literals:
            is_text = any(isinstance(value, str) for value in literals)
        else:
            is_text = all(map(self._holds_text, sides))
        if not is_text:
            numbers = (
                self.literal(s) if isinstance(s, ast.List) else self.evaluate(s) for s in sides
            )
            return COMPARISONS[type(operator)](*numbers)
        if not isinstance(operator, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            raise self.error("text can be compared only by ==, != and in")
        return COMPARISONS[type(operator)](*map(self._text, sides))

    def _holds_text(self, node: ast.expr) -> bool:
        frame = self.frame
        is_labels = isinstance(node, ast.Name) and frame.has_labels(node.id)
        return is_labels and not holds_numbers(frame.labels(node.id))  # type: ignore[attr-defined]

    def _text(self, node: ast.expr) -> Array:
        if isinstance(node, ast.Name):
            labels = self.frame.labels(node.id)
            return np.asarray(as_text(labels.values)[labels.codes])
        return np.array(self.literal(node), dtype=object, ndmin=1)


def _literals(node: ast.expr) -> list[object]:
    items = node.elts if isinstance(node, ast.List) else [node]
    return [item.value for item in items if isinstance(item, ast.Constant)]
