"""The fitted model. Estimators build one; reports, prediction and saving read one."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sweepreg._design import Design, is_dask, read_training, reduce_data, zero_weights_error
from sweepreg._model.equations import equation
from sweepreg._model.fit import Fit, Settings
from sweepreg._numerics import Array
from sweepreg._reduce import CrossProducts, Layout, Rows

_MOST_EQUATIONS = 10


class Selection(NamedTuple):
    """How a search came to the design's support."""

    path: dict[str, Array]
    score_name: str


@dataclass(frozen=True, eq=False)
class FittedModel:
    design: Design
    fit: Fit
    selection: Selection | None = None
    is_stream: bool = False
    """Whether it came of `partial_fit` or `merge`, and so must be able to go on once saved."""

    def raise_if_aliased(self) -> None:
        """Enforce `on_alias="raise"`."""
        if self.fit.settings.on_alias != "raise" or not self.fit.estimates.aliased.any():
            return
        aliases = self.fit.solution.aliases
        lines = [
            equation(column, coefs, aliases.kept, self.design.column_names, self.fit.layout)
            for column, coefs in zip(aliases.aliased[:_MOST_EQUATIONS], aliases.coefs, strict=False)
        ]
        if (more := len(aliases.aliased) - len(lines)) > 0:
            lines.append(f"and {more:,} more")
        raise ValueError(
            "Some features are aliased (linear combinations of earlier ones):\n  "
            + "\n  ".join(lines)
            + "\nRemove them, or use on_alias='drop' or 'min_norm'."
        )

    def rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        return self.design.rows(X, y, sample_weight, self.fit.solution.layout)


def fit_model(
    X: Any, y: Any, sample_weight: Any, settings: Settings, owner: str, n_jobs: int | None = None
) -> tuple[FittedModel, Rows | None]:
    """Fit all the rows. Also returns them, if they are in memory."""
    if is_dask(X):
        model = add_batch(None, X, y, sample_weight, settings, owner, n_jobs)
        return replace(model, is_stream=False), None
    rows, design = read_training(X, y, sample_weight, settings.fit_intercept, n_jobs)
    if not rows.n_counted:
        raise zero_weights_error()
    return FittedModel(_owned(design, owner), Fit.of_rows(rows, settings)), rows


def add_batch(
    model: FittedModel | None,
    X: Any,
    y: Any,
    sample_weight: Any,
    settings: Settings,
    owner: str,
    n_jobs: int | None,
) -> FittedModel:
    """Return the model of these rows and of those that `model` has seen."""
    so_far = None if model is None else model.design
    batch, design = reduce_data(X, y, sample_weight, settings.fit_intercept, n_jobs, so_far)
    if model is None:
        if batch is None:
            raise zero_weights_error()
        return FittedModel(_owned(design, owner), Fit.of_products(batch, settings), is_stream=True)
    if batch is None:
        return model
    _require_same_layout(model.fit.layout, batch.layout)
    return _joined([model.design, design], [model.fit.all_products(), batch], settings)


def merge_models(model: FittedModel, others: list[FittedModel]) -> FittedModel:
    for other in others:
        _require_mergeable(model, other)
    models = [model, *others]
    parts = (each.fit.all_products() for each in models)
    return _joined([each.design for each in models], parts, model.fit.settings)


def _joined(designs: list[Design], parts: Any, settings: Settings) -> FittedModel:
    design = designs[0]
    if design.is_float32 and not all(each.is_float32 for each in designs):
        design = replace(design, is_float32=False)
    fit = Fit.of_products(reduce(CrossProducts.merge, parts), settings)
    return FittedModel(design, fit, is_stream=True)


def _owned(design: Design, owner: str) -> Design:
    return design if design.owner == owner else replace(design, owner=owner)


def _require_same_layout(ours: Layout, theirs: Layout) -> None:
    if ours.intercept != theirs.intercept:
        raise ValueError(
            "fit_intercept has changed since the earlier rows. Call fit to start anew."
        )
    if ours.n_targets != theirs.n_targets:
        raise ValueError(
            f"The model has {ours.n_targets} target(s), but the new rows have {theirs.n_targets}."
        )


def _require_mergeable(model: FittedModel, other: FittedModel) -> None:
    settings = zip(Settings._fields, model.fit.settings, other.fit.settings, strict=True)
    for name, ours, theirs in settings:
        if ours != theirs:
            raise ValueError(f"Cannot merge models with {name}={ours!r} and {name}={theirs!r}.")
    first = model.design.input_names
    second = other.design.input_names
    if len(first) != len(second):
        raise ValueError(f"Cannot merge models of {len(first)} and {len(second)} features.")
    for j in np.flatnonzero(np.array(first) != np.array(second)):
        raise ValueError(
            f"Cannot merge models with other columns: feature {j} is {first[j]!r} in one and "
            f"{second[j]!r} in another."
        )
    _require_same_layout(model.fit.layout, other.fit.layout)
