"""Expands a formula's operators into terms, in the order of R's `terms`."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeAlias

from sweepreg._design.expressions import Expression
from sweepreg._design.formula_limits import MAX_ORDER, MAX_STEPS, MAX_TERMS, past_limit

Token: TypeAlias = str | Expression
Terms: TypeAlias = dict[frozenset[int], None]
"""An ordered set of terms, each a set of variables' positions."""

# From the loosest to the tightest.
_PRODUCTS = (("*", "/"), ("%in%",), (":",))
_END = ""


def expand(
    text: str, tokens: Sequence[Token], dot: Sequence[str]
) -> tuple[tuple[Expression, ...], tuple[tuple[int, ...], ...], bool]:
    """Return the variables in use, the terms and the intercept. `dot` is the columns of `.`."""
    parser = _Parser(text, tokens, dot)
    terms = sorted(parser.sum(_END), key=len)
    # As in R, an interaction lists its variables in the order of their first mention.
    used = {old: new for new, old in enumerate(sorted(set(chain(*terms))))}
    variables = tuple(parser.variables[j] for j in used)
    return variables, tuple(tuple(used[j] for j in sorted(t)) for t in terms), parser.intercept


def syntax_error(text: str, reason: str = "") -> ValueError:
    return ValueError(
        f"The formula {text!r} cannot be read{reason}. Join terms with +, -, *, : and /, write "
        "arithmetic and comparisons inside I(), and put a name with spaces between backticks."
    )


class _Parser:
    """A recursive descent, in which each rule returns its terms."""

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

    def sum(self, closing: str) -> Terms:
        terms: Terms = {}
        sign = self._accept("+", "-") or "+"
        while sign:
            second_sign = self._accept("+", "-")
            if closing == _END and self._is_intercept_next():
                is_added = (sign == "-") == (second_sign == "-")
                self.intercept = is_added == (self._take() == "1")
            elif second_sign == "-":  # R would ignore what follows
                raise syntax_error(self._text, f" at '{sign} -'")
            elif sign == "+":
                terms = self._add(terms, self._product())
            else:
                for term in self._product():
                    terms.pop(term, None)
            sign = self._accept("+", "-")
        if (token := self._take()) != closing:
            raise self._unexpected(token)
        return terms

    def _product(self, level: int = 0) -> Terms:
        if level == len(_PRODUCTS):
            return self._power()
        terms, alone = self._operand(lambda: self._product(level + 1))
        seen = [alone]
        while operator := self._accept(*_PRODUCTS[level]):
            right, alone = self._operand(lambda: self._product(level + 1))
            if alone and alone in seen:
                raise _only_itself(f"{alone}{operator}{alone}", alone, "2")
            seen.append(alone)
            terms = self._combine(terms, operator, right)
        return terms

    def _combine(self, left: Terms, operator: str, right: Terms) -> Terms:
        if operator == ":":
            return self._interact(left, right)
        if operator == "%in%":
            return self._interact(left, _joined(right))
        if not left:  # R would drop the right side too, and patsy would keep it
            raise syntax_error(self._text, f", as no term is left before {operator}")
        if operator == "/":
            return self._add(left, self._interact(_joined(left), right))
        interactions = self._interact(left, right)
        return self._add(self._add(left, right), interactions)

    def _power(self) -> Terms:
        base, alone = self._operand(self._atom)
        if not (operator := self._accept("**", "^")):
            return base
        exponent = self._take()
        is_whole = isinstance(exponent, str) and exponent.isdecimal()
        if alone:
            shown = str(exponent) if is_whole else "p"
            raise _only_itself(f"{alone}{operator}{shown}", alone, shown)
        if not is_whole or not (order := float(str(exponent))):
            raise syntax_error(self._text, f", as {operator} needs a whole number from 1 after it")
        if order > MAX_ORDER:
            raise past_limit("an exponent", MAX_ORDER)
        terms = base
        for _ in range(int(order) - 1):
            previous, terms = terms, self._interact(base, terms)
            if list(terms) == list(previous):
                break
        return terms

    def _atom(self) -> Terms:
        token = self._take()
        if isinstance(token, Expression):
            return {self._term(token): None}
        if token == "(":
            return self.sum(")")
        if token == ".":
            self._spend(len(self._dot))
            return dict.fromkeys(self._term(Expression.of_column(name)) for name in self._dot)
        if not token[-1:].isdecimal():
            raise self._unexpected(token)
        if {self._tokens[self._at - 2], self._tokens[self._at]} & set(chain(*_PRODUCTS)):
            raise syntax_error(self._text, ", as it multiplies a term by a number")
        raise syntax_error(
            self._text, f", as {token} stands among terms in brackets, or is neither 0 nor 1"
        )

    def _operand(self, rule: Callable[[], Terms]) -> tuple[Terms, str]:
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

    def _add(self, terms: Terms, more: Terms) -> Terms:
        """Add to `terms` in place, so that a long sum takes linear time."""
        self._spend(len(more))
        terms.update(more)
        if len(terms) > self._max_terms:
            raise past_limit("a number of terms", self._max_terms)
        return terms

    def _interact(self, left: Terms, right: Terms) -> Terms:
        terms: Terms = {}
        for term in left:
            self._add(terms, dict.fromkeys(map(term.union, right)))
            self._spend(len(right))
        if max(map(len, terms), default=0) > MAX_ORDER:
            raise past_limit("a number of variables in one term", MAX_ORDER)
        return terms

    def _spend(self, steps: int) -> None:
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
        return syntax_error(self._text, f" at {shown!r}" if shown else ", as it ends too soon")


def _joined(terms: Terms) -> Terms:
    """Return the one term that has all the variables of these."""
    return {frozenset(chain(*terms)): None}


def _only_itself(written: str, variable: str, power: str) -> ValueError:
    return ValueError(
        f"In a formula, {written} would mean just {variable}. "
        f"For a power, write I({variable}**{power})."
    )
