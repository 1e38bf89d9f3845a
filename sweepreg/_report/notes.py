"""The notes of a summary: what a reader should know before relying on its figures."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sweepreg._fixed_effects import is_nested
from sweepreg._formula import Design
from sweepreg._inference import Covariance, FTest
from sweepreg._model import Fit, FittedModel, missing_as_level, selects_by_target
from sweepreg._numerics import Array, Indices
from sweepreg._reduce import CodedTable, Rows
from sweepreg._solve import AliasEquation
from sweepreg._warning import warn


def context(model: FittedModel, clusters: Mapping[str, int]) -> Iterator[str]:
    """Yield the lines that say what was fitted."""
    design = model.design
    if (column := design.weights_name) is not None:
        kind = model.fit.settings.weight_type
        yield f"Weights: {column} ({kind})" if column else f"Weights: {kind}"
    if absorbed := model.fit.fixed_effects.sizes:
        yield "Absorbed: " + ", ".join(f"{name} ({n:,} levels)" for name, n in absorbed.items())
    if clusters:
        yield "Clusters: " + ", ".join(f"{name} ({n:,})" for name, n in clusters.items())
    if baselines := design.baselines:
        yield "Baselines: " + ", ".join(f"{name}[{level}]" for name, level in baselines.items())
    if design.n_dropped:
        yield f"Dropped: {design.n_dropped:,} row(s) with missing values"


def on_empty_cells(model: FittedModel, aliases: list[AliasEquation]) -> Iterator[str]:
    """Yield a note for each interaction that has an empty cell."""
    design = model.design
    if design.coding is None or design.contains is None:
        return
    first = model.fit.layout.features.start
    intrinsic = [one.column - first for one in aliases if one.kind == "intrinsic"]
    for (label, columns), margins in zip(design.terms.items(), design.contains, strict=True):
        if margins.any() and np.isin(columns, intrinsic).any():
            yield (
                f"{label} has cells that are empty, or too small to estimate. Marginal means, "
                "comparisons and type III tests that average over them are NaN."
            )


def count_selections(model: FittedModel) -> int:
    """Count the selections that used y: the pipeline's, and the estimator's own."""
    design = model.design
    return sum(map(selects_by_target, design.steps)) + (design.support is not None)


def warn_if_selected(models: Sequence[FittedModel], tests: str) -> None:
    if any(map(count_selections, models)):
        warn(
            f"A model's terms were selected using y. The {tests} are not adjusted for the "
            "selection, and so their p-values can mislead."
        )


def on_selection(model: FittedModel, option: str, is_adjusted: bool) -> Iterator[str]:
    """Yield the notes on any selection of features. `option` is `summary`'s `selection`."""
    n_selections = count_selections(model)
    if is_adjusted:
        yield (
            "The features were selected using y. The p-values and intervals are adjusted for that, "
            "approximately, but not for any tuning of parameters. Estimates, standard errors, t, "
            "the overall F, sequential ANOVA and predictions are not adjusted."
        )
        if n_selections > 1:
            yield "Only the last selection is accounted for, and not the pipeline's earlier ones."
    elif n_selections:
        remedy = ""
        if option == "adjust" and model.selection is None:
            remedy = (
                " They are adjusted only if the regressor fits the very model that a "
                "SweepFeatureSelector chose in the step before it."
            )
        elif option == "adjust" and model.fit.estimates.sigma2[0] > 0:
            remedy = " The search was saved by an earlier version: fit it again to adjust them."
        yield (
            "The features were selected using y. The p-values and intervals take no account "
            "of the selection, and so overstate the evidence." + remedy
        )


def on_model(model: FittedModel) -> Iterator[str]:
    """Yield the notes on how the data were read, and the columns named and ordered."""
    design = model.design
    if design.steps and design.given_names is None and design.traced_names is None:
        yield (
            "The column names could not be recovered from the pipeline, so they are x0, x1, ... "
            "Give each step a get_feature_names_out (for a FunctionTransformer, "
            "feature_names_out='one-to-one')."
        )
    if design.n_dropped:
        yield f"{design.n_dropped:,} row(s) with missing values were left out."
    if names := missing_as_level(design.steps):
        yield (
            f"The encoder made a level of the missing values in {', '.join(names)}, so those rows "
            "were fitted as a group of their own. To leave them out, drop them first."
        )
    if (coding := design.coding) is not None:
        for j, levels in coding.levels.items():
            if len(levels) == 1:
                name = coding.schema.names[j]
                yield f"{name} is {levels.names[0]!r} in every row, and so has no column."
    if design.target_steps:
        yield "All figures are on the scale of the transformed target."
    if model.fit.solution.reordered:
        yield (
            "The rank is not clear-cut from left to right, so the columns were taken strongest "
            "first. An aliased column may depend on later ones."
        )


