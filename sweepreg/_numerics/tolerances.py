"""The tolerances that several folders share. `tests/numerics/test_tolerances.py` pins each."""

RESOLUTION = 1e-14
"""A residual below this share of its equation's terms is the rounding of float64 arithmetic.

It is 45 machine epsilons, which covers the sums in a matrix product. It is also as far as
double-double cross-products can see.
"""

DEFAULT_TOL = 1e-10
"""By default, a column whose residual is below this share of its spread is aliased.

Its coefficient would be 1e10 times its effect, which leaves predictions six digits.
"""

RESOLVED = 1e-12
"""A difference below this share of its terms has under four digits: too few to divide by."""

ERROR_BUDGET = 2e-12
"""The relative error that one float64 pass may leave. It allows a growth of about 10,000."""

NEARLY_ALIASED = 1e-3
"""A summary lists a kept column whose residual is below this share of its spread.

That is a variance inflation of a million, which rounding in a text file gives and nature
seldom does.
"""

AGREEMENT = 1e-9
"""Equations and weights that agree to this share are the same. We hold ten digits."""

SAME_ROWS = 1e-6
"""Rows are the training rows if their sums agree with the fit's to this share.

One changed row in a million shows, while rows that a pipeline has computed anew pass.
"""

TIE = 1e-11
"""Scores within this share of each other tie, so that rounding never picks a feature."""
