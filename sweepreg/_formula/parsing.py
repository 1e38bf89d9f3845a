"""Model formulas (Wilkinson and Rogers, 1973), parsed and expanded into terms as in R."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TypeAlias

from sweepreg._formula.expressions import (
    MAX_BRACKETS,
    MAX_LENGTH,
    MAX_ORDER,
    MAX_STEPS,
    MAX_TERMS,
    NAME,
    NUMBER,
    QUOTED_NAME,
    STRING,
    Expression,
    past_limit,
    quoted,
)
from sweepreg._formula.spellings import parse_checked
from sweepreg._input import suggestion

_TOKEN = re.compile(rf"{STRING}|{QUOTED_NAME}|{NUMBER}|{NAME}|%in%|\*\*|\S")
_BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

Absorbed = tuple[tuple[Expression, ...], ...]
"""Each absorbed factor's variables: several make a combination."""

Token: TypeAlias = str | Expression
TermSet: TypeAlias = dict[frozenset[int], None]
"""An ordered set of terms, each a set of variables' positions."""

# The operators that multiply terms, from the lowest precedence to the highest.
_PRODUCTS = (("*", "/"), ("%in%",), (":",))
_END = ""


class Formula(NamedTuple):
    """A parsed formula. A saved model keeps its expressions' text and its terms."""

    responses: tuple[Expression, ...]
    variables: tuple[Expression, ...]
    terms: tuple[tuple[int, ...], ...]
    """The positions of each term's variables. Terms of lower order come first."""
    intercept: bool = True
    absorbed: Absorbed = ()

    @classmethod
    def of_columns(cls, names: Sequence[str], absorbed: Absorbed = ()) -> Formula:
        """Return the formula in which every column is a term, unless it is absorbed."""
        taken = columns_of(chain(*absorbed))
        variables = tuple(Expression.of_column(name) for name in names if name not in taken)
        return cls((), variables, tuple((j,) for j in range(len(variables))), True, absorbed)

    @property
    def expressions(self) -> Iterator[Expression]:
        """The responses, the variables, and those of the absorbed factors."""
        return chain(self.responses, self.variables, *self.absorbed)

    @property
    def has_interaction(self) -> bool:
        return any(len(term) > 1 for term in self.terms)

    @property
    def factors(self) -> dict[str, tuple[Expression, ...]]:
        """The absorbed factors, by name."""
        return {":".join(each.name for each in factor): factor for factor in self.absorbed}


def columns_of(expressions: Iterable[Expression]) -> list[str]:
    """Return the input columns that some expressions read, each once."""
    return list(dict.fromkeys(name for each in expressions for name in each.columns))


def write_formula(responses: list[str], terms: list[str], intercept: bool) -> str:
    right = (" + ".join(terms) or "1") + ("" if intercept else " - 1")
    return f"{' + '.join(responses)} ~ {right}" if responses else right


@lru_cache(maxsize=64)
def parse_formula(text: str, columns: tuple[str, ...], absorbed: Absorbed = ()) -> Formula:
    """Parse a formula on these columns. `absorbed` factors come before any after its bar."""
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
        raise _syntax_error(text)
    if after_bar:
        if "." in after_bar[0]:
            raise _syntax_error(text, ", as a dot follows the bar")
        # fixest writes a combination as firm^year.
        factors, terms, _ = _expand(text, [":" if t == "^" else t for t in after_bar[0]], [])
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
    variables, terms, intercept = _expand(text, right, [c for c in columns if c not in taken])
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
    """Split the text into lexical tokens, and check its quotes and its depth of brackets."""
    matches = []
    depth = 0
    for match in _TOKEN.finditer(text):
        if match[0] in ("'", '"', "`"):
            raise _syntax_error(text, f", as a {match[0]} is never closed")
        depth += _BRACKETS.get(match[0], 0)
        if depth > MAX_BRACKETS:
            raise past_limit("a depth of brackets", MAX_BRACKETS)
        matches.append(match)
    return matches


