import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from sweepreg import SweepOLSRegressor, influence, summary
from tests.datasets import encoder

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "size": rng.normal(size=200),
        "age": rng.normal(size=200),
        "heat": rng.choice(
            ["QC", "gas", "oil", "peat", "wood"], 200, p=[0.3, 0.3, 0.3, 0.05, 0.05]
        ),
        "heat_QC": rng.choice(["good", "poor"], 200),
    }
)
y = 9 + X["size"] + rng.normal(size=200)
NUMBERS = ["size", "age"]
LABELS = ["heat", "heat_QC"]


def report(*steps, data=X, **options):
    return summary(make_pipeline(*steps, SweepOLSRegressor()).fit(data, y), **options)


def degrees(*steps, **options):
    return report(*steps, **options).anova().df[:-1].to_dict()


@pytest.mark.parametrize(
    ("options", "heat"),
    [
        ({}, 4),
        ({"drop": "first"}, 4),
        ({"drop": "if_binary"}, 4),
        ({"min_frequency": 25}, 3),
        ({"max_categories": 2}, 1),
    ],
)
@pytest.mark.parametrize("threshold", [0, 1])
def test_terms_through_one_hot_encoding(options, heat, threshold):
    encode = encoder(**options).set_params(sparse_threshold=threshold)
    assert degrees(encode) == {"size": 1, "age": 1, "heat": heat, "heat_QC": 1}
    assert report(encode).coefficients.index[1:].tolist() == encode.get_feature_names_out().tolist()


@pytest.mark.parametrize(
    "labels", [LABELS, [2, 3], slice(2, 4), slice("heat", None), [False, False, True, True]]
)
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_any_way_to_pick_columns_and_nested_pipelines(labels, output):
    inner = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(sparse_output=False)
    )
    encode = ColumnTransformer(
        [("labels", inner, labels), ("gone", "drop", ["age"])], remainder=StandardScaler()
    )
    steps = make_pipeline(encode, StandardScaler()).set_output(transform=output)
    assert degrees(steps, "passthrough") == {"heat": 4, "heat_QC": 1, "size": 1}


def test_powers_interactions_unions_and_components():
    numbers = X[NUMBERS]
    assert degrees(PolynomialFeatures(), data=numbers) == {
        "1": 0,
        "size": 2,
        "age": 2,
        "size:age": 1,
    }
    assert degrees(make_union(PCA(1), StandardScaler()), data=numbers) == {
        "pca__pca0": 1,
        "size": 1,
        "age": 0,
    }
    assert degrees(OneHotEncoder(), data=X[LABELS].to_numpy()) == {"x0": 4, "x1": 1}
    assert degrees(data=numbers) == {"size": 1, "age": 1}


def test_feature_groups_override_the_pipelines_terms():
    assert degrees(encoder(), feature_groups={"both": NUMBERS}) == {
        "both": 2,
        "heat": 4,
        "heat_QC": 1,
    }
    assert degrees(encoder(), feature_groups=len)[len("size")] == 1


def test_names_that_cannot_be_recovered_are_said_to_be_so():
    hidden = report(
        make_column_transformer((FunctionTransformer(np.sin), NUMBERS)), StandardScaler()
    )
    assert hidden.coefficients.index.tolist() == ["intercept", "x0", "x1"]
    assert "could not be recovered" in str(hidden)
    passed_on = report(FunctionTransformer(lambda frame: frame.drop(columns="age")), encoder())
    assert passed_on.anova().index.tolist() == ["size", *LABELS, "residual"]


def test_a_search_takes_raw_rows_and_owns_up_to_its_selection():
    pipeline = make_pipeline(
        encoder(), make_pipeline(SelectKBest(f_regression), SweepOLSRegressor())
    )
    search = GridSearchCV(pipeline, {"pipeline__selectkbest__k": [1, 2]}).fit(X, y)
    robust = summary(search, X, y, cov="HC1")
    assert "no account of the selection" in " ".join(robust.notes)
    assert_allclose(robust.predict(X, "confidence").prediction, search.predict(X))
    assert_allclose(influence(search, X, y).fitted, search.predict(X))
    assert not report(encoder(), VarianceThreshold()).notes


