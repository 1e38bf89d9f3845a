"""Marginal means with their intervals."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from sweepreg._report.plotting import pyplot

_MARKERS = "osD^vP"


def plot_means(table: pd.DataFrame, response: str, level: float, ax: Any) -> Any:
    """The index's last level runs along the axis, and the others tell the lines apart."""
    levels = table.index.get_level_values(-1).unique()
    if ax is None:
        width = min(max(6.4, 0.3 * len(levels)), 14)
        ax = pyplot().subplots(figsize=(width, 4.4), layout="constrained")[1]
    places = np.arange(len(levels))
    lines = [table[start : start + len(levels)] for start in range(0, len(table), len(levels))]
    handles = []
    for i, line in enumerate(lines):
        # Lines are set a little apart, so that their intervals do not hide each other.
        offset = (i - (len(lines) - 1) / 2) * min(0.08, 0.5 / len(lines))
        style = {"marker": _MARKERS[i % len(_MARKERS)], "linewidth": 1.2 * (len(lines) > 1)}
        handles.append(drawn := ax.errorbar(places + offset, line["mean"], **style))
        # After selection an interval is lopsided, and need not hold its mean.
        ax.vlines(places + offset, line.low, line.high, drawn.lines[0].get_color(), linewidth=1.5)
    labels = [str(each) for each in levels]
    is_crowded = len(labels) * max(map(len, labels)) > 60
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    ax.set_xticks(places, labels, parse_math=False, **slant)
    ax.set_xlim(-0.5, len(levels) - 0.5)
    ax.set_xlabel(table.index.names[-1], parse_math=False)
    ax.set_ylabel(response, parse_math=False)
    ax.set_title(f"Marginal means, with {100 * level:g}% intervals")
    if table.index.nlevels > 1:
        names = [", ".join(map(str, line.index[0][:-1])) for line in lines]
        title = ", ".join(map(str, table.index.names[:-1]))
        # A legend would leave out a name that starts with an underscore.
        legend = ax.legend(
            handles, [" "] * len(names), title=" ", loc="upper left", bbox_to_anchor=(1, 1)
        )
        for text, name in zip(
            (legend.get_title(), *legend.get_texts()), (title, *names), strict=True
        ):
            text.set(text=name, parse_math=False)
    return ax
