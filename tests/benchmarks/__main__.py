"""Print the speed and accuracy tables: `python -m tests.benchmarks [table ...]`."""

import sys

from tests.benchmarks import (
    absorbing,
    accuracy,
    checking,
    coverage,
    experiments,
    fitting,
    pipelines,
    scaling,
    selecting,
    tables,
    terms,
    using,
    wide,
)

TABLES = [
    accuracy.accuracy,
    pipelines.pipelines,
    scaling.streams,
    fitting.shapes,
    fitting.smooth_columns,
    fitting.inputs,
    wide.wide,
    tables.tables,
    terms.terms,
    absorbing.absorbing,
    using.everyday_calls,
    using.inference,
    checking.checking,
    selecting.selection,
    experiments.experiments,
    coverage.coverage,
    scaling.dask_cluster,
]

if __name__ == "__main__":
    by_name = {table.__name__: table for table in TABLES}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"Unknown table {unknown.pop()!r}. Choose from: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
