"""Held-out R² beside `LinearRegression`'s, on real tables by the usual pipelines.

For one case: ``compare("Sacramento", "PCA")``, or ``PIPELINES["PCA"](regressor)`` fitted to
``load("Sacramento")``.
"""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)

from sweepreg import SweepOLSRegressor
from tests.benchmarks.timing import header, row
from tests.datasets import r_table

FOLDS = KFold(5, shuffle=True, random_state=0)
MARGIN = 0.02
MOST_ROWS = 3000
MOST_EXPANDED_COLUMNS = 20


class Table(NamedTuple):
    package: str
    target: str
    left_out: tuple[str, ...] = ()


TABLES = {
    "mtcars": Table("datasets", "mpg"),
    "UScrime": Table("MASS", "y"),
    "Cars93": Table("MASS", "Price", ("Min.Price", "Max.Price", "Model", "Make")),
    "mpg": Table("ggplot2", "hwy", ("cty",)),
    "Hitters": Table("ISLR", "Salary"),
    "Boston": Table("MASS", "medv"),
    "concrete": Table("modeldata", "compressive_strength"),
    "Wage": Table("ISLR", "logwage", ("wage",)),
    "chem_proc_yield": Table("modeldata", "yield"),
    "meats": Table("modeldata", "fat", ("water", "protein")),
    "permeability_qsar": Table("modeldata", "permeability"),
    "Sacramento": Table("modeldata", "price"),
    "hotel_rates": Table("modeldata", "avg_price_per_room", ("arrival_date",)),
    "ames": Table("modeldata", "Sale_Price"),
}

numbers = make_column_selector(dtype_include="number")
labels = make_column_selector(dtype_exclude="number")


def load(name):
    """Return X and y. A missing label is a level; missing numbers are left to the pipeline."""
    package, target, left_out = TABLES[name]
    X = r_table(package, name).drop(columns=list(left_out)).dropna(subset=target)
    if len(X) > MOST_ROWS:
        X = X.sample(MOST_ROWS, random_state=0)
    y = X.pop(target)
    return X.fillna(dict.fromkeys(labels(X), "NA")), y


def first_numbers(X):
    return numbers(X)[:MOST_EXPANDED_COLUMNS]


def other_numbers(X):
    return numbers(X)[MOST_EXPANDED_COLUMNS:]


def scale(*steps):
    return make_pipeline(SimpleImputer(), StandardScaler(), *steps)


def encode(expansion="passthrough", sparse_output=False):
    """Scale the numbers, expand the first of them, and one-hot encode the labels."""
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=sparse_output)
    return ColumnTransformer(
        [
            ("expanded", scale(expansion), first_numbers),
            ("numbers", scale(), other_numbers),
            ("labels", one_hot, labels),
        ],
        sparse_threshold=1 if sparse_output else 0,
    )


def convert(function, **options):
    return FunctionTransformer(partial(function, **options))


def after(*steps):
    """Return the function that puts a regressor after fresh copies of these steps."""
    return lambda regressor: make_pipeline(*clone(steps), regressor)


def bagged(regressor):
    return make_pipeline(encode(), BaggingRegressor(regressor, n_estimators=5, random_state=0))


PIPELINES = {
    "scaled": after(ColumnTransformer([("numbers", scale(), numbers)])),
    "one-hot": after(encode()),
    "sparse": after(encode(sparse_output=True), convert(sparse.csr_array)),
    "polynomial": after(encode(PolynomialFeatures(2))),
    "splines": after(encode(SplineTransformer())),
    "bins": after(encode(KBinsDiscretizer(encode="onehot-dense", strategy="uniform"))),
    "kernel": after(encode(), Nystroem(random_state=0)),
    "float32": after(encode(), convert(np.asarray, dtype=np.float32)),
    "PCA": after(encode(), PCA()),
    "PCA float32": after(encode(), convert(np.asarray, dtype=np.float32), PCA()),
    "bagging": bagged,
}


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def numerical_rank(centred, singular_values, dtype):
    """Judge the rank on standardised columns, so that no real direction is cut.

    Standardising also passes columns of pure rounding, such as PCA's last. A solver that kept
    them would seem to excuse that fault, so they are cut where a wide gap sets them apart.
    """
    norms = linalg.norm(centred, axis=0)
    standardised = linalg.svdvals(centred[:, norms > 0] / norms[norms > 0])
    rank = np.sum(standardised > 1e-13 * standardised[0])
    # In float32, PCA's null components reach three epsilons of its first.
    rounding = max(4 * np.finfo(dtype).eps, max(centred.shape) * np.finfo(float).eps)
    n_clear = np.sum(singular_values > rounding * singular_values[0])
    if n_clear < rank and singular_values[n_clear - 1] > 100 * singular_values[n_clear]:
        return n_clear
    return rank


