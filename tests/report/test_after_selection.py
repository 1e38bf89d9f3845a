"""p-values and intervals that account for the selection."""

import itertools
import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV, summary
from sweepreg._inference.post_selection import (
    Truncation,
    equivalent_chi,
    equivalent_normal,
    normal_means,
)
from tests.benchmarks import coverage

pytestmark = pytest.mark.filterwarnings("ignore:The criterion prefers fewer terms")

ADJUSTED = ["p_value", "ci_low", "ci_high"]
GAPS = Truncation.between(np.array([[-0.3, -1, 2, np.nan]]), np.array([[-2, -3.5, 2.5, np.nan]]))
LEFT = {"below": [(-40, -3.5), (-0.3, 0)], "above": [(0, 2), (2.5, 40)]}


def data(n=80, p=8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    y = X[:, :4] @ [1, 0.45, 0.4, -0.4] + rng.normal(size=n)
    return pd.DataFrame(X).add_prefix("c"), y


def table_of_factors():
    X, y = data(150, 5)
    X["g"] = np.resize(list("pqr"), 150)
    return X, y + (X.g == "q") * (0.6 + 0.6 * X.c0)


def is_adjusted(report):
    return any("are adjusted for that" in note for note in report.notes)


def assert_same(first, second, rtol=1e-6):
    ours = first.coefficients[ADJUSTED]
    assert_allclose(ours, second.coefficients.loc[ours.index, ADJUSTED], rtol)


def mass(density, stretches):
    return sum(integrate.quad(density, *ends, epsabs=0, epsrel=1e-11)[0] for ends in stretches)


@pytest.mark.parametrize("mean", [-12, -3, -1, 0, 0.7, 2.2, 9])
def test_the_truncated_normal_against_quadrature(mean):
    below, above = (mass(stats.norm(mean).pdf, each) for each in LEFT.values())
    statistic = equivalent_normal(GAPS, np.array([mean], dtype=float))
    assert_allclose(special.ndtr([*statistic, *-statistic]) * (below + above), [below, above], 1e-8)
    assert_allclose(normal_means(GAPS, statistic), mean, atol=1e-8)


@pytest.mark.parametrize("df", [2, 3, 10, 41])
@pytest.mark.parametrize("observed", [2.0, 5.0, 14.0])
def test_the_truncated_chi_against_quadrature(df, observed):
    below, above = (
        mass(stats.chi(df).pdf, np.maximum(np.add(each, observed), 0)) for each in LEFT.values()
    )
    p = stats.chi(df).sf(equivalent_chi(GAPS, observed, df))
    assert_allclose(p, above / (below + above), 1e-8)


@pytest.mark.parametrize("far", [1e2, 1e4])
def test_far_in_the_tails(far):
    whole = Truncation.between(np.empty((1, 0)), np.empty((1, 0)))
    assert_allclose(equivalent_normal(whole, np.array([-far])), far)
    assert_allclose(equivalent_chi(whole, far, 5), far)
    # Just past a distant edge, the distribution is exponential.
    edge = Truncation.between(np.array([[-1 / far]]), np.array([[-np.inf]]))
    statistic = equivalent_normal(edge, np.array([-far]))
    assert_allclose(special.ndtr(-statistic), np.exp(-1), 1e-3)
    assert_allclose(stats.chi(3).sf(equivalent_chi(edge, far, 3)), np.exp(-1), 1e-3)
    assert_allclose(normal_means(edge, statistic), -far, 1e-4)


def refit(X, y, terms, chosen):
    design = np.column_stack([np.ones(len(y)), *(X[:, terms[term]] for term in chosen)])
    coefs, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-10)
    return ((y - design @ coefs) ** 2).sum(axis=0), rank


