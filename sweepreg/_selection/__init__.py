"""Searches for a subset of terms. Every candidate is scored by sweeps, with no refit.

A *problem* is one set of rows to fit: all the data, or the training rows of a fold. A term's
*margins* are the terms that it contains, as a:b contains a and b. A set of terms is *hierarchical*
if it has all their margins, and only such sets are searched.
"""

from sweepreg._selection import criteria
from sweepreg._selection.criteria import Criterion
from sweepreg._selection.folds import SCORINGS, Folds, Split
from sweepreg._selection.greedy import Step
from sweepreg._selection.rivals import Rules, find_rivals
from sweepreg._selection.searches import (
    METHODS,
    Outcome,
    Search,
    at_sizes,
    choose_size,
    saturated_error,
)
