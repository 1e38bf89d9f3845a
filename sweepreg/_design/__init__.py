"""From what users pass to the rows that the core reads, or to an error that says why not."""

from sweepreg._design.clusters import cluster_codes
from sweepreg._design.design import Design, read_training
from sweepreg._design.lineage import design_after, selects_by_target
from sweepreg._design.routes import check_collection, map_lazily, r2_score, reduce_data
from sweepreg._design.tables import Numeric, index_of, is_dask, refuse_dask
from sweepreg._design.terms import ColumnFinder, FeatureGroups, as_list
from sweepreg._design.training import check_choice, read_targets, read_weights, zero_weights_error