@pytest.mark.parametrize("size", ["auto", 3])
@pytest.mark.parametrize("criterion", ["bic", "aic", "cp", "adj_r2"])
@pytest.mark.parametrize("kind", ["plain", "fixed", "grouped", "aliased"])
def test_the_truncation_against_refits_along_the_line(size, criterion, kind):
    table, y = data(p=7, seed=3)
    X = table.to_numpy()
    options = {"fixed": {"fixed_features": [6]}, "grouped": {"feature_groups": {"g": [1, 2]}}}
    if kind == "aliased":
        X = np.c_[X, X[:, 1], X[:, 0] - X[:, 2]]
        options[kind] = {"feature_groups": {"g": [0, 2, 8]}}
    selector = SweepFeatureSelector(
        method="best_subset", criterion=criterion, n_features_to_select=size
    )
    selector.set_params(**options.get(kind, {})).fit(X, y)
    terms, chosen, n = selector.terms_, set(selector.selected_terms_), len(y)
    free = chosen - {"x6"} if kind == "fixed" else chosen
    neighbours = [chosen - {term} for term in free]
    if size != "auto":
        neighbours = [
            rest | {new}
            for rest, new in itertools.product(neighbours, terms.keys() - chosen)
            if refit(X, y, terms, rest | {new})[1] > refit(X, y, terms, rest)[1]
        ]
    full_rss, full_rank = refit(X, y, terms, terms)

    def loss(Y, model):
        rss, rank = refit(X, Y, terms, model)
        return {
            "bic": n * np.log(rss) + np.log(n) * rank,
            "aic": n * np.log(rss) + 2 * rank,
            "cp": rss / full_rss * (n - full_rank) + 2 * rank,
            "adj_r2": rss / (n - rank),
        }[criterion]

    beaten = [other for other in neighbours if loss(y, other) > loss(y, chosen) + 1e-9]
    report = selector.summary()
    kept = np.c_[np.ones(n), X[:, selector.support_]][:, ~report.coefficients.aliased]
    lines = report._fit.solution.inverse_root.T
    stretches = report._adjustment._truncation(lines, np.ones(len(lines)))
    steps = np.linspace(-150, 150, 1000)
    lost = 0
    for j, direction in enumerate(np.linalg.pinv(kept)):
        Y = y[:, None] + direction[:, None] * steps
        wins = np.all([loss(Y, other) > loss(Y, chosen) for other in beaten], axis=0)
        starts, stops = (ends[j, (steps > 0).astype(int)] for ends in stretches)
        is_left = ((starts <= abs(steps[:, None])) & (abs(steps[:, None]) <= stops)).any(axis=1)
        assert_array_equal(is_left, wins)
        lost += np.count_nonzero(~wins)
    assert lost or kind == "grouped"  # a line may miss the ellipse of a group


@pytest.mark.parametrize(("method", "alpha"), [("forward", 0.05), ("backward", 0.10)])
def test_a_term_chosen_by_its_p_value_must_reach_its_critical_f(method, alpha):
    report = SweepFeatureSelector(method=method, criterion="pvalue").fit(*data()).summary()
    critical = stats.f.isf(alpha, 1, report.statistics.df_resid) * report.statistics.sigma**2
    assert_allclose(report._model.selection.rivals.bounds, critical)


@pytest.mark.parametrize(("criterion", "least"), [("bic", 3), ("cp", 3), ("adj_r2", 0.02)])
def test_a_term_at_its_bound_improves_the_score_by_the_least_that_was_asked(criterion, least):
    X, y = data()
    selector = SweepFeatureSelector(method="forward", criterion=criterion, min_improvement=least)
    path = selector.fit(X, y).path_
    x = X[path["entered"][-1]]
    own = x - SweepOLSRegressor().fit(rest := X.loc[:, path["support"][-2]], x).predict(rest)
    axis = own / np.linalg.norm(own)
    z = axis @ y
    shrunk = y - axis * (z - np.sign(z) * selector._model.selection.rivals.bounds[0] ** 0.5)
    starts = (selector.set_params(fixed_features=[*rest, *more]) for more in ([], [x.name]))
    scores = np.array([each.fit(X, shrunk).path_["score"][0] for each in starts])
    if criterion == "adj_r2":  # its denominator has moved too
        scores = scores * np.var(shrunk) / np.var(y)
    assert_allclose(abs(scores[1] - scores[0]), least)


def test_a_size_at_its_maximum_has_swaps_for_rivals():
    X, y = data()
    capped, given = (
        SweepFeatureSelector(**{name: 2}).fit(X, y).summary().coefficients.p_value
        for name in ("max_features_to_select", "n_features_to_select")
    )
    assert (capped[1:] >= given[1:] * 0.99).all()


def test_what_could_not_have_left_has_no_rivals():
    X, y = table_of_factors()
    selector = SweepFeatureSelector(formula="c0 * g + c1 + c4", fixed_features=["c1"]).fit(X, y)
    assert set(selector.selected_terms_) == {"c0", "g", "c0:g", "c1"}
    assert selector._model.selection.rivals.weights.shape[0] == 2  # the interaction's columns
    # Nor can an interaction take the place of a term that it contains.
    selector = SweepFeatureSelector(formula="c0 * c1", n_features_to_select=2).fit(X, y)
    assert not len(selector._model.selection.rivals.bounds)
    everything = SweepFeatureSelector(min_features_to_select=6).fit(X, y)
    assert_same(everything.summary(), everything.summary(selection="ignore"), 1e-8)