def on_fit(fit: Fit) -> Iterator[str]:
    """Yield the notes on a missing intercept and on aliased columns."""
    if not fit.spans_constant:
        yield "There is no intercept, so R² and F are uncentred: they compare with y = 0."
    elif fit.solution.spans_constant and not fit.settings.fit_intercept:
        yield "There is no intercept, but the columns span the constant, so R² and F are centred."
    if fit.solution.rank == fit.layout.n_parameters:
        return
    if fit.departs_from_sweep and not fit.settings.positive:
        yield "Coefficients that the data do not identify have no standard error."
    if fit.solution.aliases.is_dust.any():
        yield (
            "Columns that are only rounding are tiny beside the others. If they are real, "
            "rescale them or pass tol=0."
        )


def on_inference(
    fit: Fit, target: int, covariance: Covariance, cov_type: str, overall: FTest, std_errors: Array
) -> Iterator[str]:
    """Yield the notes on what the tests rest on, and why any are missing."""
    if fit.settings.positive:
        yield (
            "The coefficients are constrained by positive=True. Classical inference does not "
            "hold under constraints, so there are no standard errors, tests or intervals."
        )
    elif fit.estimates.df_resid[target] <= 0:
        yield "There are no residual degrees of freedom, and so no inference."
    elif fit.estimates.rss[target] == 0:
        yield "The fit is perfect: the residuals are no more than rounding."
    elif covariance.matrix is not None:
        yield from _on_sandwich(fit, covariance, cov_type, overall, std_errors)


def _on_sandwich(
    fit: Fit, covariance: Covariance, cov_type: str, overall: FTest, std_errors: Array
) -> Iterator[str]:
    yield (
        f"Tests and intervals follow the {cov_type} covariance, on "
        f"{covariance.df:,g} degrees of freedom. Sums of squares stay classical."
    )
    if fit.fixed_effects.sizes:
        yield "The overall F tests the listed coefficients, given the absorbed factors."
    if unknown := on_unknown_variance(fit, covariance, cov_type):
        yield unknown
    if too_few := overall.df > covariance.df:
        yield (
            f"There are too few clusters to test more than {covariance.df:g} "
            "restrictions at once, so the overall F is NaN, as is that of any larger term."
        )
    kept = fit.solution.kept
    is_explained = covariance.rests_on_unknown(fit.solution.inverse_root.T)
    is_explained |= np.isnan(fit.estimates.std_errors[0, kept])
    lacks_error = (np.isnan(std_errors[kept]) & ~is_explained).any()
    lacks_f = np.isnan(overall.f) and fit.rank > fit.spans_constant and not (unknown or too_few)
    if lacks_error or lacks_f:
        yield "Where this covariance has no positive variance, results are NaN."


def on_unknown_variance(fit: Fit, covariance: Covariance, cov_type: str) -> str | None:
    """Return the note on coefficients that rest on one row or one cluster, if one is due."""
    unknown = covariance.unknown
    if unknown is None or not len(unknown):
        return None
    count = covariance.rests_on_unknown(fit.solution.inverse_root.T).sum()
    # An absorbed level of one row is routine, and bears only on its own effect.
    if fit.fixed_effects.sizes and not count:
        return None
    if "cluster" in cov_type:
        return (
            f"{count:,} coefficient(s) rest on one cluster, as when a single cluster is treated or "
            "has its own level. The residuals say nothing of that cluster's variance, so they have "
            "no standard error."
        )
    return (
        f"{len(unknown):,} row(s) have leverage 1: their residual is 0 whatever their "
        f"variance. The {count:,} coefficient(s) that depend on them have no {cov_type} "
        "standard error."
    )


def on_nested_factors(design: Design, rows: Rows, clusters: list[Indices]) -> Iterator[str]:
    """Yield a note for each factor that is nested in the clusters, and is not absorbed."""
    if design.coding is None or not isinstance(rows.X, CodedTable):
        return
    counted = rows.counted()
    factors = {design.coding.schema.names[j] for j in design.coding.levels}
    for name, columns in design.terms.items():
        if name not in factors:
            continue
        levels = rows.X.codes[counted, rows.X.strip_of[columns[0]]]
        if len(columns) > 1 and any(is_nested(levels, each[counted]) for each in clusters):
            yield (
                f"{name} is nested in the clusters, and its levels count in the small-sample "
                f"correction. fixest leaves them out: for that convention, pass absorb=[{name!r}]."
            )
