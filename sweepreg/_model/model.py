"""The fitted model. Estimators build one; reports, prediction and saving read one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sweepreg._fixed_effects import absorb
from sweepreg._formula import Design, Options, Request, Sample, read_again, read_training
from sweepreg._input import is_dask, zero_weights_error
from sweepreg._model.coefficients import Coefficients
from sweepreg._model.fit import Fit, Settings, StreamedFit, fit_rows
from sweepreg._model.routes import reduce_data
from sweepreg._model.streams import Batch, NoRows
from sweepreg._numerics import Array, Indices, cached_property
from sweepreg._reduce import Layout, Names, Rows, feature_name
from sweepreg._warning import warn

_MOST_EQUATIONS = 10
_MOST_NAMES = 10


class Rivals(NamedTuple):
    """The models that the selected one narrowly beats: all that inference needs of a search.

    Each rival would win inside an ellipsoid of the selected fit's effects. It has a run of the
    rows of `weights @ effects - centres`, and wins if their squares sum to less than its bound.
    Nothing here says which columns a rival has.
    """

    weights: Array
    centres: Array
    starts: Indices
    """Where each rival's rows begin."""
    bounds: Array
    lacking: Indices
    """The term that each lacks, numbered from 0 among those that have rivals. It is sorted."""
    sigma2: float
    """An estimate of the error variance that the search has not shrunk."""
    df: float


def crossings(squares: Array, products: Array, margins: Array) -> tuple[Array, Array]:
    """Return where a line enters and leaves an ellipsoid, or NaN if it does not.

    Those are the near and the far root of `squares * t**2 + 2 * products * t + margins`.
    """
    with np.errstate(all="ignore"):
        root = np.sqrt(products**2 - squares * margins)
        larger = -products - np.copysign(root, products)
        return margins / larger, larger / squares


@dataclass(frozen=True, eq=False)
class Selection:
    """How a search came to the design's support."""

    path: dict[str, Array]
    score_name: str
    find_rivals: Callable[[], Rivals | None] | Rivals | None
    """The rivals, or a function that finds them on first need."""

    @cached_property
    def rivals(self) -> Rivals | None:
        """None for a search that was saved in format 1."""
        return self.find_rivals() if callable(self.find_rivals) else self.find_rivals

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep the fit of all candidates, which may give the rows away, out of any pickle."""
        return Selection, (self.path, self.score_name, self.rivals)


@dataclass(frozen=True, eq=False)
class FittedModel:
    design: Design
    fit: Fit
    selection: Selection | None = None
    is_stream: bool = False
    """Whether it came of `partial_fit` or `merge`, and so must be able to go on once saved."""

    @cached_property
    def coefficients(self) -> Coefficients:
        return self._coefficients_of(self.fit.estimates.parameters)

    @cached_property
    def fallback_coefficients(self) -> Coefficients:
        """Those that predict rows which break an alias."""
        parameters = self.fit.fallback_parameters
        is_same = parameters is self.fit.estimates.parameters
        return self.coefficients if is_same else self._coefficients_of(parameters)

    def _coefficients_of(self, parameters: Array) -> Coefficients:
        fit = self.fit
        which = 0 if self.design.is_vector else slice(None)
        intercepts = fit.fixed_effects.intercepts(fit.layout, parameters)
        effects = fit.fixed_effects.on_targets(fit.layout, parameters)
        return Coefficients(
            self.by_candidate(parameters),
            np.float64(0.0) if intercepts is None else intercepts[which],
            None if effects is None else effects[:, which],
        )

    def by_candidate(self, values: Array) -> Array:
        """Shape values of the parameters as `coef_`, with 0 for columns that were not selected."""
        design = self.design
        spread = own = values[:, self.fit.layout.features]
        if design.support is not None:
            spread = np.zeros((len(values), design.n_candidates))
            spread[:, design.support] = own
        return spread[0] if design.is_vector else spread

    def raise_if_unusable(self) -> None:
        """Raise what `fit` would have. A stream waits with it, since later rows may mend it."""
        if self.is_stream and self.design.coding is not None:
            _ = self.design.coding.is_checked
        self.raise_if_aliased()

    def raise_if_aliased(self) -> None:
        """Enforce `on_alias="raise"`."""
        if self.fit.settings.on_alias != "raise" or not self.fit.aliased.any():
            return
        aliases = self.fit.solution.aliases
        names = self.design.column_names
        factors = list(self.fit.fixed_effects.sizes)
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
        fixed_effects = self.fit.fixed_effects
        return fixed_effects.demean(sample.rows, fixed_effects.find(sample.absorbed))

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
    rows, fixed_effects = absorb(sample.rows, sample.absorbed)
    settings = _with_intercept(settings, rows.layout)
    fit = fit_rows(rows, settings, fixed_effects, sample.design.baseline_cells)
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
    return Batch(model.design, *model.fit.mergeable())


def _of_batch(batch: Batch, settings: Settings) -> FittedModel:
    settings = _with_intercept(settings, batch.products.layout)
    fit = StreamedFit(settings, batch.products, batch.parts, batch.design.baseline_cells)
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


def equation(
    column: int,
    coefs: Array,
    sources: Indices,
    names: Names,
    layout: Layout,
    factors: Sequence[str] = (),
) -> str:
    """Write `x3 = 2*x1 - x2`. Columns count as in `layout`, and `names` are the features'.

    `factors` are absorbed ones, whose effects the equation needs too.
    """
    text = ""
    first = layout.features.start
    for j in sorted(np.flatnonzero(coefs), key=sources.__getitem__):
        term = f"{abs(coefs[j]):.6g}"
        if sources[j] != layout.constant:
            name = feature_name(names, sources[j] - first)
            term = name if term == "1" else f"{term}*{name}"
        text += f" {'-' if coefs[j] < 0 else '+'} {term}"
    left = feature_name(names, column - first)
    if len(factors) == 1 and not text:
        return f"{left} is constant within {factors[0]}"
    if factors:
        text += f" + effects of {' and '.join(factors)}"
    right = text[3:] if text.startswith(" +") else f"-{text[3:]}" if text else "0"
    return f"{left} = {right}"
