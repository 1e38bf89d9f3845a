"""From cross-products to the least-squares solution."""

from sweepreg._solve.absorbing import Absorber, refuse_if_too_many_levels
from sweepreg._solve.aliases import without_noise
from sweepreg._solve.factorization import Pivoting
from sweepreg._solve.gram_schmidt import Leftmost
from sweepreg._solve.interpolation import Interpolation, interpolate
from sweepreg._solve.min_norm import minimum_norm_fit
from sweepreg._solve.noise import AliasLimits, Noise
from sweepreg._solve.nonnegative import nonnegative_fit
from sweepreg._solve.precedence import Baselines
from sweepreg._solve.refinement import FirstPass
from sweepreg._solve.solution import Solution, residual_df
from sweepreg._solve.solver import reduce_batch, restore, solve_products, solve_rows
from sweepreg._solve.sweeping import sweep
from sweepreg._solve.tableau import NoiseLevels, ResidualSums, Tableau, vectors_of
from sweepreg._solve.wide import WideProducts, WideSolution
