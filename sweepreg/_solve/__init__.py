"""From cross-products to the least-squares solution."""

from sweepreg._solve.aliases import AliasEquation, Baselines, without_noise
from sweepreg._solve.constraints import minimum_norm_fit, nonnegative_fit
from sweepreg._solve.factorization import Pivoting
from sweepreg._solve.noise import AliasLimits, Noise, inherited_noise, perfect_floor, residual_noise
from sweepreg._solve.rank import GramSchmidtSelection
from sweepreg._solve.refinement import MOST_ROUNDS, FirstPass
from sweepreg._solve.solution import Solution, residual_df
from sweepreg._solve.solver import reduce_batch, restore, solve_products, solve_rows
from sweepreg._solve.sweeping import sweep, sweep_in_order
from sweepreg._solve.wide import Interpolation, WideProducts, WideSolution, interpolate
