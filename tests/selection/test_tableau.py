import numpy as np
import pytest
from numpy.testing import assert_allclose

from sweepreg import sweep
from sweepreg._formula import Request, read_training
from sweepreg._selection.tableau import Tableau
from sweepreg._solve.solver import solve_rows


def start_of(Z):
    rows = read_training(Z[:, :-1], Z[:, -1], None, Request(intercept=False)).rows
    return Tableau.from_solution(solve_rows(rows, None))


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_sweeps_equals_the_bare_operator(seed):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(40, 13))
    tableau = start_of(Z)
    for k in rng.integers(12, size=60):
        predicted = tableau.sums_if_toggled(np.array([k])).rss[0]
        (tableau.leave if tableau.swept[0, k] else tableau.enter)(k)
        inside = np.flatnonzero(tableau.swept[0])
        swept = sweep(Z.T @ Z, inside)
        assert_allclose([tableau.sums().rss, predicted], swept[-1, -1])
        assert_allclose(tableau.coefficients()[0, inside], swept[-1, inside])
        duals = tableau.duals(inside)[0]
        assert_allclose(duals @ duals.T, -swept[np.ix_(inside, inside)], atol=1e-13)


@pytest.mark.parametrize("seed", range(3))
def test_panels_of_sweeps_equal_the_bare_operator(seed):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(400, 161))
    tableau = start_of(Z)
    for count in (150, 70, 20, 100, 3, 90):
        columns = rng.permutation(160)[:count]
        is_full = tableau.ranks()[0] > 100
        (tableau.leave_all if is_full else tableau.enter_all)(columns)
        assert (tableau.swept[0, columns] != is_full).all()
        inside = np.flatnonzero(tableau.swept[0])
        swept = sweep(Z.T @ Z, inside)
        assert_allclose(tableau.sums().rss, swept[-1, -1], 1e-12)
        assert_allclose(tableau.coefficients()[0, inside], swept[-1, inside], atol=1e-13)
        duals = tableau.duals(inside)[0]
        assert_allclose(duals @ duals.T, -swept[np.ix_(inside, inside)], atol=1e-15)


def test_a_panel_skips_the_aliases_that_single_sweeps_skip():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(200, 81))
    Z[:, 5] = 0.0
    Z[:, 9] = Z[:, 2] - Z[:, 7]
    Z[:, 10] = Z[:, 9]
    Z[:, 20] = Z[:, 19] + 1e-6 * Z[:, 30]
    Z[:, 70] = Z[:, :60].sum(axis=1)
    together = start_of(Z)
    singly = together.copy()
    together.enter_all(np.arange(80))
    entered = [singly.enter(k)[0] for k in range(80)]
    assert together.swept[0, :80].tolist() == entered
    assert np.flatnonzero(~together.swept[0, :80]).tolist() == [5, 9, 10, 30, 70]


def test_an_ill_conditioned_panel_still_sees_a_perfect_fit():
    powers = np.vander(np.linspace(0, 1, 100), 12, increasing=True)
    tableau = start_of(np.c_[powers, powers.sum(axis=1)])
    tableau.enter_all(np.arange(12))
    assert tableau.ranks()[0] == 12
    assert tableau.sums().rss[0] == 0
