"""Functions of a whole column: polynomials, splines and scaling, equal to R's.

What they learn in training is a list of numbers, so that a saved model depends on no other
library's private state. Each gets it from `remember`, which calls its argument on the training
values the first time and returns the same list ever after.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from sweepreg._numerics import Array
from sweepreg._reduce import refuse_if_too_large

Remember: TypeAlias = Callable[[Callable[[Array], Any]], list[float]]


def center(x: Array, remember: Remember) -> Array:
    return x - remember(lambda sample: [sample.mean()])[0]


def scale(x: Array, remember: Remember) -> Array:
    def learn(sample: Array) -> list[float]:
        return [sample.mean(), sample.std(ddof=1) if np.ptp(sample) else 1.0]

    mean, deviation = remember(learn)
    return (x - mean) / deviation


def poly(x: Array, remember: Remember, degree: int = 1, raw: bool = False) -> Array:
    """Orthonormal polynomials, by the three-term recurrence of Forsythe (1957)."""
    degree = _count("degree", degree, 1)
    if raw:
        return np.asarray(x[:, None] ** np.arange(1, degree + 1))

    def learn(sample: Array) -> list[float]:
        _require_distinct(sample, degree + 1)
        state = [sample.mean(), len(sample) ** 0.5]
        centred = sample - state[0]
        previous = np.zeros(len(sample))
        current = np.full(len(sample), 1 / state[1])
        for _ in range(degree):
            centre = centred @ current**2
            following = (centred - centre) * current - state[-1] * previous
            state += [centre, np.linalg.norm(following)]
            previous = current
            current = following / state[-1]
        return state

    # The mean and the constant's norm, and then a centre and a norm for each degree.
    state = remember(learn)
    columns = [np.zeros(len(x)), np.full(len(x), 1 / state[1])]
    for before, centre, norm in zip(state[1::2], state[2::2], state[3::2], strict=False):
        columns.append(((x - state[0] - centre) * columns[-1] - before * columns[-2]) / norm)
    return np.array(columns[2:]).T


def bs(
    x: Array,
    remember: Remember,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Array:
    """B-splines, less the first. Beyond the bounds, the outer polynomials go on."""
    degree = _count("degree", degree, 1)
    n_inner = 0 if df is None else _count("df", df, degree) - degree
    breaks = remember(lambda sample: _breaks(sample, n_inner, knots, lower_bound, upper_bound))
    return np.asarray(_b_splines(breaks, degree)(x)[:, 1:])


def ns(
    x: Array,
    remember: Remember,
    df: int = 1,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Array:
    """Natural cubic splines: those with no curvature at the bounds, and straight beyond."""
    n_inner = _count("df", df, 1) - 1
    breaks = remember(lambda sample: _breaks(sample, n_inner, knots, lower_bound, upper_bound))
    splines = _b_splines(breaks, 3)
    basis = _straight_beyond(splines, x, breaks)
    curvatures = splines([breaks[0], breaks[-1]], nu=2)[:, 1:]
    return np.asarray(basis[:, 1:] @ np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:])


def cr(x: Array, remember: Remember, df: int) -> Array:
    """Natural cubic splines as in patsy: each is 1 at one knot, and 0 at the others."""
    from scipy.interpolate import CubicSpline

    n_inner = _count("df", df, 2) - 2
    breaks = remember(lambda sample: _breaks(np.unique(sample), n_inner, None, None, None))
    return _straight_beyond(CubicSpline(breaks, np.eye(len(breaks)), bc_type="natural"), x, breaks)


def cc(
    x: Array,
    remember: Remember,
    df: int,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Array:
    """Cyclic cubic splines like those of `cr`, whose period runs from one bound to the other."""
    bounds = (lower_bound, upper_bound)
    n_inner = _count("df", df, 2) - 1
    breaks = remember(lambda sample: _breaks(np.unique(sample), n_inner, None, *bounds))
    widths = np.diff(breaks)
    wrapped = breaks[0] + (x - breaks[0]) % (breaks[-1] - breaks[0])
    piece = np.searchsorted(breaks[1:-1], wrapped)
    share = ((wrapped - np.take(breaks, piece)) / widths[piece])[:, None]
    values = np.eye(len(widths))
    curvatures = _cyclic_curvatures(widths)
    basis = np.zeros((len(x), len(widths)))
    for knot, weight in [(piece, 1 - share), ((piece + 1) % len(widths), share)]:
        bend = (weight**3 - weight) * widths[piece, None] ** 2 / 6
        basis += weight * values[knot] + bend * curvatures[knot]
    return basis


TRANSFORMS: dict[str, Callable[..., Array]] = {
    function.__name__: function for function in (bs, cc, center, cr, ns, poly, scale)
}
BASES = ("bs", "cc", "cr", "ns", "poly")
"""The transforms that give a matrix."""


def _straight_beyond(splines: Any, x: Array, breaks: list[float]) -> Array:
    """Evaluate splines, continued along their tangents beyond the bounds."""
    inside = np.clip(x, breaks[0], breaks[-1])
    basis: Array = splines(inside)
    beyond = np.flatnonzero(inside != x)
    basis[beyond] += splines(inside[beyond], nu=1) * (x - inside)[beyond, None]
    return basis


def _cyclic_curvatures(widths: Array) -> Array:
    """Return each cyclic spline's second derivative at each knot, as knots by splines.

    With two knots, which are neighbours twice over, this equals patsy's and not SciPy's.
    """
    before = np.roll(widths, 1)
    left = np.diag((before + widths) / 3)
    right = np.diag(-1 / before - 1 / widths)
    for i, width in enumerate(before):
        left[i, i - 1] = left[i - 1, i] = width / 6
        right[i, i - 1] = right[i - 1, i] = 1 / width
    return np.linalg.solve(left, right)


def _breaks(sample: Array, n_inner: int, knots: Any, lower: Any, upper: Any) -> list[float]:
    """Return the bounds, with the knots between them: by default, at quantiles."""
    lower = sample.min() if lower is None else lower
    upper = sample.max() if upper is None else upper
    if not lower < upper:
        raise ValueError(f"a spline needs a range of values, but has only {lower:g} to {upper:g}")
    if knots is None:
        inside = sample[(lower <= sample) & (sample <= upper)]
        if n_inner and not len(inside):
            raise ValueError("no training value lies between the bounds")
        knots = np.quantile(inside, np.arange(1, n_inner + 1) / (n_inner + 1))
    # A knot at a bound, as when most values are 0, would add a column of zeros.
    return [lower, *(knot for knot in np.sort(np.ravel(knots)) if lower < knot < upper), upper]


def _b_splines(breaks: list[float], degree: int) -> Any:
    """Return the function that evaluates all the B-splines on these breakpoints."""
    from scipy.interpolate import BSpline

    knots = np.pad(breaks, degree, mode="edge")
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)


def _count(name: str, value: Any, least: int) -> int:
    """Return an argument as a whole number, once it is checked."""
    if not (isinstance(value, int | float) and value % 1 == 0 and value >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {value!r}")
    refuse_if_too_large(int(value))
    return int(value)


def _require_distinct(sample: Array, count: int) -> None:
    if len(np.unique(sample[: 100 * count])) >= count:  # the first few usually settle it
        return
    if (found := len(np.unique(sample))) < count:
        raise ValueError(f"it needs {count} distinct values, but the training rows have {found}")
