"""Model formulas (Wilkinson and Rogers, 1973), as in R: their sides, bar and variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from sweepreg._design.arguments import suggestion
from sweepreg._design.expressions import NAME, NUMBER, QUOTED_NAME, STRING, Expression, quoted
from sweepreg._design.formula_limits import MAX_BRACKETS, MAX_LENGTH, past_limit
from sweepreg._design.spellings import parse_checked
from sweepreg._design.term_algebra import Token, expand, syntax_error

_TOKEN = re.compile(rf"{STRING}|{QUOTED_NAME}|{NUMBER}|{NAME}|%in%|\*\*|\S")
_BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

Absorbed = tuple[tuple[Expression, ...], ...]
"""Each absorbed factor's variables: several make a combination."""


class Formula(NamedTuple):
    responses: tuple[Expression, ...]
    variables: tuple[Expression, ...]
    terms: tuple[tuple[int, ...], ...]
    """Each term's variables. Main effects come first."""
    intercept: bool = True
    absorbed: Absorbed = ()

    @classmethod
    def of_columns(cls, names: Sequence[str], absorbed: Absorbed = ()) -> Formula:
        """Return the formula in which every column is a term, unless it is absorbed."""
        taken = columns_of(chain(*absorbed))
        variables = tuple(Expression.of_column(name) for name in names if name not in taken)
        return cls((), variables, tuple((j,) for j in range(len(variables))), True, absorbed)

    @property
    def factors(self) -> dict[str, tuple[Expression, ...]]:
        """The absorbed factors, by name."""
        return {":".join(each.name for each in factor): factor for factor in self.absorbed}


def columns_of(expressions: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name for each in expressions for name in each.columns))


@lru_cache(maxsize=64)
def parse_formula(text: str, columns: tuple[str, ...], absorbed: Absorbed = ()) -> Formula:
    """`absorbed` factors come before any that the formula has after a bar."""
    if len(text) > MAX_LENGTH:
        raise past_limit("a number of characters", MAX_LENGTH)
    pieces = list(_pieces(text))
    _refuse_unquoted_names(text, pieces, columns)
    names = dict.fromkeys(columns)
    written = [text[piece] for piece in pieces]
    tokens = {each: _token(each, names) for each in dict.fromkeys(written)}
    *left, right = _split([tokens[each] for each in written], "~")
    right, *after_bar = _split(right, "|")
    if len(left) > 1 or len(after_bar) > 1:
        raise syntax_error(text)
    if after_bar:
        if "." in after_bar[0]:
            raise syntax_error(text, ", as a dot follows the bar")
        # fixest writes a combination as firm^year.
        factors, terms, _ = expand(text, [":" if t == "^" else t for t in after_bar[0]], [])
        absorbed += tuple(tuple(factors[j] for j in term) for term in terms)
    responses = []
    for part in _split(left[0], "+") if left and left[0] else []:
        if len(part) != 1 or isinstance(part[0], str) or part[0].leading is not None:
            raise ValueError(
                f"The left side of the formula {text!r} must be a column or a function of "
                "columns. Write arithmetic inside I(), as in I(price / size)."
            )
        responses.append(part[0])
    taken = set(columns_of(chain(responses, *absorbed)))
    variables, terms, intercept = expand(text, right, [c for c in columns if c not in taken])
    if repeated := {each.key for each in responses} & {each.key for each in variables}:
        name = next(each.text for each in responses if each.key in repeated)
        raise ValueError(f"{name} is on both sides of the formula {text!r}.")
    return Formula(tuple(responses), variables, terms, intercept, absorbed)


def _pieces(text: str) -> Iterator[slice]:
    """Yield the place of each operator, number, name and whole call."""
    matches = _matches(text)
    i = 0
    while i < len(matches):
        first = matches[i]
        following = [match[0] for match in matches[i + 1 : i + 2]]
        if first[0] == "{" or (following == ["("] and _is_name(first[0])):
            i = _closing(text, matches, i + (first[0] != "{"))
        yield slice(first.start(), matches[i].end())
        i += 1


def _matches(text: str) -> list[re.Match[str]]:
    matches = []
    depth = 0
    for match in _TOKEN.finditer(text):
        if match[0] in ("'", '"', "`"):
            raise syntax_error(text, f", as a {match[0]} is never closed")
        depth += _BRACKETS.get(match[0], 0)
        if depth > MAX_BRACKETS:
            raise past_limit("a depth of brackets", MAX_BRACKETS)
        matches.append(match)
    return matches


def _closing(text: str, matches: list[re.Match[str]], opening: int) -> int:
    depth = 0
    for i in range(opening, len(matches)):
        depth += _BRACKETS.get(matches[i][0], 0)
        if not depth:
            return i
    raise syntax_error(text, ", as a bracket is never closed")


def _refuse_unquoted_names(text: str, pieces: list[slice], columns: Sequence[str]) -> None:
    """Refuse `post-pre` if a column has that name, since it would be read as two variables."""
    signs = {text[piece] for piece in pieces} & {"+", "-", "*", "/", "**", "^", "|"}
    ends = {piece.start: piece.stop for piece in pieces}
    stops = set(ends.values())
    for name in columns:
        if not (any(sign in name for sign in signs) and name in text):
            continue
        for match in re.finditer(re.escape(name), text):
            if ends.get(match.start(), len(text)) < match.end() and match.end() in stops:
                raise ValueError(
                    f"In the formula, {name} would be read as terms, but X has a column of that "
                    f"name. For the column, write {quoted(name)}. For the terms, space them "
                    "differently."
                )


def _token(piece: str, columns: Collection[str]) -> Token:
    """Return a name or a call as a variable, and anything else as it is."""
    if _is_name(piece) or re.fullmatch(QUOTED_NAME, piece):
        return _known(Expression.of_column(piece.strip("`")), columns)
    if piece[0] == "{":
        return _known(parse_checked(f"I({piece[1:-1]})", columns), columns)
    is_call = re.match(rf"{NAME}\s*\(", piece)
    return _known(parse_checked(piece, columns), columns) if is_call else piece


def _is_name(piece: str) -> bool:
    return piece != "." and bool(re.fullmatch(NAME, piece)) and not re.fullmatch(NUMBER, piece)


def _known(variable: Expression, columns: Collection[str]) -> Expression:
    for name in variable.columns:
        if name not in columns:
            hint = suggestion(name, columns) or f" Its columns begin {list(columns)[:8]}."
            raise ValueError(
                f"The formula has {name!r}, which is not a column of X.{hint} A name with spaces "
                "or signs goes between backticks."
            )
    return variable


def _split(tokens: list[Token], separator: str) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts
