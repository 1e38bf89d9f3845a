"""The principle of marginality (Nelder, 1977): no interaction without the terms it contains.

Those are its *margins*, and a set of terms that has all its margins is *hierarchical*.
"""

import numpy as np

from sweepreg._numerics import Indices, Mask


class Hierarchy:
    """`contains[i, j]` says that term j is a margin of term i. It must be transitive."""

    def __init__(self, contains: Mask | None) -> None:
        # Pairs, since most searches have none, and may have thousands of terms.
        self._interactions, self._margins = np.nonzero([[]] if contains is None else contains)
        self.has_margins = len(self._margins) > 0

    def margins_of(self, terms: Mask) -> Mask:
        """Tell which terms are contained in any of these."""
        return self._follow(terms, self._interactions, self._margins)

    def containing(self, terms: Mask) -> Mask:
        """Tell which terms contain any of these."""
        return self._follow(terms, self._margins, self._interactions)

    def with_margins(self, terms: Mask) -> Mask:
        return terms | self.margins_of(terms)

    def _follow(self, terms: Mask, sources: Indices, targets: Indices) -> Mask:
        reached = np.zeros(len(terms), dtype=bool)
        if self.has_margins:
            reached[targets[terms[sources]]] = True
        return reached
