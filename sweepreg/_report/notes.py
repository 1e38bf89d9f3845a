"""The notes of a summary: what a reader should know before relying on its figures."""

from collections.abc import Iterator, Mapping

import numpy as np

from sweepreg._fixed_effects import is_nested
from sweepreg._formula import Design
from sweepreg._inference import Covariance
from sweepreg._model import Fit, FittedModel, missing_as_level, selects_by_target
from sweepreg._numerics import Array, Indices
from sweepreg._reduce import CodedTable, Rows
from sweepreg._solve import AliasEquation


def context(
    model: FittedModel, clusters: Mapping[str, int], absorbed: Mapping[str, int]
) -> Iterator[str]:
    """Yield the lines that say what was fitted."""
    design = model.design
    if design.weights_name is not None:
        kind = model.fit.settings.weight_type
        yield (
            f"Weights: {design.weights_name} ({kind})"
            if design.weights_name
            else f"Weights: {kind}"
        )
    if absorbed:
        yield "Absorbed: " + ", ".join(f"{name} ({n:,} levels)" for name, n in absorbed.items())
    if clusters:
        yield "Clusters: " + ", ".join(f"{name} ({n:,})" for name, n in clusters.items())
    if baselines := design.baselines:
        yield "Baselines: " + ", ".join(f"{name}[{level}]" for name, level in baselines.items())
    if design.n_dropped:
        yield f"Dropped: {design.n_dropped:,} row(s) with missing values"


def on_empty_cells(model: FittedModel, aliases: list[AliasEquation]) -> Iterator[str]:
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


def on_selection(model: FittedModel, option: str, is_adjusted: bool) -> Iterator[str]:
    design = model.design
    n_selections = sum(map(selects_by_target, design.steps)) + (design.support is not None)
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
    """Yield the notes on how the columns were named and ordered."""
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
                name = coding.variables.names[j]
                yield f"{name} is {levels.names[0]!r} in every row, and so has no column."
    if design.target_steps:
        yield "All figures are on the scale of the transformed target."
    if model.fit.solution.reordered:
        yield (
            "The rank is not clear-cut from left to right, so the columns were taken strongest "
            "first. An aliased column may depend on later ones."
        )


def on_nested_factors(design: Design, rows: Rows, clusters: list[Indices]) -> Iterator[str]:
    if design.coding is None or not isinstance(rows.X, CodedTable):
        return
    counted = rows.counted()
    factors = {design.coding.variables.names[j] for j in design.coding.levels}
    for name, columns in design.terms.items():
        if name not in factors:
            continue
        levels = rows.X.codes[counted, rows.X.strip_of[columns[0]]]
        if len(columns) > 1 and any(is_nested(levels, each[counted]) for each in clusters):
            yield (
                f"{name} is nested in the clusters, and its levels count in the small-sample "
                f"correction. fixest leaves them out: for that convention, pass absorb=[{name!r}]."
            )


def on_fit(fit: Fit) -> Iterator[str]:
    if not (fit.settings.fit_intercept or fit.absorbs):
        yield (
            "There is no intercept, but the columns span the constant, so R² and F are centred."
            if fit.solution.spans_constant
            else "There is no intercept, so R² and F are uncentred: they compare with y = 0."
        )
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
    fit: Fit, covariance: Covariance, cov_type: str, statistics: dict[str, float], std_errors: Array
) -> Iterator[str]:
    if fit.settings.positive:
        yield (
            "The coefficients are constrained by positive=True. Classical inference does not "
            "hold under constraints, so there are no standard errors, tests or intervals."
        )
    elif statistics["df_resid"] <= 0:
        yield "There are no residual degrees of freedom, and so no inference."
    elif statistics["rss"] == 0:
        yield "The fit is perfect: the residuals are no more than rounding."
    elif covariance.matrix is not None:
        yield (
            f"Tests and intervals follow the {cov_type} covariance, on "
            f"{covariance.df:,g} degrees of freedom. Sums of squares stay classical."
        )
        if fit.absorbs:
            yield "The overall F tests the listed coefficients, given the absorbed factors."
        if note := on_unknown_variance(fit, covariance, cov_type):
            yield note
        too_few = (fit.solution.rank if fit.absorbs else statistics["df_model"]) > covariance.df
        if too_few:
            yield (
                f"There are too few clusters to test more than {covariance.df:g} "
                "restrictions at once, so the overall F is NaN, as is that of any larger term."
            )
        solution = fit.solution
        is_explained = covariance.rests_on_unknown(solution.inverse_root.T)
        is_explained |= np.isnan(fit.estimates.std_errors[0, solution.kept])
        lacks_error = (np.isnan(std_errors[solution.kept]) & ~is_explained).any()
        if lacks_error or (
            np.isnan(statistics["f"]) and not (note or too_few) and statistics["df_model"]
        ):
            yield "Where this covariance has no positive variance, results are NaN."


def on_unknown_variance(fit: Fit, covariance: Covariance, cov_type: str) -> str | None:
    unknown = covariance.unknown
    if unknown is None or not len(unknown):
        return None
    count = covariance.rests_on_unknown(fit.solution.inverse_root.T).sum()
    if fit.absorbs and not count:  # singletons are routine, and bear only on their own effects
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
