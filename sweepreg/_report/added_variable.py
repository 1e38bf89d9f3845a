"""The added-variable plot."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from sweepreg._design import (
    ColumnFinder,
    Design,
    Frame,
    Levels,
    read_targets,
    row_labels,
    suggestion,
    warn_if_reordered,
)
from sweepreg._inference import added_variable, training_residuals
from sweepreg._model import model_of
from sweepreg._numerics import Array
from sweepreg._reduce import Rows
from sweepreg._report.comparison import warn_if_selected
from sweepreg._report.plotting import GUIDE, choose_target, new_axes, pyplot, set_titles
from sweepreg._report.points import label_extremes, scatter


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
        residuals = training_residuals(fit, rows, "An added-variable plot")
        names = model.design.column_names
        if isinstance(feature, int | np.integer) or (isinstance(feature, str) and feature in names):
            column = ColumnFinder(names, len(names), "feature").position(feature)
            name = names[column]
            parameter = fit.layout.features.start + column
            found = added_variable.of_parameter(fit, rows, residuals, k, parameter)
        else:
            name, values = _read_candidate(feature, X, model.design, rows)
            found = added_variable.of_candidate(fit, rows, residuals, k, values)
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
    """Return its name, and its values in the model's rows. NaN stands for a missing one."""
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
    """Two labels become the dummy of the second, as they would in a model."""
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
