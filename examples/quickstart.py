"""Fit the diabetes data with `sex` fully one-hot encoded, so that one column is aliased."""

from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sweepreg import SweepOLSRegressor, summary

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].astype(int)

encode = make_column_transformer(
    (OneHotEncoder(), ["sex"]), remainder="passthrough", verbose_feature_names_out=False
)
model = make_pipeline(encode, SweepOLSRegressor()).fit(X, y)

print(summary(model))
