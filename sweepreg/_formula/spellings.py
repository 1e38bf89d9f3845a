"""Checks that refuse a variable which R, patsy or Python would read differently from us.

Only fitting runs these checks. A saved model's variables are read without them, so that it
predicts as it did even if its spelling has since been refused.
"""

import ast
import inspect
import re
from collections.abc import Collection
from typing import Any, TypeGuard

from sweepreg._formula.evaluation import called
from sweepreg._formula.expressions import (
    BASELINE_CALLS,
    FACTOR_CALLS,
    MAX_DEPTH,
    QUOTED_NAME,
    STRING,
    Expression,
    past_limit,
    python_tree,
    too_deep,
)
from sweepreg._formula.transforms import BASES, TRANSFORMS
from sweepreg._input import Frame, Levels
from sweepreg._numerics import Array

MAX_DF = 1_000
"""The most columns or knots of one spline."""
MAX_DEGREE = 100
"""The highest degree of a polynomial or a spline."""

# The next positional argument is `intercept` in R, and `include_intercept` in patsy.
_MOST_POSITIONAL = {"bs": 4, "ns": 3}


def parse_checked(text: str, columns: Collection[str]) -> Expression:
    """Parse a variable of a formula that is about to be fitted."""
    tree = python_tree(text, columns, tilde="~")
    _check_depth(tree)
    expression = Expression.parse(text, columns)
    if re.search(r"@|%%\s*\+", re.sub(f"{STRING}|{QUOTED_NAME}", "_", text)):
        raise _refusal(text, "has @, or + after %%. For a remainder, write x % 3")
    for node in ast.walk(tree):
        if problem := _operator_problem(node) or _call_problem(node):
            raise _refusal(text, problem)
    for node in ast.walk(expression.tree):
        if problem := _basis_problem(node, expression.tree):
            raise _refusal(text, problem)
    return expression


def check_on_rows(
    expression: Expression, frame: Frame, states: dict[str, list[Any]], weights: Array | None
) -> None:
    """Refuse the spellings whose meaning depends on the training rows."""
    text = expression.text
    names_levels = expression.leading is not None and ("levels" in text or "Treatment" in text)
    if not (names_levels or "~" in text):
        return
    nodes = list(ast.walk(python_tree(text, frame.names, tilde="~")))
    negated = [node.operand for node in nodes if _is_tilde(node)]
    for name in (node.id for node in negated if isinstance(node, ast.Name)):
        if name in expression.columns and not frame.is_boolean(name):
            raise _refusal(text, f"has ~ before {name!r}, which is not boolean. Write not")
    if not names_levels:
        return
    levels = Levels.of(expression.labels(frame, states), weights)[0]
    if any(isinstance(node, ast.keyword) and node.arg == "levels" for node in nodes):
        _require_all_levels(expression, levels)
    are_text = levels.values.dtype == object and not levels.are_names
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if called(call) == "Treatment" and are_text and not all(map(_is_text, _baselines(call))):
            raise _refusal(text, "has a number for text, which patsy takes as a position. Quote it")


def _require_all_levels(expression: Expression, levels: Levels) -> None:
    """Refuse an unlisted level: R drops its rows, and formulaic gives them the baseline."""
    assert expression.leading is not None
    places = levels.positions(expression.leading)
    if omitted := sorted(set(range(len(levels))) - set(places.tolist())):
        absent = expression.leading[places < 0].tolist()
        also = f"names {absent[0]!r}, which does not occur, and " if absent else ""
        raise _refusal(
            expression.text,
            f"{also}leaves out the level {levels.names[omitted[0]]!r}. List every level, or "
            "choose only the baseline with C(x, base='level'), or drop those rows first",
        )


def _check_depth(tree: ast.expr) -> None:
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 2):  # a name and its context are two more levels
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return
    raise too_deep()


def _operator_problem(node: ast.AST) -> str:
    """Say what is ambiguous in an operation. Like those below, it returns "" if nothing is."""
    if _is_tilde(node) and not _may_be_boolean(node.operand):
        return "has ~ before a number, whose bits Python would invert. Write not"
    if not isinstance(node, ast.BinOp | ast.Compare) or not (left := _unbracketed_left(node)):
        return ""
    if _is_tilde(left):
        return "has a ~ that Python applies before the next operator. Write (not test) * x"
    if _is_operation(node, ast.MatMult):  # %% or %in%
        follows_product = _is_operation(left, ast.MatMult) and _is_operation(
            _unbracketed_left(left), ast.Mult, ast.Div
        )
        if follows_product or _is_operation(left, ast.Mod, ast.FloorDiv):
            return "needs brackets around each %% or %in%, as in 2 * ((x %% 3) %% 2)"
    return ""


