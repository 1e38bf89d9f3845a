"""The plots of marginal means and of a search's path."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from sweepreg._model import FittedModel
from sweepreg._numerics import mask_of
from sweepreg._report.plotting import pyplot, shortened

_MARKERS = "osD^vP"

# A path's plot labels at most so many steps, and has a line for each fold up to so many folds.
_MOST_LABELS = 45
_MOST_FOLDS = 20
_LONGEST_CHANGE = 28


def draw_means(table: pd.DataFrame, response: str, level: float, ax: Any) -> Any:
    """Plot a table of means. Its index's last level runs along x, and the others give the lines."""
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


def draw_path(model: FittedModel, ax: Any) -> Any:
    """Plot the score at each step of a search, and mark the selected step."""
    assert model.selection is not None
    path = model.selection.path
    design = model.design
    assert design.support is not None
    support = design.inputs_behind(mask_of(design.support, design.n_candidates))
    # Models that differ only in their interactions use the same inputs.
    matches = np.flatnonzero((path["support"] == support).all(axis=1))[::-1]
    gaps = np.abs(path["rss"][matches] - model.fit.estimates.rss[0])
    scores = path["score"]
    count = len(scores)
    if ax is None:
        width = min(max(6.4, 0.28 * count), 13)
        ax = pyplot().subplots(figsize=(width, 4.8), layout="constrained")[1]
    steps = np.arange(count)
    ax.plot(steps, scores, marker="o", markersize=4)
    if "score_std" in path:
        std = path["score_std"]
        ax.fill_between(steps, scores - std, scores + std, alpha=0.15, label="± 1 sd of folds")
    if "fold_scores" in path and path["fold_scores"].shape[1] <= _MOST_FOLDS:
        lines = ax.plot(steps, path["fold_scores"], color="0.6", linewidth=0.6, zorder=1)
        lines[0].set_label("each fold")
    for chosen in matches[np.argsort(gaps, kind="stable")[:1]]:
        ax.axvline(chosen, color="C3", linestyle="--", linewidth=1, label="selected")
        ax.legend()
    labelled = steps[:: -(-count // _MOST_LABELS)]
    labels = [_label(path["n_features"][i], path["entered"][i], path["left"][i]) for i in labelled]
    ax.set_xticks(
        labelled,
        labels,
        rotation=60,
        ha="right",
        rotation_mode="anchor",
        fontsize="small",
        parse_math=False,
    )
    ax.set(xlabel="Change (terms in the model)", ylabel=model.selection.score_name)
    return ax


def _label(size: int, entered: str, left: str) -> str:
    change = " ".join(sign + terms for sign, terms in (("+", entered), ("−", left)) if terms)
    return f"{shortened(change, _LONGEST_CHANGE) or 'start'} ({size})"