class ExactLeastSquares(RegressorMixin, BaseEstimator):
    """The minimum-norm solution, by SciPy's SVD of the dense, centred matrix in float64."""

    def fit(self, X, y):
        centred = dense(X).astype(float)
        means = centred.mean(axis=0)
        centred -= means
        left, values, right = linalg.svd(centred, full_matrices=False, lapack_driver="gesvd")
        rank = numerical_rank(centred, values, X.dtype)
        self.coef_ = right[:rank].T @ (left[:, :rank].T @ (y - y.mean()) / values[:rank])
        self.intercept_ = y.mean() - means @ self.coef_
        return self

    def predict(self, X):
        return dense(X) @ self.coef_ + self.intercept_


class Score(NamedTuple):
    """Means over the folds: held-out R², and training RSS as a share of the total."""

    r2: float
    unexplained: float


class Comparison(NamedTuple):
    """Only a loss has `exact`, and only a loss on sparse input has `densified`."""

    ours: Score
    theirs: Score
    exact: Score | None = None
    densified: Score | None = None

    @property
    def is_loss(self):
        return not self.ours.r2 >= self.theirs.r2 - MARGIN

    @property
    def fits_as_closely(self):
        return self.ours.unexplained <= self.theirs.unexplained * (1 + 1e-6) + 1e-12

    @property
    def least_squares_is_the_cause(self):
        margin = MARGIN * max(1, abs(self.exact.r2))
        return self.fits_as_closely and self.ours.r2 >= self.exact.r2 - margin


def unexplained(model, X, y):
    if isinstance(model, BaggingRegressor):
        # Each member minimises the RSS of its own sample. Their average minimises nothing.
        members = zip(model.estimators_, model.estimators_samples_, strict=True)
        return np.mean([unexplained(member, X[rows], y[rows]) for member, rows in members])
    return 1 - r2_score(y, model.predict(X))


def transformed_folds(table, pipeline):
    """Yield each fold's training X and y and held-out X and y, as the regressor gets them."""
    X, y = load(table)
    y = y.to_numpy(float)
    for train, test in FOLDS.split(X):
        steps = PIPELINES[pipeline](LinearRegression())[:-1]
        yield steps.fit_transform(X.iloc[train]), y[train], steps.transform(X.iloc[test]), y[test]


def score(regressor, pipeline, folds):
    results = []
    for X, y, X_held, y_held in folds:
        model = PIPELINES[pipeline](regressor)[-1].fit(X, y)
        results.append([r2_score(y_held, model.predict(X_held)), unexplained(model, X, y)])
    return Score(*np.mean(results, axis=0).tolist())


def compare(table, pipeline):
    # Rare levels and constant columns make many of these steps warn, in every fold.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        folds = list(transformed_folds(table, pipeline))
        result = Comparison(
            score(SweepOLSRegressor(), pipeline, folds), score(LinearRegression(), pipeline, folds)
        )
        if not result.is_loss:
            return result
        result = result._replace(exact=score(ExactLeastSquares(), pipeline, folds))
        if sparse.issparse(folds[0][0]):
            folds = [tuple(map(dense, fold)) for fold in folds]
            result = result._replace(densified=score(LinearRegression(), pipeline, folds))
        return result


def shown(r2):
    return f"{r2:.2f}" if abs(r2) < 100 else f"{r2:.0e}"


def cell(result):
    ours = shown(result.ours.r2)
    return f"{f'**{ours}**' if result.is_loss else ours} / {shown(result.theirs.r2)}"


def print_losses(losses):
    header(
        f"Losses of more than {MARGIN} in held-out R²",
        "table",
        "pipeline",
        "sweepreg",
        "`LinearRegression`",
        "the same, densified",
        "exact SVD",
        "training RSS/TSS, ours / theirs",
        "ours at or below",
        "cause",
    )
    for (table, pipeline), result in losses.items():
        row(
            table,
            pipeline,
            shown(result.ours.r2),
            shown(result.theirs.r2),
            shown(result.densified.r2) if result.densified else "",
            shown(result.exact.r2),
            f"{result.ours.unexplained:.4g} / {result.theirs.unexplained:.4g}",
            "yes" if result.fits_as_closely else "**no**",
            "least squares" if result.least_squares_is_the_cause else "**unexplained**",
        )


def pipelines():
    header("Held-out R², sweepreg / `LinearRegression`", "table", "rows × columns", *PIPELINES)
    losses = {}
    for table in TABLES:
        results = {(table, pipeline): compare(table, pipeline) for pipeline in PIPELINES}
        n_rows, n_columns = load(table)[0].shape
        row(table, f"{n_rows:,} × {n_columns:,}", *map(cell, results.values()))
        losses |= {case: result for case, result in results.items() if result.is_loss}
    print_losses(losses)
