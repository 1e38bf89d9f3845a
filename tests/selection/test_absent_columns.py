"""A `feature_groups` mapping may name levels that a training fold lacks, but may not misspell."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from sweepreg import SweepFeatureSelector, SweepOLSRegressor
from tests.datasets import encoder

rng = np.random.default_rng(0)
# The first fold holds out every row of Paris.
TABLE = pd.DataFrame(
    {
        "size": rng.normal(size=60),
        "age": rng.normal(size=60),
        "city": ["Paris"] * 4 + ["Lyon", "Nice"] * 28,
    }
)
y = TABLE["size"] + 2 * (TABLE.city == "Nice") + rng.normal(size=60)
CITIES = ["city_Lyon", "city_Nice", "city_Paris"]


def pipeline(groups):
    return make_pipeline(
        encoder(sparse_output=False, handle_unknown="ignore"),
        SweepFeatureSelector(feature_groups=groups),
        SweepOLSRegressor(),
    ).set_output(transform="pandas")


@pytest.mark.parametrize(
    "groups", [{"city": CITIES}, {"capital": "city_Paris", "province": CITIES[:2]}]
)
@pytest.mark.filterwarnings("ignore::sweepreg.NotEstimableWarning")
def test_a_fold_may_lack_a_level_or_a_whole_group(groups):
    def term_of(name):
        return next((term for term, columns in groups.items() if name in columns), None)

    expected = cross_val_score(pipeline(term_of), TABLE, y, error_score="raise")
    assert_allclose(cross_val_score(pipeline(groups), TABLE, y, error_score="raise"), expected)
    grid = {"sweepfeatureselector__criterion": ["bic"]}
    search = GridSearchCV(pipeline(groups), grid, error_score="raise").fit(TABLE, y)
    assert_allclose(search.best_score_, expected.mean())


def test_a_group_that_is_all_absent_is_no_term():
    model = pipeline({"capital": ["city_Paris"], "province": CITIES[:2]}).fit(TABLE[4:], y[4:])
    assert list(model[1].terms_) == ["size", "age", "province"]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"city": [*CITIES[:2], "city_Prais"]}, "'city_Prais'.*Did you mean 'city_Paris'"),
        ({"city": CITIES, "house": ["sise", "age"]}, "'sise'.*Did you mean 'size'"),
        ({"city": CITIES, "house": ["SIZE", "age"]}, "'SIZE', which is neither"),
        ({"place": ["city"], "house": ["size", "age"]}, "'city'.*Did you mean 'city_Lyon'"),
        ({"room": ["kitchen", "hall"]}, "'kitchen', which is neither"),
        ({"city": CITIES, "house": [0, 9]}, "9, which is neither"),
    ],
)
def test_a_wrong_name_is_still_an_error(groups, message):
    with pytest.raises(ValueError, match=message):
        pipeline(groups).fit(TABLE, y)
