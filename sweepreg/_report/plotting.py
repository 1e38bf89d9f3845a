"""What the plots share. matplotlib is imported only when something is drawn."""

from typing import Any

import pandas as pd

from sweepreg._model import FittedModel

GUIDE: dict[str, Any] = {"color": "0.35", "linewidth": 1, "linestyle": "--"}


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


def choose_target(model: FittedModel, y: Any, target: int | None) -> tuple[int, str]:
    """Return the position of the target to show, and its name."""
    count = model.fit.layout.n_targets
    if target not in range(count) and (count > 1 or target is not None):
        raise ValueError(f"The model has {count} target(s). Pass target, from 0 to {count - 1}.")
    k = target or 0
    name = y.columns[k] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    name = responses[k] if (responses := model.design.responses) else name
    return k, f"{name or 'y'}{' (transformed)' if model.design.target_steps else ''}"
