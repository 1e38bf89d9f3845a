"""The diagnostic plots and the added-variable plot."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from sweepreg._formula import Design
from sweepreg._inference import RowStatistics, added_candidate, added_parameter, weights_mismatch
from sweepreg._input import (
    ColumnFinder,
    Frame,
    Levels,
    as_list,
    check_choice,
    read_targets,
    row_labels,
    suggestion,
    warn_if_reordered,
)
from sweepreg._model import model_of
from sweepreg._numerics import Array
from sweepreg._reduce import Rows
from sweepreg._report.notes import warn_if_selected
from sweepreg._report.plotting import (
    GUIDE,
    Points,
    choose_target,
    label_extremes,
    new_axes,
    pyplot,
    scatter,
    set_titles,
)
from sweepreg._warning import warn

KINDS = ("observed", "residuals", "qq", "scale_location", "leverage", "cooks_distance")

_MOST_STEMS = 200  # more vertical lines under Cook's distances would merge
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
        statistics = RowStatistics(fit, rows, with_leverages=True)
        if statistics.are_training_rows and not fit.settings.positive:
            measures = statistics.influence(k)
        else:
            measures = {"standardized": statistics.predictive_residuals(k)}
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
    """Draw a trend line, through the means of bins that hold equal numbers of rows."""
    known = np.isfinite(y)
    x = x[known]
    y = y[known]
    if (bins := min(int(len(x) ** 0.5 / 2), 20)) >= 3:
        edges = np.quantile(x[:: len(x) // 20_000 + 1], np.linspace(0, 1, bins + 1)[1:-1])
        which = edges.searchsorted(x)
        counts = np.bincount(which)
        means = [np.bincount(which, values)[counts > 0] / counts[counts > 0] for values in (x, y)]
        ax.plot(*means, color="C3", linewidth=1.5)


class AddedVariableDisplay:
    """What one feature adds to a model. Make one with :meth:`from_estimator`.

    The target is drawn against the feature, each less what the model's other columns explain of
    it. The line has the feature's coefficient as its slope, and the points show which rows that
    rests on. Past 5,000 rows they are thinned, as in :class:`DiagnosticsDisplay`.

    Parameters
    ----------
    feature_residuals, target_residuals : ndarray of shape (n_samples,)
        The points. They are not multiplied by any weights.
    slope, t, p_value : float
        The feature's coefficient and its classical test, in the model that has it.
    labels : array-like of shape (n_samples,), default=None
        The rows' labels. By default, their positions.
    feature_name, target_name : str
        For the axis labels.

    Attributes
    ----------
    figure_ : matplotlib.figure.Figure
        The figure that was drawn on.
    ax_ : matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sweepreg import AddedVariableDisplay, SweepOLSRegressor
    >>> table = load_diabetes(as_frame=True, scaled=False).frame
    >>> model = SweepOLSRegressor(formula="target ~ bmi + s5").fit(table)
    >>> display = AddedVariableDisplay.from_estimator(model, table, feature="bp")
    >>> round(display.slope, 2), round(display.t, 1)
    (0.9, 4.2)
    """

    def __init__(
        self,
        *,
        feature_residuals: Array,
        target_residuals: Array,
        slope: float,
        t: float,
        p_value: float,
        labels: Any = None,
        feature_name: str = "feature",
        target_name: str = "y",
    ) -> None:
        self.feature_residuals = feature_residuals
        self.target_residuals = target_residuals
        self.slope = slope
        self.t = t
        self.p_value = p_value
        self.labels = pd.RangeIndex(len(target_residuals)) if labels is None else pd.Index(labels)
        self.feature_name = feature_name
        self.target_name = target_name

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any = None,
        *,
        feature: Any,
        sample_weight: Any = None,
        ax: Any = None,
        target: int | None = None,
    ) -> Self:
        """Draw the plot for a feature in the model or outside it, and return the display.

        Parameters
        ----------
        model : estimator
            A fitted sweepreg estimator, or a ``Pipeline`` or search that ends in one.
        X, y, sample_weight : array-like
            The training data, as passed to ``model.fit``. Other rows are refused.
        feature : str, int or array-like of shape (n_samples,)
            The name or position of a coefficient. Or a candidate: the name of another column of
            X, or a value for each row of X. It may hold numbers or two labels. Under
            ``on_missing="drop"``, rows that lack it are left out, as a refit would leave them.
        ax : matplotlib Axes, default=None
            By default, a new figure is made.
        target : int, default=None
            Which target to show, if there are several.
        """
        pyplot()  # a missing matplotlib should fail before the pass over the rows
        model = model_of(model)
        fit = model.fit
        rows = model.rows(X, y, sample_weight)
        k, target_name = choose_target(model, y, target)
        statistics = RowStatistics.of_training_rows(fit, rows, "An added-variable plot")
        names = model.design.column_names
        if isinstance(feature, int | np.integer) or (isinstance(feature, str) and feature in names):
            column = ColumnFinder(names, len(names), "feature").position(feature)
            name = names[column]
            parameter = fit.layout.features.start + column
            found = added_parameter(statistics, k, parameter)
        else:
            name, values = _read_candidate(feature, X, model.design, rows)
            found = added_candidate(statistics, k, values)
        if found is None:
            raise ValueError(
                f"The model already explains {name!r}: it is aliased, a linear combination of "
                "the other columns and any absorbed factors. Nothing of it is left to plot."
            )
        warn_if_selected([model], "t tests of this plot")
        index = row_labels(X, y, rows.positions)
        display = cls(
            feature_residuals=found.feature_residuals,
            target_residuals=found.target_residuals,
            slope=found.slope,
            t=found.t,
            p_value=found.p_value,
            labels=np.flatnonzero(found.shown) if index is None else index[found.shown],
            feature_name=name,
            target_name=target_name,
        )
        return display.plot(ax=ax)

    def plot(self, *, ax: Any = None) -> Self:
        """Draw the plot, and return the display. The rows that pull most on the slope are labelled.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            By default, a new figure is made.
        """
        self.ax_ = ax = new_axes(1)[0] if ax is None else ax
        self.figure_ = ax.figure
        x = self.feature_residuals
        y = self.target_residuals
        points = scatter(ax, x, y, np.abs(x * (y - self.slope * x)))
        ax.axhline(0, **GUIDE)
        ends = np.array([x.min(), x.max()])
        ax.plot(ends, self.slope * ends, color="C3", linewidth=1.5)
        p_value = "p < 1e-300" if self.p_value < 1e-300 else f"p = {self.p_value:.2g}"
        set_titles(
            ax,
            f"Slope {self.slope:.3g}, t = {self.t:.3g}, {p_value}",
            f"{self.feature_name}, given the other features",
            f"{self.target_name}, given the other features",
        )
        label_extremes(ax, points, self.labels)
        return self


def _read_candidate(feature: Any, X: Any, design: Design, rows: Rows) -> tuple[str, Array]:
    """Return a candidate's name, and its values in the model's rows, with NaN where missing."""
    if isinstance(feature, str):
        name = feature
        frame = Frame(pd.DataFrame() if sparse.issparse(X) else X)
        if name not in frame.names:
            hint = suggestion(name, dict.fromkeys([*design.column_names, *frame.names]))
            raise ValueError(f"{name!r} is neither a coefficient nor a column of X.{hint}")
    else:
        if np.ndim(feature) != 1:
            raise ValueError("feature must be one name, one position, or a value for each row.")
        warn_if_reordered(X, feature=feature)
        name = str(getattr(feature, "name", None) or "candidate")
        column = feature if isinstance(feature, pd.Series) else np.asarray(feature)
        frame = Frame(pd.DataFrame({name: column}))
    n_rows = len(rows) if rows.positions is None else np.shape(X)[0]
    read_targets(np.empty(frame.n_rows), n_rows, "feature")  # for its check of the length
    name, values = _as_numbers(frame.take(rows.positions), name, design)
    counted = values[rows.counted()]
    is_missing = np.isnan(counted)
    if np.isinf(counted).any() or is_missing.all():
        raise ValueError(f"{name!r} holds infinity, or nothing but missing values.")
    if is_missing.any() and not design.options.drops:
        raise ValueError(
            f"{name!r} is missing in {is_missing.sum():,} of the model's rows. Fill them in, or "
            "fit with on_missing='drop' to leave them out of the plot."
        )
    return name, values


def _as_numbers(frame: Frame, name: str, design: Design) -> tuple[str, Array]:
    """Return a column's name and values. Two labels become the dummy of the second."""
    if not frame.has_labels(name):
        values = frame.numbers(name)
        return name, values if values.dtype.kind == "f" else values.astype(np.float64)
    labels = frame.labels(name)
    is_known = labels.codes >= 0
    levels, codes = Levels.of(labels._replace(codes=labels.codes[is_known]), None)
    if name in design.terms:
        own = [design.column_names[j] for j in design.terms[name][:3]]
        raise ValueError(f"{name!r} is in the model. Name one of its coefficients, as in {own}.")
    if len(levels) > 2:
        raise ValueError(
            f"{name!r} has {len(levels):,} levels, and the plot shows one column. Pass the dummy "
            "of one level, or refit with the factor and call compare."
        )
    values = np.full(frame.n_rows, np.nan)
    values[is_known] = codes
    return (f"{name}[{levels.names[1]}]" if len(levels) == 2 else name), values
