"""Tables with text, beside an encoder and `LinearRegression`, and beside glum."""

from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from sweepreg import SweepOLSRegressor
from tests.benchmarks.timing import compare, header
from tests.datasets import ames, encoder, r_table

PEER = "`OneHotEncoder` and `LinearRegression`"


def real_tables():
    flights = r_table("nycflights13", "flights").dropna(subset=["arr_delay"])
    X = flights[["dep_delay", "distance", "air_time", "carrier", "origin", "dest", "month"]]
    yield "flights", X.astype({"month": "category"}), flights.arr_delay, 4
    diamonds = r_table("ggplot2", "diamonds")
    yield "diamonds", diamonds.drop(columns="price"), diamonds.price, 3
    yield "Ames", *ames(), 2.5


def tables():
    header("Tables with factors", "task", "time", "peer", "times faster")
    for name, X, y, target in real_tables():
        one_table(f"{name}, {len(X):,}×{X.shape[1]}", X, y, target)


def one_table(name, X, y, target):
    ours = SweepOLSRegressor()
    peer = make_pipeline(encoder(), LinearRegression())
    compare(f"`fit`, {name}", lambda: ours.fit(X, y).pvalues_, PEER, lambda: peer.fit(X, y), target)
    compare("`predict`", lambda: ours.predict(X), PEER, lambda: peer.predict(X))
    row = X[:1]
    compare("`predict`, one row", lambda: ours.predict(row), PEER, lambda: peer.predict(row))
    categories = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    # glum cannot solve aliased columns without some penalty.
    glum = GeneralizedLinearRegressor(alpha=1e-9 * ours.aliased_mask_.any(), drop_first=True)
    compare(
        "`fit`, category dtypes",
        lambda: ours.fit(categories, y).pvalues_,
        "glum",
        lambda: glum.fit(categories, y),
        2,
    )
