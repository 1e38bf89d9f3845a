import io
import pickle
import pickletools
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sweepreg import SweepOLSRegressor
from tests.reference import make_format_2_values
from tests.reference.make_saved_models import models_and_data

REFERENCE = Path(__file__).parents[1] / "reference"
FIRST_KINDS = ["plain", "weighted", "streamed", "wide", "selector", "cv"]
KINDS = [*FIRST_KINDS, "formula", "absorbed"]


def as_given(X):
    return pd.DataFrame(X) if isinstance(X, dict) else X


def output(model, X):
    return (model.predict if hasattr(model, "predict") else model.transform)(as_given(X))


@pytest.mark.parametrize(
    ("kind", "number"),
    [(kind, 1) for kind in FIRST_KINDS] + [(kind, n) for n in (2, 3) for kind in KINDS],
)
def test_a_model_of_each_format_opens_whole(kind, number):
    saved, X, y, weights = pickle.loads((REFERENCE / f"format_{number}.pickle").read_bytes())[kind]
    fresh = clone(saved).fit(as_given(X), y, weights)
    assert {name for name in dir(fresh) if name.endswith("_")} <= set(dir(saved))
    assert_allclose(output(saved, X), output(fresh, X), atol=1e-8)
    if kind == "wide" and number > 1:
        return  # test_privacy.py has what is left out
    selection = "ignore" if number == 1 else "adjust"  # format 1 kept too little of a search
    tables = [model.summary(selection=selection).coefficients for model in (saved, fresh)]
    pd.testing.assert_frame_equal(*tables)
    if isinstance(saved, SweepOLSRegressor):
        twice = [model.partial_fit(as_given(X), -2 * y).coef_ for model in (saved, fresh)]
        assert_allclose(*twice, 1e-8)


def through_joblib(model, folder):
    joblib.dump(model, folder / "model")
    return joblib.load(folder / "model", mmap_mode="r")


def through_skops(model, folder):
    data = skops.io.dumps(model)
    own = f"{type(model).__module__}.{type(model).__name__}"
    assert skops.io.get_untrusted_types(data=data) == [own]
    return skops.io.loads(data, trusted=[own])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("round_trip", [through_joblib, through_skops])
def test_round_trips(kind, round_trip, tmp_path):
    model, X, y, _ = models_and_data()[kind]
    loaded = round_trip(model, tmp_path)
    assert_array_equal(output(loaded, X), output(model, X))
    if kind == "wide":
        return  # test_privacy.py has what is left out
    assert str(loaded.summary()) == str(model.summary())
    if isinstance(model, SweepOLSRegressor):
        assert loaded.partial_fit(as_given(X), y).n_samples_seen_ == 2 * len(y)


def test_the_saved_state_names_no_class_but_the_estimators_own():
    listing = io.StringIO()
    pickletools.dis(pickle.dumps(models_and_data(), protocol=2), listing)
    named = [line.split("'")[1] for line in listing.getvalue().splitlines() if "GLOBAL" in line]
    assert sorted(name for name in named if name.startswith("sweepreg")) == [
        "sweepreg SweepFeatureSelector",
        "sweepreg SweepOLSRegressor",
        "sweepreg SweepOLSRegressorCV",
    ]


def test_the_size_does_not_depend_on_the_rows():
    rng = np.random.default_rng(0)
    small, large = (
        len(pickle.dumps(SweepOLSRegressor().fit(rng.normal(size=(n, 5)), rng.normal(size=n))))
        for n in (300, 60_000)
    )
    assert small == large


def test_a_newer_format_is_refused():
    state = SweepOLSRegressor().__getstate__() | {"_sweepreg_format": 99}
    with pytest.raises(ValueError, match="Upgrade sweepreg"):
        SweepOLSRegressor().__setstate__(state)


@pytest.mark.parametrize("kind", make_format_2_values.cases())
def test_a_model_of_format_2_keeps_its_columns_levels_and_comparisons(kind):
    steps, expected = pickle.loads(make_format_2_values.PATH.read_bytes())[kind]
    for own in (steps, pickle.loads(pickle.dumps(steps))):
        model = make_pipeline(*own) if len(own) > 1 else own[0]
        found = make_format_2_values.answers(model, make_format_2_values.cases()[kind][1])
        assert found["aliases"] == expected["aliases"]
        # The timestamps' coefficients are 1e13 times their predictions' rounding.
        assert_allclose(
            found["predictions"], expected["predictions"], 1e-9, 0.01 * (kind == "trusted")
        )
        for name in ("errors", "sums"):
            assert_allclose(found[name], expected[name], 1e-9)
