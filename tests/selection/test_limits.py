"""The limits and rules by which a search is stopped."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sweepreg import SweepFeatureSelector, SweepOLSRegressor, SweepOLSRegressorCV

X, y = load_diabetes(return_X_y=True, as_frame=True)
METHODS = ["forward", "stepwise", "backward", "best_subset"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("criterion", ["aic", "cv"])
def test_a_maximum_binds_only_where_the_criterion_wants_more(method, criterion):
    def select(**options):
        return SweepFeatureSelector(method=method, criterion=criterion, **options).fit(X, y)

    assert select(max_features_to_select=99).selected_terms_ == select().selected_terms_
    capped = select(max_features_to_select=3).selected_terms_
    assert capped == select(n_features_to_select=3).selected_terms_


@pytest.mark.parametrize("method", METHODS)
def test_a_maximum_cuts_the_cross_validated_path(method):
    whole = SweepOLSRegressorCV(method=method).fit(X, y)
    model = SweepOLSRegressorCV(method=method, max_features_to_select=4).fit(X, y)
    assert model.n_features_ == 4
    assert_allclose(model.path_["score"], whole.path_["score"][:5])


@pytest.mark.parametrize(
    ("method", "tol"),
    [
        ("forward", 0.1),
        ("forward", 0.01),
        ("forward", 0.002),
        ("backward", -0.01),
        ("backward", -0.1),
    ],
)
def test_min_improvement_is_scikit_learns_tol(method, tol):
    peer = SequentialFeatureSelector(LinearRegression(), tol=tol, direction=method).fit(X, y)
    ours = SweepFeatureSelector(method=method, criterion="cv", min_improvement=tol).fit(X, y)
    assert ours.support_.tolist() == peer.support_.tolist()


@pytest.mark.parametrize(("criterion", "least"), [("bic", 8), ("cp", 12), ("adj_r2", 0.015)])
def test_min_improvement_is_on_the_scale_of_the_path(criterion, least):
    whole = SweepFeatureSelector(method="forward", criterion=criterion).fit(X, y)
    expected = (np.abs(np.diff(whole.path_["score"])) < least).argmax()
    assert 1 < expected < len(whole.selected_terms_)
    assert whole.set_params(min_improvement=least).fit(X, y).support_.sum() == expected


def test_the_one_standard_error_rule_and_the_folds_scores():
    steps = make_pipeline(SweepFeatureSelector(method="forward"), SweepOLSRegressor())
    grid = {"sweepfeatureselector__n_features_to_select": range(1, 11)}
    results = GridSearchCV(steps, grid).fit(X, y).cv_results_
    scores = np.array([results[f"split{k}_test_score"] for k in range(5)]).T
    best = scores[scores.mean(axis=1).argmax()]
    size = 1 + (scores.mean(axis=1) >= best.mean() - best.std(ddof=1) / 5**0.5).argmax()
    model = SweepOLSRegressorCV(rule="one_se", min_features_to_select=1).fit(X, y)
    assert_allclose(model.path_["fold_scores"], scores)
    assert model.n_features_ == size < SweepOLSRegressorCV().fit(X, y).n_features_
    assert model.get_feature_names_out().tolist() == model.selected_terms_
    drawn = [line.get_ydata() for line in model.plot_path().lines]
    assert all(
        any(np.array_equal(line, fold) for line in drawn) for fold in model.path_["fold_scores"].T
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SweepFeatureSelector(tol=0.1), "min_improvement"),
        (SweepFeatureSelector(tol=-0.01, method="backward"), "min_improvement"),
        (SweepOLSRegressorCV(tol=0.001), "threshold for aliases"),
        (SweepFeatureSelector(min_improvement="1"), "None or a number"),
        (SweepFeatureSelector(min_improvement=1, method="best_subset"), "greedy"),
        (SweepFeatureSelector(max_features_to_select=0), "at least 1"),
        (SweepFeatureSelector(max_features_to_select=2, n_features_to_select=3), "at least 3"),
        (SweepOLSRegressorCV(max_features_to_select=1, fixed_features=[0, 1]), "at least 2"),
        (SweepOLSRegressorCV(rule="1se"), "rule must be one of"),
    ],
)
def test_mistakes_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
