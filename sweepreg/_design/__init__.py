"""From the user's data to numeric rows, with errors that say what is wrong with them."""

from sweepreg._design.arguments import ColumnFinder, as_list, check_choice
from sweepreg._design.clusters import cluster_codes
from sweepreg._design.design import Design, read_training
from sweepreg._design.lineage import design_after, selects_by_target
from sweepreg._design.routes import check_collection, map_lazily, r2_score, reduce_data
from sweepreg._design.tables import Numeric, index_of, is_dask, refuse_dask
from sweepreg._design.terms import FeatureGroups
from sweepreg._design.training import read_targets, read_weights, zero_weights_error
