"""The diagnostic plots."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from sweepreg._design import as_list, check_choice, row_labels
from sweepreg._inference import (
    influence_measures,
    not_training_rows,
    predictive_residuals,
    row_statistics,
)
from sweepreg._model import model_of
from sweepreg._numerics import Array, Indices
from sweepreg._report.plotting import pyplot
from sweepreg._warning import warn

KINDS = ("observed", "residuals", "qq", "scale_location", "leverage")

_MOST_POINTS = 5000
_GRID_SIDE = 160
_MOST_LABELS = 3
_CONTOUR_END = 0.999  # the leverage at which the contours of Cook's distance stop
_GUIDE: dict[str, Any] = {"color": "0.35", "linewidth": 1, "linestyle": "--"}


class DiagnosticsDisplay:
    """Plots of a fit's residuals. Make one with :meth:`from_estimator`.

    Past 5,000 rows, points that would cover each other are drawn once, shaded by their
    number. Every occupied spot is drawn, so no outlier is hidden.

    Parameters
    ----------
    fitted, residuals, standardized : ndarray of shape (n_samples,)
        Predictions, raw residuals, and residuals scaled to unit variance.
    leverage, cooks_distance : ndarray of shape (n_samples,), default=None
        None for rows that the model was not fitted on.
    rank : int, default=1
        The number of parameters, for the contours of Cook's distance.
    labels : array-like of shape (n_samples,), default=None
        The rows' labels. By default, their positions.
    target_name : str, default="y"
        For the axis labels.

    Attributes
    ----------
    figure_ : matplotlib.figure.Figure
        The figure that was drawn on.
    axes_ : dict
        The axes of each kind of plot.
    """

    def __init__(
        self,
        *,
        fitted: Array,
        residuals: Array,
        standardized: Array,
        leverage: Array | None = None,
        cooks_distance: Array | None = None,
        rank: int = 1,
        labels: Any = None,
        target_name: str = "y",
    ) -> None:
        self.fitted = fitted
        self.residuals = residuals
        self.standardized = standardized
        self.leverage = leverage
        self.cooks_distance = cooks_distance
        self.rank = rank
        self.labels = pd.RangeIndex(len(fitted)) if labels is None else pd.Index(labels)
        self.target_name = target_name

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        kind: str | Sequence[str] = "all",
        ax: Any = None,
        target: int | None = None,
    ) -> Self:
        """Draw the diagnostics of a fitted model, and return the display.

        Parameters
        ----------
        model : estimator
            A fitted sweepreg estimator, or a ``Pipeline`` or search that ends in one.
        X, y, sample_weight : array-like
            The training data, or held-out data, which have no leverage plot. Rows of zero
            weight are left out.
        kind, ax
            As for :meth:`plot`.
        target : int, default=None
            Which target to show, if there are several.
        """
        pyplot()  # a missing matplotlib should fail before the pass over the rows
        model = model_of(model)
        fit = model.fit
        rows = model.rows(X, y, sample_weight)
        count = rows.layout.n_targets
        if target not in range(count) and (count > 1 or target is not None):
            raise ValueError(
                f"The model has {count} target(s). Pass target, from 0 to {count - 1}."
            )
        k = target or 0
        statistics = row_statistics(fit, rows)
        if statistics.are_training_rows and not fit.settings.positive:
            measures = influence_measures(fit, statistics, k)
        else:
            measures = {"standardized": predictive_residuals(fit, statistics, k)}
            if kind == "all" and not statistics.are_training_rows:
                warn("These are not the training rows, so there is no plot of leverage.")
        counted = statistics.precisions > 0
        index = row_labels(X, y, rows.positions)
        plotted = measures.keys() & {"standardized", "leverage", "cooks_distance"}
        residuals = statistics.residuals[:, k]
        name = y.columns[k] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
        name = responses[k] if (responses := model.design.responses) else name
        display = cls(
            fitted=(rows.observed[:, k] - residuals)[counted],
            residuals=residuals[counted],
            **{key: measures[key][counted] for key in plotted},
            rank=fit.rank,
            labels=np.flatnonzero(counted) if index is None else index[counted],
            target_name=f"{name or 'y'}{' (transformed)' if model.design.target_steps else ''}",
        )
        return display.plot(kind, ax=ax)

    def plot(self, kind: str | Sequence[str] = "all", *, ax: Any = None) -> Self:
        """Draw the plots, and return the display.

        Parameters
        ----------
        kind : str or list of str, default="all"
            Any of ``"observed"`` (against predicted), ``"residuals"`` (against fitted), ``"qq"``,
            ``"scale_location"`` and ``"leverage"`` (with Cook's distance).
        ax : matplotlib Axes or array of them, default=None
            One for each plot. By default, a new figure is made.
        """
        available = KINDS if self.leverage is not None else KINDS[:-1]
        kinds = list(available) if kind == "all" else as_list(kind)
        for one in kinds:
            check_choice("kind", one, KINDS)
            if one not in available:
                raise not_training_rows("The plot of leverage, for an unconstrained fit,")
        axes = _new_axes(len(kinds)) if ax is None else np.ravel(ax).tolist()
        if len(axes) != len(kinds):
            raise ValueError(f"There are {len(kinds)} plots to draw, but ax has {len(axes)} axes.")
        self.axes_ = dict(zip(kinds, axes, strict=True))
        self.figure_ = axes[0].figure
        for one, axis in self.axes_.items():
            getattr(self, f"_draw_{one}")(axis)
        return self

    def _draw_observed(self, ax: Any) -> None:
        self._scatter(ax, self.fitted, self.fitted + self.residuals, np.abs(self.residuals))
        ax.axline((self.fitted[0],) * 2, slope=1, **_GUIDE)
        name = self.target_name
        _set_titles(ax, "Observed against predicted", f"Predicted {name}", f"Observed {name}")

    def _draw_residuals(self, ax: Any) -> None:
        self._scatter(ax, self.fitted, self.residuals, np.abs(self.residuals))
        ax.axhline(0, **_GUIDE)
        _trend(ax, self.fitted, self.residuals)
        _set_titles(ax, "Residuals against fitted", f"Fitted {self.target_name}", "Residual")

    def _draw_qq(self, ax: Any) -> None:
        count = int(np.isfinite(self.standardized).sum())
        quantiles = np.full(len(self.standardized), np.nan)
        order = np.argsort(self.standardized)[:count]
        quantiles[order] = special.ndtri((np.arange(count) + 0.5) / count)
        self._scatter(ax, quantiles, self.standardized, np.abs(self.standardized))
        ax.axline((0, 0), slope=1, **_GUIDE)
        _set_titles(ax, "Normal Q-Q", "Normal quantile", "Standardized residual")

    def _draw_scale_location(self, ax: Any) -> None:
        roots = np.sqrt(np.abs(self.standardized))
        self._scatter(ax, self.fitted, roots, roots)
        _trend(ax, self.fitted, roots)
        _set_titles(ax, "Scale-location", f"Fitted {self.target_name}", "√|standardized residual|")

    def _draw_leverage(self, ax: Any) -> None:
        leverage = np.asarray(self.leverage)
        distances = np.asarray(self.cooks_distance)
        self._scatter(ax, leverage, self.standardized, distances)
        if full := int((leverage == 1).sum()):
            ax.plot(1, 0, "x", color="C3")
        ax.axhline(0, **_GUIDE)
        ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
        grid = np.linspace(0, min(ax.get_xlim()[1], _CONTOUR_END), 200)[1:]
        for distance, style in ((0.5, ":"), (1, "--")):
            bound = np.sqrt(distance * self.rank * (1 - grid) / grid)
            if bound[-1] < np.abs(ax.get_ylim()).max():
                x = np.r_[grid, np.nan, grid]
                y = np.r_[bound, np.nan, -bound]
                ax.plot(x, y, style, color="C3", linewidth=1, label=f"Cook's distance {distance}")
                ax.legend(loc="lower right", fontsize="small", framealpha=0.3)
        largest = np.max(distances, where=np.isfinite(distances), initial=0)
        title = f"Leverage (Cook's distance up to {largest:.2g})"
        label = f"Leverage (×: {full:,} at 1, with no residual)" if full else "Leverage"
        _set_titles(ax, title, label, "Standardized residual")

    def _scatter(self, ax: Any, x: Array, y: Array, extremity: Array) -> None:
        shown = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        if len(shown) <= _MOST_POINTS:
            style = {"s": 22, "alpha": 0.8} if len(shown) < 200 else {"s": 9, "alpha": 0.45}
            ax.scatter(x[shown], y[shown], linewidths=0, **style)
        else:
            chosen, counts = _one_per_cell(x[shown], y[shown])
            shade = np.log(counts) / np.log(max(counts.max(), 2))
            points = x[shown[chosen]], y[shown[chosen]]
            ax.scatter(*points, c=shade, s=7, linewidths=0, vmin=-0.3, vmax=1.1, rasterized=True)
        if len(shown):
            self._label_extremes(ax, x, y, shown, extremity)

    def _label_extremes(
        self, ax: Any, x: Array, y: Array, shown: Indices, extremity: Array
    ) -> None:
        cut = max(len(shown) - _MOST_LABELS, 0)
        rows = shown[np.argpartition(extremity[shown], cut)[cut:]]
        rows = rows[np.argsort(-extremity[rows])]
        across = (x[rows] - x[shown].min()) / (np.ptp(x[shown]) or 1)
        up = (y[rows] - y[shown].min()) / (np.ptp(y[shown]) or 1)
        for i, row in enumerate(rows):
            covers = (np.abs(across[:i] - across[i]) < 0.15) & (np.abs(up[:i] - up[i]) < 0.04)
            if not covers.any():
                inwards = across[i] > 0.8
                ax.annotate(
                    str(self.labels[row]),
                    (x[row], y[row]),
                    xytext=(-4 if inwards else 4, 0),
                    textcoords="offset points",
                    ha="right" if inwards else "left",
                    va="center",
                    fontsize="x-small",
                    parse_math=False,
                )


def _new_axes(count: int) -> list[Any]:
    columns = count if count <= 3 else -(-count // 2)
    rows = -(-count // columns)
    figure = pyplot().figure(figsize=(4.4 * columns, 3.6 * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _set_titles(ax: Any, title: str, x: str, y: str) -> None:
    ax.set_title(title)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def _cells(values: Array, count: int) -> Indices:
    scaled = (values - values.min()) * (count / (np.ptp(values) or 1))
    cells: Indices = np.minimum(scaled, count - 1).astype(np.intp)
    return cells


def _one_per_cell(x: Array, y: Array) -> tuple[Indices, Indices]:
    """Pick a point from every occupied cell of a fine grid, and count the cell's points."""
    cells = _cells(x, _GRID_SIDE) * _GRID_SIDE + _cells(y, _GRID_SIDE)
    counts = np.bincount(cells)
    chosen = np.zeros(len(counts), dtype=np.intp)
    chosen[cells] = np.arange(len(cells))
    occupied = np.flatnonzero(counts)
    occupied = occupied[np.argsort(counts[occupied], kind="stable")]
    return chosen[occupied], counts[occupied]


def _trend(ax: Any, x: Array, y: Array) -> None:
    """Join the means of bins that hold equal numbers of rows."""
    known = np.isfinite(y)
    x = x[known]
    y = y[known]
    if (bins := min(int(len(x) ** 0.5 / 2), 20)) >= 3:
        edges = np.quantile(x[:: len(x) // 20_000 + 1], np.linspace(0, 1, bins + 1)[1:-1])
        which = edges.searchsorted(x)
        counts = np.bincount(which)
        means = [np.bincount(which, values)[counts > 0] / counts[counts > 0] for values in (x, y)]
        ax.plot(*means, color="C3", linewidth=1.5)
