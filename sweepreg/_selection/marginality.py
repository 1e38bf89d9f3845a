"""The principle of marginality (Nelder, 1977): no interaction without the terms it contains.

Those are its *margins*, and a set of terms that has all its margins is *hierarchical*.
"""

import numpy as np

from sweepreg._numerics import Mask, mask_of


class Hierarchy:
    """`contains[i, j]` says that term j is a margin of term i. It must be transitive."""

    def __init__(self, contains: Mask | None) -> None:
        # Pairs, since most searches have none, and may have thousands of terms.
        self._interactions, self._margins = np.nonzero([[]] if contains is None else contains)
        self.has_margins = len(self._margins) > 0

    def margins_of(self, terms: Mask) -> Mask:
        """Tell which terms are contained in any of these."""
        return mask_of(self._margins[terms[self._interactions]], len(terms))

    def containing(self, terms: Mask) -> Mask:
        """Tell which terms contain any of these."""
        return mask_of(self._interactions[terms[self._margins]], len(terms))

    def with_margins(self, terms: Mask) -> Mask:
        return terms | self.margins_of(terms)
