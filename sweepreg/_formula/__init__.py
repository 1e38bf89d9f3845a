"""From a formula and a table to the model's columns: parsing, evaluation, coding and the design."""

from sweepreg._formula.coding import Coding, ModelMatrix, Term
from sweepreg._formula.design import Design, HasDesign, Options
from sweepreg._formula.expressions import Expression
from sweepreg._formula.grid import Grid
from sweepreg._formula.parsing import Formula, columns_of
from sweepreg._formula.recoding import recoding
from sweepreg._formula.samples import (
    Request,
    Sample,
    complete_frame,
    declared_factors,
    find_formula,
    numeric_rows,
    read_again,
    read_batch,
    read_refit,
    read_scored,
    read_training,
    require_target,
)
from sweepreg._formula.schema import Schema
