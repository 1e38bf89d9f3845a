"""The fitted model. Estimators build one; reports, prediction and saving read one."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from sweepreg._design import (
    Batch,
    Design,
    NoRows,
    Options,
    Request,
    Sample,
    is_dask,
    read_again,
    read_training,
    reduce_data,
    zero_weights_error,
)
from sweepreg._model.absorbed import WithinRows
from sweepreg._model.equations import equation
from sweepreg._model.fit import Fit, Settings
from sweepreg._model.selection import Selection
from sweepreg._reduce import Layout, Rows
from sweepreg._warning import warn

_MOST_EQUATIONS = 10
_MOST_NAMES = 10


@dataclass(frozen=True, eq=False)
class FittedModel:
    design: Design
    fit: Fit
    selection: Selection | None = None
    is_stream: bool = False
    """Whether it came of `partial_fit` or `merge`, and so must be able to go on once saved."""

    def raise_if_unusable(self) -> None:
        """Raise what `fit` would have. A stream waits with it, since later rows may mend it."""
        if self.is_stream and self.design.coding is not None:
            _ = self.design.coding.is_checked
        self.raise_if_aliased()

    def raise_if_aliased(self) -> None:
        """Enforce `on_alias="raise"`."""
        if self.fit.settings.on_alias != "raise" or not self.fit.estimates.aliased.any():
            return
        aliases = self.fit.solution.aliases
        names = self.design.column_names
        factors = list(self.fit.parts[0].groupings) if self.fit.parts else []
        factors = ["the absorbed factors"] if len(factors) > 1 else factors
        lines = [
            equation(column, coefs, aliases.kept, names, self.fit.layout, factors)
            for column, coefs in zip(aliases.aliased[:_MOST_EQUATIONS], aliases.coefs, strict=False)
        ]
        if (more := len(aliases.aliased) - len(lines)) > 0:
            lines.append(f"and {more:,} more")
        raise ValueError(
            "Some features are aliased (linear combinations of earlier ones):\n  "
            + "\n  ".join(lines)
            + "\nRemove them, or use on_alias='drop' or 'min_norm'."
        )

    def warn_of_dust(self) -> None:
        if len(dust := self.fit.dust_features()):
            names = [repr(self.design.column_names[j]) for j in dust[:_MOST_NAMES]]
            names += [f"and {len(dust) - len(names):,} more"] * (len(dust) > len(names))
            warn(
                f"Left out as what rounding left of a zero: {', '.join(names)}. If such a column "
                "is real, rescale it or pass tol=0."
            )

    def rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        sample = read_again(self.design, X, y, sample_weight, self.fit.solution.layout)
        if (absorption := self.fit.absorption) is None or not sample.absorbed:
            return sample.rows
        return WithinRows.of(sample.rows, absorption, absorption.effects.find(sample.absorbed))

    def has_targets(self, y: Any) -> bool:
        """Tell whether the targets are at hand: in y, or on the formula's left side."""
        return y is not None or bool(self.design.responses)


def fit_model(
    X: Any, y: Any, sample_weight: Any, settings: Settings, request: Request
) -> tuple[FittedModel, Sample | None]:
    """Fit all the rows. Also returns them, if they are in memory."""
    if is_dask(X):
        model = add_batch(None, X, y, sample_weight, settings, request)
        if isinstance(model, NoRows):
            raise ValueError(model.reason)
        model.raise_if_unusable()
        return replace(model, is_stream=False), None
    sample = read_training(X, y, sample_weight, request)
    if not sample.rows.n_counted:
        raise zero_weights_error()
    fit = Fit.of_sample(sample, _with_intercept(settings, sample.rows.layout))
    return FittedModel(sample.design, fit), sample


def add_batch(
    model: FittedModel | NoRows | None,
    X: Any,
    y: Any,
    sample_weight: Any,
    settings: Settings,
    request: Request,
) -> FittedModel | NoRows:
    """Return the model of these rows and of those that `model` has seen, once any row counts."""
    so_far = model.design if isinstance(model, FittedModel) else None
    if so_far is not None and (change := _difference(so_far.options, request.options)):
        raise ValueError(f"The earlier rows and these have {change}. Call fit to start anew.")
    batch = reduce_data(X, y, sample_weight, request._replace(is_stream=True), so_far)
    if model is not None:
        batch = _as_batch(model).merge(batch)
    if isinstance(batch, NoRows):
        if not batch.n_dropped:  # as in scikit-learn, first weights must not all be zero
            raise ValueError(batch.reason)
        return batch
    has_new_levels = so_far is None or batch.design.n_candidates > so_far.n_candidates
    if has_new_levels and batch.design.coding is not None:
        batch.design.coding.check_factors(is_final=False)
    return _of_batch(batch, settings)


def merge_models(models: list[FittedModel | NoRows]) -> FittedModel | NoRows:
    fitted = [model for model in models if isinstance(model, FittedModel)]
    for other in fitted[1:]:
        _require_mergeable(fitted[0], other)
    batch = reduce(lambda first, second: first.merge(second), map(_as_batch, models))
    return batch if isinstance(batch, NoRows) else _of_batch(batch, fitted[0].fit.settings)


def _as_batch(model: FittedModel | NoRows) -> Batch | NoRows:
    if isinstance(model, NoRows):
        return model
    parts = tuple(part.of_cells() for part in model.fit.parts)
    return Batch(model.design, model.fit.all_products(), parts)


def _of_batch(batch: Batch, settings: Settings) -> FittedModel:
    fit = Fit.of_batch(batch, _with_intercept(settings, batch.products.layout))
    return FittedModel(batch.design, fit, is_stream=True)


def _with_intercept(settings: Settings, layout: Layout) -> Settings:
    """A formula may have removed it, or absorbed factors have taken its place."""
    is_same = settings.fit_intercept == layout.intercept
    return settings if is_same else settings._replace(fit_intercept=layout.intercept)


def _difference(ours: Settings | Options, theirs: Settings | Options) -> str | None:
    for name, own, other in zip(ours._fields, ours, theirs, strict=True):
        if own != other:
            return f"{name}={own!r} and {name}={other!r}"
    return None


def _require_mergeable(model: FittedModel, other: FittedModel) -> None:
    if change := _difference(model.fit.settings, other.fit.settings):
        raise ValueError(f"Cannot merge models with {change}.")
    if model.design.options.formula is not None and other.design.options.formula is not None:
        return  # their terms are compared, and columns that those do not use may differ
    first = model.design.input_names
    second = other.design.input_names
    if len(first) != len(second):
        raise ValueError(f"Cannot merge models of {len(first)} and {len(second)} features.")
    for j in np.flatnonzero(np.array(first) != np.array(second)):
        raise ValueError(
            f"Cannot merge models with other columns: feature {j} is {first[j]!r} in one and "
            f"{second[j]!r} in another."
        )