def test_a_transformed_target():
    model = TransformedTargetRegressor(SweepOLSRegressor(), func=np.log, inverse_func=np.exp)
    model.fit(X[NUMBERS], y)
    assert_allclose(influence(model, X[NUMBERS], y).fitted, np.log(model.predict(X[NUMBERS])))


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="found LinearRegression"):
        summary(make_pipeline(LinearRegression()).fit(X[NUMBERS], y))
    with pytest.raises(ValueError, match="not fitted"):
        summary(make_pipeline(SweepOLSRegressor()))


def test_steps_that_name_their_output_in_their_own_way():
    without_age = FunctionTransformer(
        lambda frame: frame.drop(columns="age"),
        feature_names_out=lambda _, names: pd.Index(names).drop("age"),
    )
    expected = {"size": 1, "heat": 4, "heat_QC": 1}
    assert degrees(without_age, encoder()) == expected
    assert degrees(FrozenEstimator(encoder().fit(X))) == expected | {"age": 1}
    assert degrees(encoder(feature_name_combiner=lambda _, level: level)) == expected | {"age": 1}
    assert degrees(DictVectorizer(), data=X[NUMBERS].to_dict("records")) == {"age": 1, "size": 1}


def test_a_branch_without_names_does_not_hide_the_terms_of_the_others():
    encode = make_column_transformer(
        (FunctionTransformer(np.sin), ["size"]), (OneHotEncoder(), LABELS)
    )
    assert degrees(encode) == {"size": 1, "heat": 4, "heat_QC": 1}


@pytest.mark.parametrize("frozen", ["regressor", "pipeline", "search", "last step"])
def test_a_frozen_model_has_the_summary_of_the_model(frozen):
    pipeline = make_pipeline(StandardScaler(), SweepOLSRegressor()).fit(X[NUMBERS], y)
    model = {
        "regressor": SweepOLSRegressor().fit(X[NUMBERS], y),
        "search": GridSearchCV(pipeline, {}).fit(X[NUMBERS], y),
    }.get(frozen, pipeline)
    wrapped = FrozenEstimator(model)
    if frozen == "last step":
        wrapped = make_pipeline(pipeline[0], FrozenEstimator(pipeline[1]))
    options = {"X": X[NUMBERS], "y": y, "cov": "HC1"}
    assert str(summary(wrapped, **options)) == str(summary(model, **options))


@pytest.mark.parametrize("form", [pa.table, pa.RecordBatch.from_pandas, pl.from_pandas])
def test_clusters_from_any_frame(form):
    # As floats, these identifiers would all be equal.
    labels = pd.DataFrame({"id": 2**60 + np.arange(200) % 9, "half": np.arange(200) % 20 / 2})
    data = X[NUMBERS].assign(firm=np.arange(200) % 11, year=np.arange(200) // 25)
    model = SweepOLSRegressor().fit(data, y)

    def errors(data, clusters):
        return summary(model, data, y, cov="cluster", clusters=clusters).coefficients.std_error

    for names in ("firm", ["firm", "year"]):
        assert_allclose(errors(form(data), names), errors(data, data[names]))
    assert_allclose(errors(data, form(labels)), errors(data, labels))
    with pytest.raises(ValueError, match="names of columns of X"):
        errors(form(data), "region")


def test_a_missing_arrow_category_is_a_missing_cluster():
    labels = pa.table({"heat": pd.Categorical(X.heat.where(X.index != 5))})
    model = SweepOLSRegressor().fit(X[NUMBERS], y)
    for clusters in (labels, labels["heat"]):
        with pytest.raises(ValueError, match="missing label, first at row position 5"):
            summary(model, X[NUMBERS], y, cov="cluster", clusters=clusters)
