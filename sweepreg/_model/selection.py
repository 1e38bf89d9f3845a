"""What a model keeps of the search that chose its terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sweepreg._numerics import Array, Indices, cached_property, given


class Rivals(NamedTuple):
    """The models that the selected one narrowly beats: all that inference needs of a search.

    Each rival would win inside an ellipsoid of the selected fit's effects. It has a run of the
    rows of `weights @ effects - centres`, and wins if their squares sum to less than its bound.
    Nothing here says which columns a rival has.
    """

    weights: Array
    centres: Array
    starts: Indices
    """Where each rival's rows begin."""
    bounds: Array
    lacking: Indices
    """The term that each lacks, numbered from 0 among those that have rivals. It is sorted."""
    sigma2: float
    """An estimate of the error variance that the search has not shrunk."""
    df: float


def crossings(squares: Array, products: Array, margins: Array) -> tuple[Array, Array]:
    """Return where a line enters and leaves an ellipsoid, or NaN if it does not.

    Those are the near and the far root of `squares * t**2 + 2 * products * t + margins`.
    """
    with np.errstate(all="ignore"):
        root = np.sqrt(products**2 - squares * margins)
        larger = -products - np.copysign(root, products)
        return margins / larger, larger / squares


@dataclass(frozen=True, eq=False)
class Selection:
    """How a search came to the design's support."""

    path: dict[str, Array]
    score_name: str
    find_rivals: Callable[[], Rivals | None]

    @cached_property
    def rivals(self) -> Rivals | None:
        """None for a search that was saved in format 1."""
        return self.find_rivals()

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep the fit of all candidates, which may give the rows away, out of any pickle."""
        return Selection, (self.path, self.score_name, partial(given, self.rivals))
