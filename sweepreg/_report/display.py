"""The diagnostic plots."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from sweepreg._design import as_list, check_choice, row_labels
from sweepreg._inference import (
    influence_measures,
    predictive_residuals,
    row_statistics,
    weights_mismatch,
)
from sweepreg._model import model_of
from sweepreg._numerics import Array
from sweepreg._report.plotting import GUIDE, choose_target, new_axes, pyplot, set_titles
from sweepreg._report.points import Points, label_extremes, scatter
from sweepreg._warning import warn

KINDS = ("observed", "residuals", "qq", "scale_location", "leverage", "cooks_distance")

_MOST_STEMS = 200
_CONTOUR_END = 0.999  # the leverage at which the contours of Cook's distance stop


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
            The training data, or held-out data, which have no leverage or Cook's distance. Rows
            of zero weight are left out.
        kind, ax
            As for :meth:`plot`.
        target : int, default=None
            Which target to show, if there are several.
        """
        pyplot()  # a missing matplotlib should fail before the pass over the rows
        model = model_of(model)
        fit = model.fit
        rows = model.rows(X, y, sample_weight)
        k, target_name = choose_target(model, y, target)
        statistics = row_statistics(fit, rows)
        if statistics.are_training_rows and not fit.settings.positive:
            measures = influence_measures(fit, statistics, k)
        else:
            measures = {"standardized": predictive_residuals(fit, statistics, k)}
            if kind == "all" and not statistics.are_training_rows:
                reason = weights_mismatch(fit, rows) or "these are not the training rows"
                warn(f"There is no plot of leverage: {reason}.")
        counted = statistics.precisions > 0
        index = row_labels(X, y, rows.positions)
        plotted = measures.keys() & {"standardized", "leverage", "cooks_distance"}
        residuals = statistics.residuals[:, k]
        display = cls(
            fitted=(rows.observed[:, k] - residuals)[counted],
            residuals=residuals[counted],
            **{key: measures[key][counted] for key in plotted},
            rank=fit.rank,
            labels=np.flatnonzero(counted) if index is None else index[counted],
            target_name=target_name,
        )
        return display.plot(kind, ax=ax)

    def plot(self, kind: str | Sequence[str] = "all", *, ax: Any = None) -> Self:
        """Draw the plots, and return the display.

        Parameters
        ----------
        kind : str or list of str, default="all"
            Any of ``"observed"`` (against predicted), ``"residuals"`` (against fitted), ``"qq"``,
            ``"scale_location"``, ``"leverage"`` and ``"cooks_distance"`` (by row).
        ax : matplotlib Axes or array of them, default=None
            One for each plot. By default, a new figure is made.
        """
        optional = {"leverage": self.leverage, "cooks_distance": self.cooks_distance}
        available = [one for one in KINDS if optional.get(one, True) is not None]
        kinds = list(available) if kind == "all" else as_list(kind)
        for one in kinds:
            check_choice("kind", one, KINDS)
            if one not in available:
                raise ValueError(
                    f"The plot of {one} needs an unconstrained fit, and its training rows, and "
                    "these are other rows. Pass the same X, y and sample_weight as to fit."
                )
        axes = new_axes(len(kinds)) if ax is None else np.ravel(ax).tolist()
        if len(axes) != len(kinds):
            raise ValueError(f"There are {len(kinds)} plots to draw, but ax has {len(axes)} axes.")
        self.axes_ = dict(zip(kinds, axes, strict=True))
        self.figure_ = axes[0].figure
        for one, axis in self.axes_.items():
            points = getattr(self, f"_draw_{one}")(axis)
            label_extremes(axis, points, self.labels)
        return self

    def _draw_observed(self, ax: Any) -> Points:
        points = scatter(ax, self.fitted, self.fitted + self.residuals, np.abs(self.residuals))
        ax.axline((self.fitted[0],) * 2, slope=1, **GUIDE)
        name = self.target_name
        set_titles(ax, "Observed against predicted", f"Predicted {name}", f"Observed {name}")
        return points

    def _draw_residuals(self, ax: Any) -> Points:
        points = scatter(ax, self.fitted, self.residuals, np.abs(self.residuals))
        ax.axhline(0, **GUIDE)
        _trend(ax, self.fitted, self.residuals)
        set_titles(ax, "Residuals against fitted", f"Fitted {self.target_name}", "Residual")
        return points

    def _draw_qq(self, ax: Any) -> Points:
        count = int(np.isfinite(self.standardized).sum())
        quantiles = np.full(len(self.standardized), np.nan)
        order = np.argsort(self.standardized)[:count]
        quantiles[order] = special.ndtri((np.arange(count) + 0.5) / count)
        points = scatter(ax, quantiles, self.standardized, np.abs(self.standardized))
        ax.axline((0, 0), slope=1, **GUIDE)
        set_titles(ax, "Normal Q-Q", "Normal quantile", "Standardized residual")
        return points

    def _draw_scale_location(self, ax: Any) -> Points:
        roots = np.sqrt(np.abs(self.standardized))
        points = scatter(ax, self.fitted, roots, roots)
        _trend(ax, self.fitted, roots)
        set_titles(ax, "Scale-location", f"Fitted {self.target_name}", "√|standardized residual|")
        return points

    def _draw_leverage(self, ax: Any) -> Points:
        leverage = np.asarray(self.leverage)
        distances = np.asarray(self.cooks_distance)
        points = scatter(ax, leverage, self.standardized, distances)
        if full := int((leverage == 1).sum()):
            ax.plot(1, 0, "x", color="C3")
        ax.axhline(0, **GUIDE)
        ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
        grid = np.linspace(0, min(ax.get_xlim()[1], _CONTOUR_END), 200)[1:]
        largest = np.max(distances, where=np.isfinite(distances), initial=0)
        # The title is the key to the contours, since a legend would cover points.
        keys = []
        for distance, style, key in ((0.5, ":", "···"), (1, "--", "- -")):
            bound = np.sqrt(distance * self.rank * (1 - grid) / grid)
            if bound[-1] < np.abs(ax.get_ylim()).max():
                x = np.r_[grid, np.nan, grid]
                y = np.r_[bound, np.nan, -bound]
                ax.plot(x, y, style, color="C3", linewidth=1)
                keys.append(f"{key} {distance}")
        title = f"Leverage (Cook's distance {', '.join(keys) or f'up to {largest:.2g}'})"
        label = f"Leverage (×: {full:,} at 1, with no residual)" if full else "Leverage"
        set_titles(ax, title, label, "Standardized residual")
        return points

    def _draw_cooks_distance(self, ax: Any) -> Points:
        distances = np.asarray(self.cooks_distance)
        positions = np.arange(len(distances))
        points = scatter(ax, positions, distances, distances)
        if len(distances) <= _MOST_STEMS:
            ax.vlines(positions, 0, distances, linewidth=0.8, alpha=0.5)
        ax.set_ylim(bottom=0)
        ax.locator_params(axis="x", integer=True, nbins=5)
        set_titles(ax, "Cook's distance by row", "Row position", "Cook's distance")
        return points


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
