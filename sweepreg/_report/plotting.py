"""Axes, scatter plots and point labels, for all plots. matplotlib is imported only on use."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweepreg._model import FittedModel
from sweepreg._numerics import Array, Indices

GUIDE: dict[str, Any] = {"color": "0.35", "linewidth": 1, "linestyle": "--"}

# Beyond so many points, one is drawn for each occupied cell of a square grid.
_MOST_POINTS = 5000
_GRID_SIDE = 160
_MOST_LABELS = 3
_LONGEST_LABEL = 24

# Where a label may go, best first: directions and distances from its point, in typographic points.
_DIRECTIONS = np.array([(1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1), (0, 1), (0, -1)])
_DISTANCES = (5, 12, 22, 36)
_CLEARANCE = 3

_LABEL = {
    "fontsize": "x-small",
    "ha": "center",
    "va": "center",
    "parse_math": False,
    "in_layout": False,
    "bbox": {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
}
_LEADER = {"arrowstyle": "-", "color": "0.4", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 2}


def pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib, which is sweepreg's 'plot' extra: pip install matplotlib"
        ) from error
    return pyplot


def new_axes(count: int) -> list[Any]:
    columns = count if count <= 3 else -(-count // 2)
    rows = -(-count // columns)
    figure = pyplot().figure(figsize=(4.4 * columns, 3.6 * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def set_titles(ax: Any, title: str, x: str, y: str) -> None:
    ax.set_title(title)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def choose_target(model: FittedModel, y: Any, target: int | None) -> tuple[int, str]:
    """Return the position of the target to show, and its name."""
    count = model.fit.layout.n_targets
    if target not in range(count) and (count > 1 or target is not None):
        raise ValueError(f"The model has {count} target(s). Pass target, from 0 to {count - 1}.")
    k = target or 0
    name = y.columns[k] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    name = responses[k] if (responses := model.design.responses) else name
    return k, f"{name or 'y'}{' (transformed)' if model.design.target_steps else ''}"


class Points(NamedTuple):
    """What `scatter` drew, for `label_extremes`."""

    drawn: Array
    """The x and y of each point in the plot."""
    extremes: Indices
    """The rows to label, the most extreme first."""
    anchors: Array
    """Their x and y."""


def scatter(ax: Any, x: Array, y: Array, extremity: Array) -> Points:
    """Draw the finite points. Of very many, those that would cover each other are drawn once."""
    shown = drawn = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    style: dict[str, Any]
    if len(shown) <= _MOST_POINTS:
        style = {"s": 22, "alpha": 0.8} if len(shown) < 200 else {"s": 9, "alpha": 0.45}
    else:
        chosen, counts = _one_per_cell(x[shown], y[shown])
        drawn = shown[chosen]
        shade = np.log(counts) / np.log(max(counts.max(), 2))
        style = {"c": shade, "s": 7, "vmin": -0.3, "vmax": 1.1, "rasterized": True}
    ax.scatter(x[drawn], y[drawn], linewidths=0, **style)
    rows = shown[extremity[shown] > 0]
    if len(rows) > _MOST_LABELS:
        rows = rows[np.argpartition(-extremity[rows], _MOST_LABELS)[:_MOST_LABELS]]
    rows = rows[np.argsort(-extremity[rows])]
    return Points(np.c_[x[drawn], y[drawn]], rows, np.c_[x[rows], y[rows]])


def _one_per_cell(x: Array, y: Array) -> tuple[Indices, Indices]:
    """Pick a point from every occupied cell of a fine grid, and count the cell's points."""
    cells = _cells(x, _GRID_SIDE) * _GRID_SIDE + _cells(y, _GRID_SIDE)
    counts = np.bincount(cells)
    chosen = np.zeros(len(counts), dtype=np.intp)
    chosen[cells] = np.arange(len(cells))
    occupied = np.flatnonzero(counts)
    occupied = occupied[np.argsort(counts[occupied], kind="stable")]
    return chosen[occupied], counts[occupied]


def _cells(values: Array, count: int) -> Indices:
    """Return each value's bin, among `count` of equal width."""
    scaled = (values - values.min()) * (count / (np.ptp(values) or 1))
    cells: Indices = np.minimum(scaled, count - 1).astype(np.intp)
    return cells


def label_extremes(ax: Any, points: Points, labels: pd.Index) -> None:
    """Put each label in the nearest free place, or leave it out. The axes must be complete."""
    ax.autoscale_view()
    space = _Space(ax, points.drawn)
    names = labels[points.extremes]
    # As text, dates at midnight lose their time of day.
    names = names.astype(str) if isinstance(names, pd.DatetimeIndex) else names
    for name, anchor in zip(map(str, names), points.anchors, strict=True):
        text = shortened(name, _LONGEST_LABEL)
        label = ax.annotate(text, anchor, (0, 0), textcoords="offset points", **_LABEL)
        place = space.claim(label.get_window_extent())
        if place is not None and place.is_beside:
            label.set_position(place.offset)
            continue
        label.remove()
        if place is not None:
            style = _LABEL | {"arrowprops": _LEADER}
            ax.annotate(text, anchor, place.offset, textcoords="offset points", **style)


class _Place(NamedTuple):
    """Where a label goes."""

    offset: Array
    """From the point to the middle of its label, in typographic points."""
    is_beside: bool
    """Whether it plainly belongs to the point, with no line between them."""


class _Space:
    """What the points, the labels and their lines take up of some axes, in pixels."""

    def __init__(self, ax: Any, points: Array) -> None:
        self._frame = ax.bbox
        self._scale = ax.figure.dpi / 72
        self._dots = ax.transData.transform(points)
        self._boxes: list[Any] = []

    def claim(self, box: Any) -> _Place | None:
        """Find room for a box that is now centred on its point."""
        anchor = (box.min + box.max) / 2
        for distance, direction in itertools.product(_DISTANCES, _DIRECTIONS):
            offset = direction * (box.size / 2 + distance * self._scale / np.hypot(*direction))
            moved = box.translated(*offset)
            line = anchor + np.linspace(0, 1, 30)[:, None] * offset
            if self._is_free(moved) and not any(each.count_contains(line) for each in self._boxes):
                self._boxes.append(moved)
                self._dots = np.vstack([self._dots, line])
                return _Place(offset / self._scale, distance == _DISTANCES[0] and not direction[1])
        return None

    def _is_free(self, box: Any) -> bool:
        if (box.min < self._frame.min).any() or (box.max > self._frame.max).any():
            return False
        padded = box.padded(_CLEARANCE * self._scale)
        return not (padded.count_contains(self._dots) or padded.count_overlaps(self._boxes))
