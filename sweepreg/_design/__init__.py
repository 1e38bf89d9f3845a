"""From the user's data to numeric rows, with errors that say what is wrong with them."""

from sweepreg._design.absorption import Absorption, Effects, absorb, join, keeping
from sweepreg._design.arguments import ColumnFinder, as_list, check_choice, suggestion
from sweepreg._design.batches import Batch, NoRows
from sweepreg._design.clusters import cluster_codes
from sweepreg._design.coding import Coding
from sweepreg._design.design import Design, Options
from sweepreg._design.encoders import missing_as_level, unseen_levels
from sweepreg._design.expressions import Expression
from sweepreg._design.factors import Levels
from sweepreg._design.formula import Formula
from sweepreg._design.frames import Frame
from sweepreg._design.grid import Grid
from sweepreg._design.groupings import Grouping
from sweepreg._design.level_values import (
    MAX_EXACT_INTEGER,
    as_levels,
    as_number,
    float32_twin,
    is_text,
    reprints,
)
from sweepreg._design.lineage import design_after, selects_by_target
from sweepreg._design.routes import map_lazily, r2_score, reduce_data, take_columns
from sweepreg._design.samples import Request, Sample, read_again, read_training
from sweepreg._design.tables import Numeric, is_dask, is_frame, refuse_dask, row_labels
from sweepreg._design.terms import FeatureGroups
from sweepreg._design.training import (
    read_targets,
    read_weights,
    warn_if_reordered,
    zero_weights_error,
)
from sweepreg._design.variables import Variables
