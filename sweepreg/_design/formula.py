"""Model formulas (Wilkinson and Rogers, 1973), as in R.

Each variable is replaced by a stand-in, and formulaic then works out the terms. So it never
sees a column's name, and evaluates nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from sweepreg._design.arguments import suggestion
from sweepreg._design.expressions import NAME, NUMBER, QUOTED_NAME, STRING, Expression

_TOKEN = re.compile(rf"{STRING}|{QUOTED_NAME}|{NUMBER}|{NAME}|%in%|\*\*|\S")
_OPERATORS = ("+", "-", "*", "/", ":", "**", "^", "%in%", "(", ")", "~", "|", ".")

_Tokens = list["str | Expression"]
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
    *left, right = _split(list(_tokens(text, columns)), "~")
    right, *after_bar = _split(right, "|")
    if len(left) > 1 or len(after_bar) > 1:
        raise _syntax_error(text)
    if after_bar:
        # fixest writes a combination as firm^year.
        factors, terms, _ = _terms(text, [":" if t == "^" else t for t in after_bar[0]], [])
        absorbed += tuple(tuple(factors[j] for j in term) for term in terms)
    responses = []
    for part in _split(left[0], "+") if left and left[0] else []:
        if len(part) != 1 or isinstance(part[0], str) or part[0].leading is not None:
            raise ValueError(
                f"The left side of the formula {text!r} must be a column or a function of "
                "columns. Write arithmetic inside I(), as in I(price / size)."
            )
        responses.append(part[0])
    taken = columns_of(chain(responses, *absorbed))
    variables, terms, intercept = _terms(text, right, [c for c in columns if c not in taken])
    if repeated := {each.key for each in responses} & {each.key for each in variables}:
        name = next(each.text for each in responses if each.key in repeated)
        raise ValueError(f"{name} is on both sides of the formula {text!r}.")
    return Formula(tuple(responses), variables, terms, intercept, absorbed)


def _tokens(text: str, columns: tuple[str, ...]) -> Iterator[str | Expression]:
    """Yield operators and numbers as they are, and each name or whole call as a variable."""
    matches = list(_TOKEN.finditer(text))
    i = 0
    while i < len(matches):
        first = matches[i]
        following = [match[0] for match in matches[i + 1 : i + 2]]
        if first[0] in _OPERATORS or re.fullmatch(NUMBER, first[0]):
            yield first[0]
        elif first[0] == "{" or (following == ["("] and re.fullmatch(NAME, first[0])):
            i = _closing(text, matches, i + (first[0] != "{"))
            inside = text[first.start() : matches[i].end()]
            yield _variable(f"I({inside[1:-1]})" if first[0] == "{" else inside, columns)
        elif re.fullmatch(f"{QUOTED_NAME}|{NAME}", first[0]):
            yield _known(Expression.of_column(first[0].strip("`")), columns)
        else:
            raise _syntax_error(text, f" at {first[0]!r}")
        i += 1


def _closing(text: str, matches: list[re.Match[str]], opening: int) -> int:
    depth = 0
    for i in range(opening, len(matches)):
        depth += (matches[i][0] in ("(", "{")) - (matches[i][0] in (")", "}"))
        if not depth:
            return i
    raise _syntax_error(text, ", as a bracket is never closed")


def _variable(text: str, columns: tuple[str, ...]) -> Expression:
    return _known(Expression.parse(text, columns), columns)


def _known(variable: Expression, columns: tuple[str, ...]) -> Expression:
    for name in variable.columns:
        if name not in columns:
            hint = suggestion(name, columns) or f" Its columns begin {list(columns[:8])}."
            raise ValueError(
                f"The formula has {name!r}, which is not a column of X.{hint} A name with spaces "
                "or signs goes between backticks."
            )
    return variable


def _split(tokens: _Tokens, separator: str) -> list[_Tokens]:
    parts: list[_Tokens] = [[]]
    for token in tokens:
        if token == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _terms(
    text: str, tokens: _Tokens, others: list[str]
) -> tuple[tuple[Expression, ...], tuple[tuple[int, ...], ...], bool]:
    """Return the variables in use, the terms and the intercept. A dot stands for `others`."""
    import formulaic

    found: dict[str, tuple[int, Expression]] = {}

    def stand_in(token: str | Expression) -> str:
        if token == ".":
            return f"({'+'.join(stand_in(Expression.of_column(name)) for name in others) or 1})"
        if isinstance(token, str):
            return ":" if token == "%in%" else token  # formulaic would add a main effect
        return f"v{found.setdefault(token.key, (len(found), token))[0]}"

    _refuse_bare_powers(tokens)
    _refuse_where_r_differs(text, tokens)
    try:
        parsed: Any = formulaic.Formula.from_spec(" ".join(map(stand_in, tokens)) or "+")
    except formulaic.errors.FormulaicError:
        raise _syntax_error(text) from None
    names = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in parsed]
    if not all(name.startswith("v") for term in names for name in term):
        raise _syntax_error(text, ", as it multiplies a term by a number")
    # As in R, an interaction lists its variables in the order of their first mention.
    terms = dict.fromkeys(tuple(sorted(int(name[1:]) for name in term)) for term in names if term)
    used = {old: new for new, old in enumerate(sorted({j for term in terms for j in term}))}
    variables = tuple(variable for j, variable in found.values() if j in used)
    return variables, tuple(tuple(used[j] for j in term) for term in terms), [] in names


def _refuse_bare_powers(tokens: _Tokens) -> None:
    """A variable crossed with itself is only that variable, which is never what was meant."""
    for i, token in enumerate(tokens[:-1]):
        if token in ("**", "^") and i:
            in_brackets = i > 2 and tokens[i - 3] == "(" and tokens[i - 1] == ")"
            if isinstance(base := tokens[i - 1 - in_brackets], Expression):
                raise ValueError(
                    f"In a formula, {base.text}{token}{tokens[i + 1]} would mean just {base.text}. "
                    f"For a power, write I({base.text}**{tokens[i + 1]})."
                )


def _refuse_where_r_differs(text: str, tokens: _Tokens) -> None:
    depth = 0
    for before, token in zip(["+", *tokens], tokens, strict=False):
        depth += (token == "(") - (token == ")")
        if before == "%in%" and token == "(":
            raise _syntax_error(text, ", as %in% needs a single variable after it")
        is_number = isinstance(token, str) and re.fullmatch(NUMBER, token)
        if is_number and depth and before not in ("**", "^"):
            raise _syntax_error(text, f", as {token} stands among terms in brackets")


def _syntax_error(text: str, reason: str = "") -> ValueError:
    return ValueError(
        f"The formula {text!r} cannot be read{reason}. Join terms with +, -, *, : and /, write "
        "arithmetic and comparisons inside I(), and put a name with spaces between backticks."
    )
