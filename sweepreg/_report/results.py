"""The `Summary`: inference results as tables with names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sweepreg._formula import ModelMatrix
from sweepreg._inference import (
    Adjustment,
    Covariance,
    FTest,
    collinearity,
    fit_statistics,
    fitted_with_variances,
    hypotheses,
    is_weighted,
    multiplicity,
    parameter_covariance,
    standard_errors,
)
from sweepreg._input import check_choice, read_weights, row_labels
from sweepreg._model import (
    Fit,
    FittedModel,
    as_fitted_rows,
    equation,
    predict_inputs,
    read_inputs,
    two_sided,
)
from sweepreg._numerics import Array, mask_of, ratio
from sweepreg._reduce import refuse_if_too_large
from sweepreg._report import notes, rendering
from sweepreg._report.plots import draw_means
from sweepreg._report.rendering import MaketablesPlugin
from sweepreg._report.restrictions import read_restrictions, read_terms
from sweepreg._report.terms import TermTests
from sweepreg._solve import AliasEquation

_MOST_EQUATIONS_SHOWN = 50
# A factor with more columns is printed as one row.
_MOST_LEVELS_SHOWN = 20


@dataclass(frozen=True, repr=False, eq=False)
class Summary(MaketablesPlugin):
    """The results of a fit, under one covariance. Made by :func:`summary`.

    It prints as a table, and renders as HTML in a notebook. Each table is a new object, so
    changing one does not change the summary. ``maketables.ETable`` takes a list of summaries.
    """

    _model: FittedModel
    _notes: list[str]
    _target: int
    _covariance: Covariance
    cov_type: str
    """The covariance that the tests and intervals follow."""
    level: float
    """The coverage of the intervals."""
    _clusters: Mapping[str, int] = field(default_factory=dict)
    """Each clustering's number of clusters."""
    _adjustment: Adjustment | None = None
    """The adjustment of tests and intervals for the selection of the terms, if any."""

    @property
    def coefficients(self) -> pd.DataFrame:
        """By name: ``estimate, std_error, t, p_value, ci_low, ci_high, vif, aliased, identified``.

        The first row is ``intercept``, or ``(intercept)`` if a feature has that name.
        """
        estimates = self._fit.estimates.parameters[self._target]
        t = ratio(estimates, self._std_errors)
        margins = self._covariance.critical_t(self.level) * self._std_errors
        inflation = collinearity.variance_inflation(self._fit.solution)
        identified = ~self._fit.solution.aliases.involved
        if self._fit.departs_from_sweep:
            inflation[~identified] = np.nan
        columns = {
            "estimate": estimates,
            "std_error": self._std_errors,
            "t": t,
            "p_value": two_sided(t, self._covariance.df),
            "ci_low": estimates - margins,
            "ci_high": estimates + margins,
            "vif": inflation,
            "aliased": self._fit.aliased,
            "identified": identified,
        }
        return pd.DataFrame(columns | self._adjusted_columns, index=self._names)

    @property
    def statistics(self) -> pd.Series[float]:
        """Figures for the whole fit. AIC and BIC count sigma as a parameter, as R's do.

        They are ``n, df_model, df_resid, rss, sigma, r2, adj_r2, f, f_p_value,
        log_likelihood, aic, bic, condition_number``, and with absorbed factors ``within_r2``.
        """
        return pd.Series(self._statistics, dtype=float)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the coefficients: NaN wherever their standard errors are."""
        refuse_if_too_large(len(self._names) - 1)
        matrix = parameter_covariance(self._fit.solution, self._covariance, self._std_errors)
        return pd.DataFrame(matrix, index=self._names, columns=self._names)

    @property
    def aliases(self) -> pd.DataFrame:
        """By aliased feature: its ``equation``, and its ``kind``.

        ``"intrinsic"`` is a dummy trap: the column follows from the constant and from earlier
        columns of its own term. ``"extrinsic"`` is any other, and so a finding about the data.
        Without terms, from a pipeline or `feature_groups`, the kind is ``"unknown"``.
        ``"rounding"`` is a column that is only what rounding left of a zero, and
        ``"absorbed"`` one that the absorbed factors explain.
        """
        return self._equations(self._aliases).assign(kind=[alias.kind for alias in self._aliases])

    @property
    def near_aliases(self) -> pd.DataFrame:
        """By kept feature that earlier ones nearly explain: ``equation`` and ``residual``.

        The residual is a share of the column's centred norm, and below 0.001.
        """
        near = collinearity.near_aliases(self._fit.solution)
        return self._equations(near).assign(residual=[alias.share for alias in near])

    @property
    def identified(self) -> pd.Series[bool]:
        """By coefficient: False where its value depends on which aliased column was dropped."""
        return pd.Series(~self._fit.solution.aliases.involved, index=self._names)

    @property
    def notes(self) -> list[str]:
        """What a reader should know before relying on the figures."""
        on_inference = notes.on_inference(
            self._fit,
            self._target,
            self._covariance,
            self.cov_type,
            self._overall_test,
            self._std_errors,
        )
        on_cells = notes.on_empty_cells(self._model, self._aliases)
        return [*self._notes, *notes.on_fit(self._fit), *on_cells, *on_inference]

    def anova(self, kind: str = "sequential") -> pd.DataFrame:
        """Test each term.

        Parameters
        ----------
        kind : {"sequential", "drop_one", "marginal"}, default="sequential"
            Types I, II and III. ``"sequential"`` tests a term against those before it.
            ``"drop_one"`` tests it against all that do not contain it, and lets aliased columns
            back in, so it has only the degrees of freedom that it adds. ``"marginal"`` tests its
            effect averaged over its interactions, with levels weighed equally and numbers at their
            means. Neither of the last two depends on a baseline.

        Returns
        -------
        DataFrame
            By absorbed factor, by term, and then ``residual``: ``df, sum_sq, f, p_value``. Under a
            robust covariance F is a Wald test, and the name of the columns' axis says so.
        """
        check_choice("kind", kind, ("sequential", "drop_one", "marginal"))
        self._fit.require_least_squares("Analysis of variance")
        terms = self._terms
        labels = terms.parameters
        if kind == "drop_one":
            tests = [terms.type_2([label]) for label in labels]
        else:
            tests = terms.sequential() if kind == "sequential" else terms.type_3()
        factors = terms.absorbed_factors(kind)
        estimates = self._fit.estimates
        residual = FTest(estimates.df_resid[0], estimates.rss[self._target])
        table = pd.DataFrame([*factors.values(), *tests, residual])
        index = [*(_unused(name, labels) for name in factors), *labels, _unused("residual", labels)]
        table.index = pd.Index(index, tupleize_cols=False)
        if self._covariance.matrix is not None:
            table.columns.name = f"{self.cov_type} f"
        return table

    def test(self, L: Any, value: Any = 0) -> pd.Series[float]:
        """Test a linear hypothesis, ``L @ coefficients == value``, or that some terms are 0.

        Parameters
        ----------
        L : str, mapping, a list of either, or array-like of shape (n_restrictions, n_coefficients)
            Text is equations such as ``"a = 2*b, city[Paris] = 0"``, or else the names of terms,
            which are tested as by ``anova("drop_one")``. A mapping goes from a coefficient's name
            to its weight. The columns of an array are the rows of `coefficients`.
        value : float or array-like of shape (n_restrictions,), default=0
            The right-hand side.

        Returns
        -------
        Series
            ``f, df, df_resid, p_value``; for a single restriction, also the ``estimate`` of
            its left-hand side and that estimate's ``std_error``.

        Raises
        ------
        ValueError
            If the hypothesis is not estimable.
        """
        self._fit.require_least_squares("The F test")
        if not np.any(value) and (test := self._test_of_terms(L)) is not None:
            return self._test_result(test)
        weights, values = read_restrictions(L, value, self._names)
        if not (is_estimable := hypotheses.estimable(self._fit.solution, weights)).all():
            raise ValueError(
                f"Restriction {is_estimable.argmin()} is not estimable: its value depends on which "
                "aliased column was dropped. It must respect the equations in .aliases, as a "
                "difference between two levels of a variable does."
            )
        chosen = hypotheses.independent_restrictions(weights, values)
        tester = self._terms.tester
        test = tester.linear(weights[chosen], values[chosen])
        if len(weights) > 1:
            return self._test_result(test)
        direction, estimate = tester.evaluate(weights)
        std_error = self._covariance.variances(direction)[0] ** 0.5
        return self._test_result(test, estimate=estimate[0], std_error=std_error)

    def means(self, variable: str, by: Any = None) -> pd.DataFrame:
        """Estimate a factor's marginal means, also called least-squares means.

        They are predictions averaged equally over the other factors' levels, with each input
        number at its mean.

        Parameters
        ----------
        variable : str
            A factor or a boolean of a model that was fitted on a table.
        by : str or list of str, default=None
            Other factors, at each of whose levels the means are given.

        Returns
        -------
        DataFrame
            By level of `by`, and then of `variable`: ``mean, std_error, low, high, estimable``.
            A mean that needs an empty cell is NaN, with a warning.
        """
        return self._terms.means(variable, by)

    def pairs(self, variable: str, by: Any = None, adjust: str | None = "tukey") -> pd.DataFrame:
        """Compare every two marginal means.

        Parameters
        ----------
        variable, by
            As for :meth:`means`. Each level of `by` has a family of comparisons of its own.
        adjust : {"tukey", "holm"} or None, default="tukey"
            How the p-values and intervals allow for the number of pairs. Holm's p-values go with
            Bonferroni's intervals.

        Returns
        -------
        DataFrame
            By pair, such as ``"high - low"``: ``estimate, std_error, t, p_value, low, high``.
        """
        if adjust is not None:
            check_choice("adjust", adjust, multiplicity.ADJUSTMENTS)
        return self._terms.pairs(variable, by, adjust)

    def plot_means(self, variable: str, by: Any = None, *, ax: Any = None) -> Any:
        """Plot :meth:`means` with their intervals, a line for each level of `by`.

        Draws on the matplotlib Axes `ax`, or by default on a new figure, and returns the Axes.
        """
        return draw_means(self.means(variable, by), self._response, self.level, ax)

    def predict(
        self, X: Any, interval: str = "prediction", sample_weight: Any = None
    ) -> pd.DataFrame:
        """Predict with intervals.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New rows, raw if the model is a pipeline.
        interval : {"prediction", "confidence"}, default="prediction"
            For a new observation, or for the mean. The first needs the classical covariance.
        sample_weight : float or array-like of shape (n_samples,), default=None
            The new rows' precisions, which a prediction interval needs after a fit with
            precision weights.

        Returns
        -------
        DataFrame
            By row: ``prediction, std_error, low, high, estimable``. The standard error is that
            of the fitted mean, for either interval. Rows that are not estimable have neither.
        """
        check_choice("interval", interval, ("prediction", "confidence"))
        fit = self._fit
        if self._absorbed_levels and self._covariance.matrix is not None:
            raise ValueError(
                "An interval must include the uncertainty of the absorbed effects, which only the "
                "classical covariance gives. Use that, or fit the factors as ordinary terms."
            )
        features = read_inputs(self._model, X)
        noise = self._error_variance(sample_weight, features) if interval == "prediction" else 0.0
        predictions, unsupported = predict_inputs(self._model, features)
        predictions = predictions if predictions.ndim == 1 else predictions[:, self._target]
        obeyed = ~mask_of(unsupported, len(predictions))
        rows = as_fitted_rows(self._model, features)
        swept, variances = fitted_with_variances(fit, rows, self._target, self._covariance)
        if not fit.departs_from_sweep:  # these keep their digits where large terms cancel
            predictions[obeyed] = swept[obeyed]
        variances[unsupported] = np.nan
        margins = self._covariance.critical_t(self.level) * np.sqrt(variances + noise)
        columns = {
            "prediction": predictions,
            "std_error": np.sqrt(variances),
            "low": predictions - margins,
            "high": predictions + margins,
        }
        columns = {name: features.for_given_rows(values) for name, values in columns.items()}
        columns["estimable"] = features.for_given_rows(obeyed, False)
        return pd.DataFrame(columns, index=row_labels(X))

    def __repr__(self) -> str:
        return rendering.as_text(self._page())

    def _repr_html_(self) -> str:
        return rendering.as_html(self._page())

    @property
    def _fit(self) -> Fit:
        return self._model.fit

    @cached_property
    def _terms(self) -> TermTests:
        return TermTests(self._model, self._target, self._covariance, self.level, self._adjustment)

    @property
    def _response(self) -> str:
        design = self._model.design
        if design.target_names is not None:
            name = design.target_names[self._target]
        else:
            name = "y" if self._fit.layout.n_targets == 1 else f"y[{self._target}]"
        return f"{name} (transformed)" if design.target_steps else name

    @cached_property
    def _names(self) -> list[str]:
        names = self._model.design.column_names
        return [_unused("intercept", names), *names] if self._fit.settings.fit_intercept else names

    @cached_property
    def _std_errors(self) -> Array:
        return standard_errors(self._fit, self._target, self._covariance)

    @cached_property
    def _adjusted_columns(self) -> dict[str, Array]:
        """The columns of `coefficients` that an adjustment for selection replaces."""
        if self._adjustment is None:
            return {}
        solution = self._fit.solution
        estimates = self._fit.estimates.parameters[self._target]
        tested = np.where(np.isnan(self._std_errors), np.nan, estimates)[solution.kept]
        columns = np.full((3, len(estimates)), np.nan)
        columns[:, solution.kept] = self._adjustment.functions(
            solution.inverse_root.T, tested, self.level
        )
        return dict(zip(("p_value", "ci_low", "ci_high"), columns, strict=True))

    @cached_property
    def _aliases(self) -> list[AliasEquation]:
        terms = self._terms
        known = list(terms.parameters.values()) if self._model.design.knows_terms else None
        found = collinearity.alias_equations(self._fit.solution, known, terms.margins())
        return self._fit.fixed_effects.complete_equations(self._fit.solution, found)

    @property
    def _absorbed_levels(self) -> dict[str, int]:
        return self._fit.fixed_effects.sizes

    @cached_property
    def _overall_test(self) -> FTest:
        return self._terms.tester.overall()

    @cached_property
    def _statistics(self) -> dict[str, float]:
        return fit_statistics(self._fit, self._target, self._overall_test)

    def _error_variance(self, sample_weight: Any, rows: ModelMatrix) -> Array | float:
        """Return the variance of new observations about their mean."""
        if self.cov_type != "classical":
            raise ValueError(
                "A prediction interval needs the classical covariance, since a robust one has no "
                "model of a new row's variance. Use interval='confidence'."
            )
        if self._fit.settings.weight_type == "frequency":
            return self._covariance.sigma2
        complete = np.ones(rows.table.shape[0], bool) if rows.complete is None else rows.complete
        if (weights := read_weights(sample_weight, len(complete))) is not None:
            return ratio(self._covariance.sigma2, weights[complete])
        if is_weighted(self._fit):
            raise ValueError(
                "After a fit with precision weights, a prediction interval needs the new rows' "
                "weights. Pass sample_weight."
            )
        return self._covariance.sigma2

    def _test_of_terms(self, L: Any) -> FTest | None:
        """Return the type II test of the terms that L names, or None if L is about coefficients."""
        terms = self._terms
        names = read_terms(L, terms.parameters) if isinstance(L, str) else L
        if not (isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)):
            return None
        if len(names) == 1 and names[0] in self._absorbed_levels.keys() - terms.parameters.keys():
            return terms.absorbed_factors("drop_one")[names[0]]
        if not names or not terms.parameters.keys() >= set(names):
            return None
        contains = self._model.design.contains
        is_contained = (
            contains is not None and contains[:, [t in names for t in terms.parameters]].any()
        )
        return terms.type_2(names) if is_contained or not set(names) <= set(self._names) else None

    def _test_result(self, test: FTest, **more: float) -> pd.Series[float]:
        df_resid = self._covariance.df
        result = {"f": test.f, "df": test.df, "df_resid": df_resid, "p_value": test.p_value}
        return pd.Series(result | more, dtype=float)

    def _equations(self, found: list[AliasEquation]) -> pd.DataFrame:
        """Return a table of the equations as text, by aliased column."""
        names = self._model.design.column_names
        layout = self._fit.layout
        texts = [
            equation(one.column, one.coefs, one.sources, names, layout, one.factors)
            for one in found
        ]
        index = [self._names[one.column] for one in found]
        return pd.DataFrame({"equation": texts}, index=index, dtype=object)

    def _page(self) -> rendering.Page:
        """Gather all that is printed."""
        near = [one._replace(kind="near") for one in collinearity.near_aliases(self._fit.solution)]
        sections = []
        for kind in rendering.ALIAS_HEADINGS:
            if found := [one for one in self._aliases + near if one.kind == kind]:
                names = [self._names[one.column] for one in found]
                shown = found[:_MOST_EQUATIONS_SHOWN]
                texts = self._equations(shown).equation.tolist()
                sections.append(
                    rendering.AliasSection(kind, names, texts, [one.share for one in shown])
                )
        return rendering.Page(
            self.cov_type,
            self.level,
            [f"Response: {self._response}", *notes.context(self._model, self._clusters)],
            self._statistics,
            self.coefficients,
            self._collapsed(),
            self._fit.departs_from_sweep,
            sections,
            self.notes,
        )

    def _collapsed(self) -> list[rendering.Collapsed]:
        """Return the factors that have too many levels to list, with their tests."""
        coding = self._model.design.coding
        numbers = set()
        if coding is not None:
            pairs = zip(coding.term_names, coding.terms, strict=True)
            numbers = {
                name for name, term in pairs if coding.levels.keys().isdisjoint(term.variables)
            }
        return [
            rendering.Collapsed(str(label), rows, *self._terms.type_2([label]))
            for label, rows in self._terms.parameters.items()
            if len(rows) > _MOST_LEVELS_SHOWN and label not in numbers
        ]


def _unused(label: str, taken: Any) -> str:
    """Put parentheses around one of our labels until no feature or term has it."""
    while label in taken:
        label = f"({label})"
    return label
