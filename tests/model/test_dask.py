import os
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from sweepreg import SweepOLSRegressor
from tests import problems
from tests.exact import digits_of, exact_fit
from tests.helpers import forbidden

X, y, weights = problems.correlated(np.random.default_rng(0), 3000)
FRAME = pd.DataFrame(X).add_prefix("f").assign(y=y, w=weights)
NAMES = list(FRAME.columns[:-2])


@pytest.fixture(scope="module")
def exact():
    return exact_fit(X, y, weights)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        yield c


def unknown_sizes(values, chunk):
    array = da.from_array(values, chunks=(chunk, *values.shape[1:]))
    return array[da.ones(len(values), chunks=chunk, dtype=bool)]


def frames(npartitions=5):
    frame = dd.from_pandas(FRAME, npartitions=npartitions)
    return frame[NAMES], frame.y, frame.w


def with_empty_partitions():
    padded = pd.concat([FRAME.assign(w=-1.0), FRAME], ignore_index=True)
    frame = dd.from_pandas(padded, npartitions=7).query("w >= 0")
    return frame[NAMES], frame.y, frame.w


def shuffled():
    frame = dd.from_pandas(FRAME, npartitions=4).shuffle("f0")
    return frame[NAMES], frame.y, frame.w


COLLECTIONS = {
    "arrays": lambda: (da.from_array(X, (700, 4)), da.from_array(y, 450), da.from_array(weights)),
    "y in memory": lambda: (da.from_array(X, (100, 9)), y, weights),
    "unknown sizes": lambda: (unknown_sizes(X, 800), unknown_sizes(y, 900), weights),
    "unknown and unlike": lambda: tuple(map(unknown_sizes, (X, y, weights), (800, 900, 800))),
    "frames": frames,
    "frames, unlike": lambda: (frames(3)[0], frames(7)[1], da.from_array(weights, 999)),
    "empty partitions": with_empty_partitions,
    "shuffled": shuffled,
}


@pytest.mark.parametrize("form", COLLECTIONS)
def test_any_chunking_equals_one_fit(form, exact):
    assert digits_of(SweepOLSRegressor().fit(*COLLECTIONS[form]()), exact) >= 10


@pytest.mark.parametrize("form", ["arrays", "frames, unlike"])
def test_on_a_cluster(client, form, exact):
    with client.as_current():
        data = COLLECTIONS[form]()
        model = SweepOLSRegressor().fit(*data)
        assert_allclose(model.score(*data), model.r2_)
    assert digits_of(model, exact) >= 10


def test_a_worker_that_dies_mid_fit_changes_nothing(client, exact, tmp_path):
    marker = tmp_path / "died"

    def die_once(block, block_id=None):
        if block_id[0] == 6 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    doomed = da.from_array(X, (300, 9)).map_blocks(die_once, meta=X[:0])
    with client.as_current():
        model = SweepOLSRegressor().fit(doomed, y, weights)
    # A cluster that is closed while it restarts a worker can hang.
    client.wait_for_workers(2, timeout=120)
    assert marker.exists()
    assert digits_of(model, exact) >= 10


KEYED = FRAME.assign(key=np.arange(3000) % 7)
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("key"),
    "merge": lambda frame: frame.merge(
        dd.from_pandas(pd.DataFrame({"key": range(7)}), npartitions=3), on="key", broadcast=False
    ),
}
SAFE = {
    "columns": lambda frame: (frame[NAMES], frame.y, frame.w),
    "persisted": lambda frame: [data.values for data in SAFE["columns"](frame.persist())],
    "one array": lambda frame: (
        (array := frame[[*NAMES, "y", "w"]].values)[:, :-2],
        array[:, -2],
        array[:, -1],
    ),
}
UNSAFE = {
    "values": lambda frame: (frame[NAMES].values, frame.y.values),
    "X persisted": lambda frame: (frame[NAMES].persist(), frame.y),
    "y computed": lambda frame: (frame[NAMES], frame.y.compute()),
    "weights": lambda frame: (frame[NAMES], frame.y, frame.w.values),
}


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    """Each has its own way to shuffle."""
    if request.param == "threads":
        yield
    else:
        client = request.getfixturevalue("client")
        with client.as_current(), dask.config.set({"dataframe.shuffle.method": "p2p"}):
            yield