def test_coverage_for_every_method_and_criterion():
    rng = np.random.default_rng(0)
    found = {name: [] for name in coverage.SCENARIOS}
    for search, name in itertools.product(coverage.SELECTORS.values(), found):
        found[name] += coverage.hits(search, coverage.SCENARIOS[name], 45, rng)
    for name, hits in found.items():
        assert 0.93 <= np.mean(hits, axis=0)[0] <= 0.97, name
    assert np.mean(found["noise"], axis=0)[1] < 0.7


@pytest.mark.parametrize("label", ["CV regressor", "p = 300, forward to 4 terms"])
def test_coverage_where_the_neighbours_say_less(label):
    search, shape, _ = coverage.OTHERS[label]
    hits = coverage.hits(search, coverage.SCENARIOS["weak"], 250, np.random.default_rng(0), shape)
    assert np.mean(hits, axis=0)[0] >= 0.9


def test_p_values_of_whole_terms_are_uniform_on_noise():
    rng = np.random.default_rng(0)
    groups = {f"g{j}": [j, j + 1, j + 2] for j in range(0, 18, 3)}
    selector = SweepFeatureSelector(criterion="aic", feature_groups=groups)
    found = []
    for _ in range(300):
        selector.fit(rng.normal(size=(100, 18)), rng.normal(size=100))
        found += list(selector.summary().anova("drop_one").p_value[:-1])
    assert stats.kstest(found, "uniform").pvalue > 0.01


def test_only_p_values_and_intervals_change_and_strong_effects_hardly():
    selector = SweepFeatureSelector().fit(*load_diabetes(return_X_y=True, as_frame=True))
    reports = [selector.summary(selection=option) for option in ("adjust", "ignore")]
    adjusted, ordinary = (report.coefficients for report in reports)
    assert adjusted.drop(columns=ADJUSTED).equals(ordinary.drop(columns=ADJUSTED))
    assert reports[0].anova().equals(reports[1].anova())
    assert list(map(is_adjusted, reports)) == [True, False]
    assert adjusted.p_value["s2"] > 50 * ordinary.p_value["s2"]
    ends = (["bmi", "s5"], ["ci_low", "ci_high"])
    assert_allclose(adjusted.loc[ends], ordinary.loc[ends], 0.03)
    with pytest.raises(ValueError, match="selection"):
        selector.summary(selection=True)


@pytest.mark.parametrize(
    "options", [{}, {"cov": "HC3"}, {"cov": "cluster", "clusters": np.arange(150) % 30}]
)
@pytest.mark.parametrize("size", ["auto", 5])
def test_tests_agree_with_the_table(options, size):
    X, y = table_of_factors()
    selector = SweepFeatureSelector(formula="c0 * g + c1 + c2 + c3 + c4", n_features_to_select=size)
    report = selector.fit(X, y).summary(X, y, **options)
    table, terms = report.coefficients, report.anova("drop_one")
    for name, row in table.iterrows():
        p_values = [report.test({name: 1}, value).p_value for value in (0, row.ci_low, row.ci_high)]
        assert_allclose(p_values, [row.p_value, 0.05, 0.05], 1e-6)
    assert_allclose(terms.p_value["c1"], table.p_value["c1"])
    assert_allclose(terms.p_value["c0:g"], report.test("c0:g").p_value)
    ordinary = selector.summary(X, y, selection="ignore", **options)
    assert terms.p_value["c0:g"] > 2 * ordinary.test("c0:g").p_value
    assert terms.p_value[:-1].between(0, 1).all()


def test_marginal_means_and_pairs():
    X, y = table_of_factors()
    report = SweepFeatureSelector(formula="c0 + c1 + g").fit(X, y).summary()
    pairs = report.pairs("g", adjust=None)
    row = report.coefficients.loc["g[q]"]
    expected = [row.p_value, -row.ci_high, -row.ci_low]
    assert_allclose(pairs.loc["p - q", ["p_value", "low", "high"]], expected, 1e-6)
    assert (report.pairs("g").p_value > pairs.p_value).all()
    mean = report.means("g").loc["p"]
    weights = {"intercept": 1, "c0": X.c0.mean(), "c1": X.c1.mean()}
    assert_allclose(report.test(weights, mean.low).p_value, 0.05, 1e-6)


