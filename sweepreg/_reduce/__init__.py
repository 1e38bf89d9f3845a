"""From rows to cross-products."""

from sweepreg._reduce.blocks import DenseBlock, SparseBlock, block_type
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
from sweepreg._reduce.rows import (
    ColumnStore,
    Layout,
    Names,
    Rows,
    Scratch,
    Table,
    copy_rows,
    dense,
    feature_name,
    row_blocks,
)
from sweepreg._reduce.survey import (
    check_squares,
    counted_rows,
    not_finite_error,
    raise_if_not_finite,
    survey,
    with_profile,
)
from sweepreg._reduce.tables import CodedTable, csr_of_codes
