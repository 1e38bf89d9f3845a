"""Searches for a subset of terms. Every candidate is scored by sweeps, with no refit."""

from sweepreg._selection import criteria
from sweepreg._selection.criteria import Criterion
from sweepreg._selection.folds import SCORINGS, Folds
from sweepreg._selection.rivals import Rules, find_rivals
from sweepreg._selection.searches import METHODS, Outcome, Search, saturated_error