@pytest.mark.parametrize("formula", [None, "g + c3 + c2 + c1 + c0"])
@pytest.mark.parametrize("wrap", ["plain", "search", "frozen", "frozen step", "nested"])
def test_a_pipeline_has_its_selectors_adjustment(formula, wrap):
    X, y = table_of_factors()
    selector = SweepFeatureSelector(formula=formula).fit(X, y)
    step = {"frozen step": FrozenEstimator, "nested": make_pipeline}.get(wrap, lambda s: s)
    model = make_pipeline(step(selector), SweepOLSRegressor())
    if wrap == "search":
        model = GridSearchCV(model, {"sweepolsregressor__tol": [None]}, cv=2)
    model.fit(X, y)
    report = summary(FrozenEstimator(model) if wrap == "frozen" else model, X, y, cov="HC1")
    assert is_adjusted(report)
    assert_same(report, selector.summary(X, y, cov="HC1"))


def test_any_other_pipeline_says_that_it_is_not_adjusted():
    X, y = data()
    ours, theirs = SweepFeatureSelector, lambda: SelectKBest(f_regression, k=6)
    for *steps, regressor in [
        (theirs(), SweepOLSRegressor()),
        (ours(), SweepOLSRegressor(fit_intercept=False)),
        (FrozenEstimator(ours().fit(X[:60], y[:60])), SweepOLSRegressor()),
        (FrozenEstimator(ours().fit(X, -y)), SweepOLSRegressor()),
    ]:
        model = make_pipeline(*steps, regressor).fit(X, y)
        assert "take no account" in summary(model).notes[0]
        assert_same(summary(model), summary(model, selection="ignore"))
    report = summary(make_pipeline(theirs(), ours(), SweepOLSRegressor()).fit(X, y))
    assert "Only the last selection" in report.notes[1]


@pytest.mark.parametrize("size", ["auto", 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_same_problem_in_other_forms(size, fit_intercept):
    table, y = data()
    X = table.to_numpy()
    counts = np.resize([1, 2, 0, 3], len(y))

    def report(*arguments, **options):
        selector = SweepFeatureSelector(n_features_to_select=size, fit_intercept=fit_intercept)
        return selector.set_params(**options).fit(*arguments).summary()

    repeated = report(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same(report(X, y, counts, weight_type="frequency"), repeated)
    assert_same(report(X, y, counts), report(X, y, 1e6 * counts))
    assert_same(report(da.from_array(X, (30, -1)), da.from_array(y, 30)), report(X, y))
    assert_same(report(np.c_[X, X, np.zeros(len(y))], y), report(X, y))
    rescaled = report(X * np.logspace(-3, 8, 8), 1e-40 * y)
    assert_allclose(rescaled.coefficients.p_value, report(X, y).coefficients.p_value, 1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_perfect_fits_and_empty_selections(fit_intercept):
    X, y = data()
    selector = SweepFeatureSelector(min_features_to_select=0, fit_intercept=fit_intercept)
    selector.fit(X, X.c0 + 2 * X.c1)
    assert_same(selector.summary(), selector.summary(selection="ignore"))
    # Only the full model is perfect here.
    table = (
        SweepFeatureSelector(n_features_to_select=2).fit(X, X.sum(axis=1)).summary().coefficients
    )
    assert (table.ci_high - table.ci_low > table.std_error).all()
    assert not selector.fit(X, y[::-1]).support_.any()
    for model in (selector, pickle.loads(pickle.dumps(selector))):
        assert model.summary().coefficients[ADJUSTED].notna().all(axis=None)
        assert str(model.summary())


@pytest.mark.parametrize("p", [8, 3000])
@pytest.mark.parametrize(
    "search", [SweepFeatureSelector(), coverage.FOUR, SweepOLSRegressorCV(min_features_to_select=2)]
)
def test_a_saved_search_has_the_same_summary_and_nothing_by_candidate(search, p):
    X, y = data(40, p)
    search = type(search)(**search.get_params()).fit(X.to_numpy(), y)
    loaded = pickle.loads(pickle.dumps(search))
    assert is_adjusted(loaded.summary())
    assert_same(loaded.summary(), search.summary())
    rank = search.support_.sum() + 1
    rivals = search.__getstate__()["_model"]["selection"]["rivals"]
    assert max(map(np.size, rivals.values())) <= 3 * rank**2
    # Nor does the fit of all candidates go along with a summary.
    assert len(pickle.dumps(search._model.selection)) < len(pickle.dumps(search))


def test_a_selector_of_format_1_says_that_it_is_not_adjusted():
    saved = pickle.loads((Path(__file__).parents[1] / "reference/format_1.pickle").read_bytes())
    selector = pickle.loads(pickle.dumps(saved["selector"][0]))
    assert "fit it again" in selector.summary().notes[0]
    assert_same(selector.summary(), selector.summary(selection="ignore"))
