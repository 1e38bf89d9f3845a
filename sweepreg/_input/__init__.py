"""From the user's arrays, frames and arguments to columns, or to an error that names the cause."""

from sweepreg._input.arguments import (
    ColumnFinder,
    FeatureGroups,
    as_list,
    check_choice,
    columns_by_term,
    suggestion,
    term_labels,
)
from sweepreg._input.dtypes import LABEL_DTYPES, epsilon_of, read_labels
from sweepreg._input.frames import (
    Frame,
    NothingCompleteError,
    complete_rows,
    missing_in_frame,
    missing_in_table,
)
from sweepreg._input.levels import (
    BOOLEANS,
    MAX_EXACT_INTEGER,
    MISSING,
    NO_LEVELS,
    Labels,
    Level,
    Levels,
    as_levels,
    as_number,
    as_text,
    factorize_levels,
    float32_twin,
    is_text,
    reprints,
    union,
)
from sweepreg._input.matrices import (
    ColumnTable,
    as_frame,
    is_dask,
    is_frame,
    read_table,
    read_unless_labels,
    refuse_dask,
    row_labels,
    take_rows,
)
from sweepreg._input.targets import (
    cluster_codes,
    is_scalar,
    names_of,
    read_targets,
    read_weights,
    warn_if_reordered,
    zero_weights_error,
)
from sweepreg._input.text import check_factor, holds_numbers, is_decimals, mostly_numbers
