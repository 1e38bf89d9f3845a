"""From rows to cross-products."""

from sweepreg._reduce.blocks import DenseBlock, SparseBlock, block_type
from sweepreg._reduce.dust import dust_levels, with_profile
from sweepreg._reduce.gram import Basis, Gram, diagonal, extended_gram, rounded
from sweepreg._reduce.moments import Moments, Profile, WeightSummary
from sweepreg._reduce.passes import (
    ExactResiduals,
    reduce_exactly,
    reduce_exactly_in_basis,
    reduce_in_basis,
    reduce_plainly,
)
from sweepreg._reduce.products import CrossProducts, refuse_if_too_large
from sweepreg._reduce.rows import Layout, Names, Rows, feature_name
from sweepreg._reduce.survey import (
    MAX_FAULTS,
    check_squares,
    counted_rows,
    list_faults,
    not_finite_error,
    raise_if_not_finite,
    survey,
)
from sweepreg._reduce.tables import (
    TALL_BLOCK_ROWS,
    CodedTable,
    ColumnStore,
    DenseTable,
    Scratch,
    SparseTable,
    Table,
    as_table,
    csr_of_codes,
    dense,
    row_blocks,
    with_dense_columns,
)
