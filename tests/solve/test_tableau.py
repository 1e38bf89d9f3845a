import numpy as np
import pytest
from numpy.testing import assert_allclose

from sweepreg import sweep
from sweepreg._design import Request, read_training
from sweepreg._solve.solver import solve_rows
from sweepreg._solve.tableau import Tableau


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_sweeps_equals_the_bare_operator(seed):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(40, 13))
    rows = read_training(Z[:, :-1], Z[:, -1], None, Request(intercept=False)).rows
    tableau = Tableau.from_solution(solve_rows(rows, None))
    for k in rng.integers(12, size=60):
        predicted = tableau.sums_if_toggled(np.array([k])).rss[0]
        (tableau.leave if tableau.swept[0, k] else tableau.enter)(k)
        inside = np.flatnonzero(tableau.swept[0])
        swept = sweep(Z.T @ Z, inside)
        assert_allclose([tableau.sums().rss, predicted], swept[-1, -1])
        assert_allclose(tableau.coefficients()[0, inside], swept[-1, inside])
        duals = tableau.duals(inside)[0]
        assert_allclose(duals @ duals.T, -swept[np.ix_(inside, inside)], atol=1e-13)
