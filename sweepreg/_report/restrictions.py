"""A linear hypothesis as the user gives it: as text, as weights by name, or as a matrix."""

import re
from collections.abc import Container, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sweepreg._design import ColumnFinder, suggestion
from sweepreg._numerics import Array

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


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
    if len(values) not in (1, len(weights)) or not np.isfinite([*values, weights.sum()]).all():
        raise ValueError(f"L and value must be finite, with 1 or {len(weights)} values.")
    return weights, constants + values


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


def _parse(text: str, names: list[str]) -> tuple[Array, Array]:
    """formulaic gets stand-ins, since a name such as `city[New York]:size` is no token to it."""
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    places = {name: j for j, name in enumerate(names)}
    known = "|".join(
        map(re.escape, sorted(filter(text.__contains__, names), key=len, reverse=True))
    )
    token = re.compile(
        rf"`([^`]*)`|({known or '$^'})(?![\w.\[:])|({_NUMBER})(?!\w)|([^\s=+*/,()-]+)"
    )
    used: dict[str, int] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[3]:
            return np.format_float_positional(float(match[3]), trim="0")
        if (name := match[1] or match[2] or match[0]) not in places:
            raise ValueError(
                f"The hypothesis has {name!r}, which is neither a coefficient nor a term."
                + suggestion(name, names)
            )
        used[f"v{places[name]}"] = places[name]
        return f" v{places[name]} "

    plain = token.sub(stand_in, text).replace("==", "=")
    # a = b = c says that each equals the next.
    chains = [part.split("=") for part in plain.split(",")]
    pairs = [pair for sides in chains for pair in zip(sides, sides[1:] or ["0"], strict=False)]
    try:
        equations = [f"({left}) - ({right})" for left, right in pairs]
        parsed = LinearConstraints.from_spec(equations, variable_names=list(used))
    except (FormulaicError, RuntimeError, ValueError, ZeroDivisionError):
        raise ValueError(
            f"The hypothesis {text!r} cannot be read. Write linear equations with commas between "
            "them, such as 'a = 2*b, c = 0'."
        ) from None
    weights = np.zeros((len(pairs), len(names)))
    weights[:, list(used.values())] = parsed.constraint_matrix
    return weights, np.asarray(parsed.constraint_values, dtype=np.float64)