def _call_problem(node: ast.AST) -> str:
    if not isinstance(node, ast.Call):
        return ""
    name = called(node)
    keys = [word.arg for word in node.keywords]
    if len(set(keys)) < len(keys):
        return "repeats an argument"
    if name in ("c", "Q") and keys:
        return f"names an argument of {name}, which takes none by name"
    if name in (*FACTOR_CALLS, *BASELINE_CALLS):
        return _baseline_problem(node)
    if name == "round":
        digits = _arguments(node, ["x", "digits"]).get("digits", 0)
        is_whole = isinstance(digits, int | float) and digits % 1 == 0
        return "" if is_whole else "needs a whole number of digits"
    return _transform_problem(node) if name in TRANSFORMS else ""


def _baseline_problem(call: ast.Call) -> str:
    name = called(call)
    if len(baselines := _baselines(call)) > 1:
        return "has more than one baseline"
    if not baselines or name == "Treatment":
        return ""
    is_positional = baselines[0] in call.args
    if is_positional and name in ("factor", "as.factor"):
        return "has a second argument, which R takes as all the levels. Write C(x, base='level')"
    # C(x, base=2) is our own. Around factor(x) it can only have come from R.
    is_ours = name == "C" and not is_positional and not _is_factor_call(call.args[0])
    if is_ours or _is_text(baselines[0]):
        return ""
    return (
        "has a number that R takes as a position or a count, and not as a level. For the level "
        f"itself, write C(x, base={ast.unparse(baselines[0])})"
    )


def _transform_problem(call: ast.Call) -> str:
    name = called(call)
    if len(call.args) > _MOST_POSITIONAL.get(name, len(call.args)):
        return "has a bound where R takes intercept. Write lower_bound= and upper_bound="
    names = [p for p in inspect.signature(TRANSFORMS[name]).parameters if p != "remember"]
    given = _arguments(call, names)
    for key, limit in {"df": MAX_DF, "degree": MAX_DEGREE}.items():
        if isinstance(given.get(key), int | float) and given[key] > limit:
            raise past_limit(f"a {key} in {name}", limit)
    knots = given.get("knots")
    if len(getattr(knots, "elts", getattr(knots, "args", []))) > MAX_DF:
        raise past_limit(f"a number of knots in {name}", MAX_DF)
    return "" if given.get("raw", False) in (False, True) else "needs raw=True or raw=False"


def _basis_problem(node: ast.AST, tree: ast.expr) -> str:
    """Object to a basis and another column in one variable, which NumPy would broadcast."""
    if not (isinstance(node, ast.Call) and called(node) in BASES):
        return ""
    if _count_columns(node) == _count_columns(tree):
        return ""
    return f"combines {called(node)} with another column. Write a product as poly(x, 2):z"


def _count_columns(tree: ast.AST) -> int:
    """Count the mentions of columns: every name, but for the one of each call."""
    return sum(isinstance(node, ast.Name) - isinstance(node, ast.Call) for node in ast.walk(tree))


def _arguments(call: ast.Call, names: list[str]) -> dict[Any, Any]:
    """Return a call's arguments by name, given the names of the positional ones."""
    given = [*zip(names, call.args, strict=False), *((w.arg, w.value) for w in call.keywords)]
    return {key: _value(node) for key, node in given}


def _value(node: ast.expr) -> Any:
    """Return a number or text as itself, and anything else as its node."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
        number = getattr(node.operand, "value", None)
        return ast.literal_eval(node) if type(number) in (int, float) else node
    return node.value if isinstance(node, ast.Constant) else node


def _baselines(call: ast.Call) -> list[ast.expr]:
    """Return the arguments of a call that name a baseline: its literals, but for `levels`."""
    options = call.args[called(call) in FACTOR_CALLS :]
    options += [word.value for word in call.keywords if word.arg != "levels"]
    return [option for option in options if isinstance(option, ast.Constant | ast.UnaryOp)]


def _unbracketed_left(node: Any) -> ast.expr | None:
    """Return an operation's left operand, unless it is in brackets."""
    left: ast.expr = node.left
    return left if left.col_offset == node.col_offset else None


def _is_operation(node: ast.AST | None, *operators: type) -> bool:
    return isinstance(getattr(node, "op", None), operators)


def _is_tilde(node: ast.AST) -> TypeGuard[ast.UnaryOp]:
    return _is_operation(node, ast.Invert)


def _may_be_boolean(node: ast.expr) -> bool:
    is_in = (
        isinstance(node, ast.BinOp)
        and _is_operation(node, ast.MatMult)
        and _is_operation(node.right, ast.UAdd)
    )
    is_test = isinstance(node, ast.Compare | ast.BoolOp) or _is_operation(node, ast.Not, ast.Invert)
    return is_in or is_test or isinstance(node, ast.Name)


def _is_text(node: ast.expr) -> bool:
    return isinstance(_value(node), str)


def _is_factor_call(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and called(node) in FACTOR_CALLS


def _refusal(text: str, problem: str) -> ValueError:
    return ValueError(f"In the formula, {text} {problem}.")