@pytest.mark.filterwarnings("error:X and")
@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("way", SAFE)
def test_the_safe_ways_pair_the_rows_of_a_shuffle(scheduler, shuffle, way, exact):
    data = SAFE[way](SHUFFLES[shuffle](dd.from_pandas(KEYED, npartitions=4)))
    assert digits_of(SweepOLSRegressor().fit(*data), exact) >= 10


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("way", UNSAFE)
def test_separate_runs_of_a_shuffle_get_a_warning(scheduler, shuffle, way):
    data = UNSAFE[way](SHUFFLES[shuffle](dd.from_pandas(KEYED, npartitions=4)))
    with pytest.warns(UserWarning, match="same run of a Dask shuffle.*persist that whole frame"):
        SweepOLSRegressor().fit(*data)


REORDERED = {
    "within blocks": lambda column: column.map_partitions(lambda part: part.iloc[::-1]),
    "across blocks": lambda column: column.partitions[::-1],
    "in memory": lambda column: column.compute().sample(frac=1, random_state=0),
}


@pytest.mark.filterwarnings("error:X and")
@pytest.mark.parametrize("order", REORDERED)
@pytest.mark.parametrize("name", ["y", "sample_weight"])
@pytest.mark.parametrize("method", ["fit", "partial_fit", "score"])
def test_the_same_labels_in_another_order_are_refused(order, name, method):
    data = dict(zip(["X", "y", "sample_weight"], frames(), strict=True))
    data[name] = REORDERED[order](data[name])
    model = SweepOLSRegressor().fit(FRAME[NAMES], y)
    with pytest.raises(ValueError, match=f"X and {name} have the same index labels in a different"):
        getattr(model, method)(**data)


def test_unrelated_labels_are_paired_by_position(exact):
    features = frames(3)[0].reset_index(drop=True)
    target = frames(7)[1].reset_index(drop=True)
    shifted = pd.Series(weights, index=np.arange(3000) / 2)
    assert digits_of(SweepOLSRegressor().fit(features, target, shifted), exact) >= 10


@pytest.mark.parametrize("form", [lambda data: data, lambda data: da.from_array(data, 450)])
@pytest.mark.parametrize("name", ["y", "sample_weight"])
def test_a_mask_counts_as_missing(form, name):
    data = {"y": y, "sample_weight": weights}
    data[name] = form(np.ma.masked_array(data[name], np.arange(3000) == 1000))
    with pytest.raises(ValueError, match=f"{name} contains NaN|NaN.*{name}"):
        SweepOLSRegressor().fit(da.from_array(X, (700, 9)), **data)


def test_an_xarray_of_dask_blocks_is_a_collection(exact):
    data = [xarray.DataArray(array) for array in COLLECTIONS["arrays"]()]
    model = SweepOLSRegressor().fit(*data)
    assert digits_of(model, exact) >= 10
    assert isinstance(model.predict(data[0]), da.Array)


@pytest.mark.parametrize("form", ["arrays", "unknown sizes", "empty partitions"])
@pytest.mark.parametrize("target", [y, np.c_[y, -y]])
def test_predictions_stay_lazy(form, target):
    lazy = COLLECTIONS[form]()[0]
    local = FRAME[NAMES] if isinstance(lazy, dd.DataFrame) else X
    model = SweepOLSRegressor().fit(local, target)
    with dask.config.set(scheduler=forbidden):
        predictions = model.predict(lazy)
        estimable = model.is_estimable(lazy)
    expected = model.predict(local)
    model.fit(local, -target)
    assert_allclose(predictions.compute(), expected, 1e-8)
    assert_array_equal(estimable.compute(), np.ones(3000, bool))
    assert_allclose(model.score(lazy, target, weights), model.score(local, target, weights))


def test_partial_fit_takes_a_collection_too(exact):
    model = SweepOLSRegressor().fit(X[:100], y[:100], weights[:100])
    model.partial_fit(da.from_array(X[100:], (1000, 9)), y[100:], weights[100:])
    assert digits_of(model, exact) >= 10


def test_what_is_wrong_or_unsupported_says_so():
    features, target, _ = frames()
    with pytest.raises(ValueError, match="X has 3,000 rows and y has 10"):
        SweepOLSRegressor().fit(features, y[:10])
    with pytest.raises(ValueError, match=r"block \d.*'f2' of X contains NaN"):
        SweepOLSRegressor().fit(features.assign(f2=np.nan), target)
    with dask.config.set(scheduler=forbidden):
        with pytest.raises(TypeError, match="y is a Dask collection"):
            SweepOLSRegressor().fit(X, target)
        with pytest.raises(ValueError, match="limit"):
            SweepOLSRegressor().fit(da.zeros((10**6, 20_000)), da.zeros(10**6))


def test_nothing_optional_is_imported_unless_used():
    code = (
        "import sys, sweepreg; sweepreg.SweepOLSRegressor().fit([[0], [1], [3]], [0, 1, 1]);"
        "assert not {'dask', 'matplotlib', 'polars', 'tqdm'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
