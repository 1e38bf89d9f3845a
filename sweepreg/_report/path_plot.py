"""The plot of a search's path."""

from typing import Any

import numpy as np

from sweepreg._model import FittedModel
from sweepreg._numerics import mask_of
from sweepreg._report.plotting import pyplot

_MOST_LABELS = 45
_MOST_FOLDS = 20


def plot_path(model: FittedModel, ax: Any) -> Any:
    assert model.selection is not None
    assert model.design.support is not None
    path = model.selection.path
    design = model.design
    support = design.inputs_behind(mask_of(model.design.support, design.n_candidates))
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
    return f"{(change if len(change) <= 28 else change[:27] + '…') or 'start'} ({size})"