def _closing(text: str, matches: list[re.Match[str]], opening: int) -> int:
    """Return the position of the bracket that closes the one at `opening`."""
    depth = 0
    for i in range(opening, len(matches)):
        depth += _BRACKETS.get(matches[i][0], 0)
        if not depth:
            return i
    raise _syntax_error(text, ", as a bracket is never closed")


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
        return _with_known_columns(Expression.of_column(piece.strip("`")), columns)
    if piece[0] == "{":
        return _with_known_columns(parse_checked(f"I({piece[1:-1]})", columns), columns)
    is_call = re.match(rf"{NAME}\s*\(", piece)
    return _with_known_columns(parse_checked(piece, columns), columns) if is_call else piece


def _is_name(piece: str) -> bool:
    return piece != "." and bool(re.fullmatch(NAME, piece)) and not re.fullmatch(NUMBER, piece)


def _with_known_columns(variable: Expression, columns: Collection[str]) -> Expression:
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


def _expand(
    text: str, tokens: Sequence[Token], dot: Sequence[str]
) -> tuple[tuple[Expression, ...], tuple[tuple[int, ...], ...], bool]:
    """Return the variables in use, the terms and the intercept. `dot` is the columns of `.`."""
    parser = _Parser(text, tokens, dot)
    terms = sorted(parser.sum(_END), key=len)
    # As in R, an interaction lists its variables in the order of their first mention.
    used = {old: new for new, old in enumerate(sorted(set(chain(*terms))))}
    variables = tuple(parser.variables[j] for j in used)
    return variables, tuple(tuple(used[j] for j in sorted(t)) for t in terms), parser.intercept


def _syntax_error(text: str, reason: str = "") -> ValueError:
    return ValueError(
        f"The formula {text!r} cannot be read{reason}. Join terms with +, -, *, : and /, write "
        "arithmetic and comparisons inside I(), and put a name with spaces between backticks."
    )


