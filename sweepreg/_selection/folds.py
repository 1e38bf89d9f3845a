"""Cross-validation folds as tableaux, on which candidates are scored without their rows.

Folds are reduced in the orthonormal coordinates of all the data. There, a fold's inner
products are close to a multiple of the identity however ill-conditioned X is, so float64
holds them and a training set can be had by subtraction. A training set for which that
fails, such as one without a rare level, is solved from its own rows, and so are sparse ones.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from sweepreg._model import Fit
from sweepreg._numerics import EPSILON, Array, Indices
from sweepreg._reduce import Rows, row_blocks
from sweepreg._selection.tableau import NoiseLevels, Tableau, vectors_of
from sweepreg._solve import solve_rows
from sweepreg._warning import warn

Split: TypeAlias = tuple[Indices, Indices]
"""The training rows and the test rows."""

SCORINGS = ("r2", "neg_mean_squared_error", "neg_root_mean_squared_error")

# About how many entries the tableaux of one batch of folds may have.
_BATCH_CELLS = 2**19
_SMALLEST_BATCH = 11  # all the data and ten folds
# Subtraction is accurate if the training set's least eigenvalue is this share of its diagonal.
_LEAST_EIGENVALUE = 1.1e-3


class _Problem(NamedTuple):
    """One layer of a tableau: a fold, or all the data."""

    fitting: Array
    held_out: Array
    noise: NoiseLevels


class Folds:
    """The splits of a cross-validation, which give tableaux, and score held-out sums of squares."""

    def __init__(
        self,
        rows: Rows,
        fit: Fit,
        splits: Iterable[Split],
        scoring: str,
        held_out: Callable[[Indices, Indices], Rows] | None = None,
    ) -> None:
        """`held_out` codes test rows as a fit to the training rows would, which may lack levels."""
        self._held_out = held_out or (lambda _, test: rows.take(test))
        self._rows = rows
        self._fit = fit
        self._scoring = scoring
        self.score_name = f"Cross-validated {scoring}"
        solution = fit.solution
        self._columns = solution.layout.model_columns()
        self._n_axes = solution.rank + bool(solution.rss[0])
        self._vectors = vectors_of(solution)
        # A row's coordinates leave out the residuals of columns that are only nearly aliased.
        # They also fill in sparse rows, whose own cross-products cost far less.
        self._in_coordinates = not len(solution.remainder) and not solution.stays_sparse(rows)
        if self._in_coordinates:
            self._vectors = self._vectors[:, : self._n_axes]
        self._noise = NoiseLevels.of(solution)

        self._splits: list[tuple[Indices | None, Indices]] = []
        """None stands for training on all rows but the test set."""
        self.counts: list[float] = []
        """The n of each training set."""
        divisors = []
        for train, test in splits:
            if scoring == "r2" and len(test) == 1:
                raise ValueError(
                    "R² is not defined on a test fold of one row. Use "
                    "scoring='neg_mean_squared_error'."
                )
            if not (count := self._count(train)):
                raise ValueError("A training fold is empty, or every sample weight in it is zero.")
            if self._count(test):
                is_complement = _is_complement(train, test, len(rows))
                self._splits.append((None if is_complement else train, test))
                self.counts.append(count)
                divisors.append(self._divisor(test))
        if not divisors:
            raise ValueError("cv gave no test fold with a row of positive weight.")
        self._divisors = np.array(divisors)
        if scoring == "r2" and not self._divisors.all() and self._divisors.any():
            constant = ", ".join(str(fold + 1) for fold in np.flatnonzero(self._divisors == 0))
            warn(
                f"y is constant in test fold(s) {constant} of {len(divisors)}, which so have no R² "
                "and cannot guide the selection. If the rows are sorted by y, pass "
                "cv=KFold(shuffle=True), or use scoring='neg_mean_squared_error'."
            )
        self._batch_size = max(_BATCH_CELLS // (3 * self._vectors.size + 1), _SMALLEST_BATCH)
        self.fit_in_one_batch = len(self._splits) < self._batch_size

    def losses(self, held_out: Array) -> Array:
        """Turn held-out sums of squares, a row for each fold, into 1 - R², MSE or RMSE."""
        divisors = self._divisors.reshape(-1, *[1] * (held_out.ndim - 1))
        # Where y is constant, r2_score gives 1 for a perfect prediction and 0 for any other.
        losses: Array = np.divide(held_out, divisors, out=1.0 * (held_out > 0), where=divisors > 0)
        return np.sqrt(losses) if self._scoring == "neg_root_mean_squared_error" else losses

    def scores(self, held_out: Array) -> Array:
        """Turn held-out sums of squares into scikit-learn's scores, for which higher is better."""
        return (self._scoring == "r2") - self.losses(held_out)

    def singly(self) -> Iterator[Tableau]:
        """Yield a tableau for each fold."""
        return (self._stack([self._problem(*split)]) for split in self._splits)

    def in_batches(self) -> Iterator[Tableau]:
        """Yield stacks of problems. The very first problem is all the data."""
        whole = _Problem(self._vectors, self._vectors[:, :0], self._noise)
        problems = itertools.chain([whole], itertools.starmap(self._problem, self._splits))
        while batch := list(itertools.islice(problems, self._batch_size)):
            yield self._stack(batch)

    def _problem(self, train: Indices | None, test: Indices) -> _Problem:
        """Reduce a fold in the coordinates of all the data, or where that fails, from its rows."""
        n_train = len(self._rows) - len(test) if train is None else len(train)
        if not self._in_coordinates or n_train < self._n_axes:
            return self._problem_from_rows(train, test)
        identity = np.eye(self._n_axes)
        test_q = self._rows_of_q(test).T if len(test) <= self._n_axes else None
        test_gram = self._gram(test) if test_q is None else test_q @ test_q.T
        gram = identity - test_gram if train is None else self._gram(train)
        try:
            np.linalg.cholesky(gram - _LEAST_EIGENVALUE * gram.diagonal().max(initial=0) * identity)
        except np.linalg.LinAlgError:
            return self._problem_from_rows(train, test)
        # A test set may be singular. This much on its diagonal is within its rounding.
        padded = test_gram + 2 * EPSILON * (1 + test_gram.trace()) * identity
        held_out = np.linalg.cholesky(padded) if test_q is None else test_q
        fitting = self._vectors @ np.linalg.cholesky(gram)
        return _Problem(fitting, self._vectors @ held_out, self._noise)

    def _problem_from_rows(self, train: Indices | None, test: Indices) -> _Problem:
        """Reduce a fold by a fit to its training rows."""
        rows = self._rows
        columns = self._columns
        train = np.delete(np.arange(len(rows)), test) if train is None else train
        own = solve_rows(rows.take(train), self._fit.settings.tol)
        tested = self._held_out(train, test)
        if len(test) <= 2 * len(columns):
            held_out = rows.weigh(tested.block(slice(None), own.moments.shift), test).T[columns]
        else:
            other = solve_rows(tested, tol=0.0)
            held_out = vectors_of(other)
            held_out += np.outer((other.moments.shift - own.moments.shift)[columns], held_out[0])
        return _Problem(vectors_of(own), held_out, NoiseLevels.of(own))

    def _rows_of_q(self, index: Indices) -> Array:
        """Return these rows of Q, in the QR decomposition of the weighted columns and target."""
        solution = self._fit.solution
        coordinates, residuals = solution.locate(self._rows, index)
        axes = np.hstack([coordinates, residuals / (solution.rss[0] ** 0.5 or 1)])
        return self._rows.weigh(axes[:, : self._n_axes], index)

    def _gram(self, index: Indices) -> Array:
        """Return Q'Q over these rows."""
        gram = np.zeros((self._n_axes, self._n_axes))
        for block in row_blocks(len(index), self._rows.layout.width, self._n_axes + 1):
            axes = self._rows_of_q(index[block])
            gram += axes.T @ axes
        return gram

    def _stack(self, problems: list[_Problem]) -> Tableau:
        """Pad problems to one shape, and make a tableau of them with any intercept swept in."""
        n_fitting = max(problem.fitting.shape[1] for problem in problems)
        n_held_out = max(problem.held_out.shape[1] for problem in problems)
        vectors = np.zeros((len(problems), len(self._columns), n_fitting + n_held_out))
        for out, (fitting, held_out, _) in zip(vectors, problems, strict=True):
            out[:, : fitting.shape[1]] = fitting
            out[:, n_fitting : n_fitting + held_out.shape[1]] = held_out
        fields = zip(*(problem.noise for problem in problems), strict=True)
        tableau = Tableau(vectors, n_fitting, NoiseLevels(*map(np.array, fields)))
        if self._rows.intercept:
            tableau.enter(0)
        return tableau

    def _count(self, index: Indices) -> float:
        """Return the number of observations in these rows."""
        if self._rows.weights is None:
            return len(index)
        weights = self._rows.weights[index]
        frequency = self._fit.settings.weight_type == "frequency"
        return float(weights.sum() if frequency else np.count_nonzero(weights))

    def _divisor(self, test: Indices) -> float:
        """Return what a fold's held-out sum of squares is divided by."""
        weights = np.ones(len(test))
        if self._rows.weights is not None:
            weights *= self._rows.weights[test]
        if self._scoring != "r2":
            return float(weights.sum())
        y = self._rows.Y[test, 0].astype(np.float64)
        y = (y - y[weights.argmax()]) * (weights > 0)
        return float(weights @ (y - weights @ y / weights.sum()) ** 2)


def _is_complement(train: Indices, test: Indices, n_rows: int) -> bool:
    """Tell whether training is on all other rows, and on enough that subtracting is safe."""
    if len(train) + len(test) != n_rows or len(train) < len(test):
        return False
    covered = np.zeros(n_rows, dtype=bool)
    covered[train] = True
    covered[test] = True
    return bool(covered.all())
