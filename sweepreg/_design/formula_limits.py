"""The limits of a formula, which keep its parsing quick and within Python's stack."""

MAX_LENGTH = 200_000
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
MAX_DF = 1_000
MAX_DEGREE = 100


def past_limit(what: str, limit: int) -> ValueError:
    return ValueError(f"The formula has {what} past the limit of {limit:,}.")


def too_deep() -> ValueError:
    return past_limit("a chain of operations in one variable", MAX_DEPTH)