class _Parser:
    """A recursive-descent parser, in which each rule returns its terms."""

    def __init__(self, text: str, tokens: Sequence[Token], dot: Sequence[str]) -> None:
        self.variables: list[Expression] = []
        self.intercept = True
        self._text = text
        self._tokens = [*tokens, _END]
        self._at = 0
        self._dot = dot
        self._positions: dict[str, int] = {}
        self._steps = 0
        self._max_terms = max(MAX_TERMS, len(dot))

    def sum(self, closing: str) -> TermSet:
        """Read terms that are joined by + and -, up to the token `closing`."""
        terms: TermSet = {}
        sign = self._accept("+", "-") or "+"
        while sign:
            second_sign = self._accept("+", "-")
            if closing == _END and self._is_intercept_next():
                is_added = (sign == "-") == (second_sign == "-")
                self.intercept = is_added == (self._take() == "1")
            elif second_sign == "-":  # R would ignore what follows
                raise _syntax_error(self._text, f" at '{sign} -'")
            elif sign == "+":
                terms = self._add(terms, self._product())
            else:
                for term in self._product():
                    terms.pop(term, None)
            sign = self._accept("+", "-")
        if (token := self._take()) != closing:
            raise self._unexpected(token)
        return terms

    def _product(self, level: int = 0) -> TermSet:
        if level == len(_PRODUCTS):
            return self._power()
        terms, alone = self._operand(lambda: self._product(level + 1))
        seen = [alone]
        while operator := self._accept(*_PRODUCTS[level]):
            right, alone = self._operand(lambda: self._product(level + 1))
            if alone and alone in seen:
                raise _self_interaction_error(f"{alone}{operator}{alone}", alone, "2")
            seen.append(alone)
            terms = self._combine(terms, operator, right)
        return terms

    def _combine(self, left: TermSet, operator: str, right: TermSet) -> TermSet:
        if operator == ":":
            return self._interact(left, right)
        if operator == "%in%":
            return self._interact(left, _joined(right))
        if not left:  # R would drop the right side too, and patsy would keep it
            raise _syntax_error(self._text, f", as no term is left before {operator}")
        if operator == "/":
            return self._add(left, self._interact(_joined(left), right))
        interactions = self._interact(left, right)
        return self._add(self._add(left, right), interactions)

    def _power(self) -> TermSet:
        base, alone = self._operand(self._atom)
        if not (operator := self._accept("**", "^")):
            return base
        exponent = self._take()
        is_whole = isinstance(exponent, str) and exponent.isdecimal()
        if alone:
            shown = str(exponent) if is_whole else "p"
            raise _self_interaction_error(f"{alone}{operator}{shown}", alone, shown)
        if not is_whole or not (order := float(str(exponent))):
            raise _syntax_error(self._text, f", as {operator} needs a whole number from 1 after it")
        if order > MAX_ORDER:
            raise past_limit("an exponent", MAX_ORDER)
        terms = base
        for _ in range(int(order) - 1):
            previous, terms = terms, self._interact(base, terms)
            if list(terms) == list(previous):
                break
        return terms

    def _atom(self) -> TermSet:
        token = self._take()
        if isinstance(token, Expression):
            return {self._term(token): None}
        if token == "(":
            return self.sum(")")
        if token == ".":
            self._count_steps(len(self._dot))
            return dict.fromkeys(self._term(Expression.of_column(name)) for name in self._dot)
        if not token[-1:].isdecimal():
            raise self._unexpected(token)
        if {self._tokens[self._at - 2], self._tokens[self._at]} & set(chain(*_PRODUCTS)):
            raise _syntax_error(self._text, ", as it multiplies a term by a number")
        raise _syntax_error(
            self._text, f", as {token} stands among terms in brackets, or is neither 0 nor 1"
        )

    def _operand(self, rule: Callable[[], TermSet]) -> tuple[TermSet, str]:
        """Return a rule's terms and, if they were written as just one variable, its text."""
        start = self._at
        terms = rule()
        if len(terms) != 1 or "." in self._tokens[start : self._at]:
            return terms, ""
        first, *others = next(iter(terms))
        return terms, "" if others else self.variables[first].text

    def _term(self, variable: Expression) -> frozenset[int]:
        if variable.key not in self._positions:
            self._positions[variable.key] = len(self.variables)
            self.variables.append(variable)
        return frozenset([self._positions[variable.key]])

    def _add(self, terms: TermSet, more: TermSet) -> TermSet:
        """Add to `terms` in place, so that a long sum takes linear time."""
        self._count_steps(len(more))
        terms.update(more)
        if len(terms) > self._max_terms:
            raise past_limit("a number of terms", self._max_terms)
        return terms

    def _interact(self, left: TermSet, right: TermSet) -> TermSet:
        terms: TermSet = {}
        for term in left:
            self._add(terms, dict.fromkeys(map(term.union, right)))
            self._count_steps(len(right))
        if max(map(len, terms), default=0) > MAX_ORDER:
            raise past_limit("a number of variables in one term", MAX_ORDER)
        return terms

    def _count_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise past_limit("a number of steps to expand it", MAX_STEPS)

    def _is_intercept_next(self) -> bool:
        tokens, at = self._tokens, self._at
        return tokens[at] in ("0", "1") and tokens[at + 1] in ("+", "-", _END)

    def _take(self) -> Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _accept(self, *operators: str) -> str:
        """Take the next token if it is one of these, and otherwise return nothing."""
        return str(self._take()) if self._tokens[self._at] in operators else ""

    def _unexpected(self, token: Token) -> ValueError:
        shown = token.text if isinstance(token, Expression) else token
        return _syntax_error(self._text, f" at {shown!r}" if shown else ", as it ends too soon")


def _joined(terms: TermSet) -> TermSet:
    """Return the one term that has all the variables of these."""
    return {frozenset(chain(*terms)): None}


def _self_interaction_error(written: str, variable: str, power: str) -> ValueError:
    return ValueError(
        f"In a formula, {written} would mean just {variable}. "
        f"For a power, write I({variable}**{power})."
    )
