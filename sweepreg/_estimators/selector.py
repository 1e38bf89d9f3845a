"""The feature selector."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, TransformerTags

from sweepreg._estimators.parameters import check_count
from sweepreg._estimators.searching import SearchEstimator, selected_model
from sweepreg._input import FeatureGroups, check_choice, is_dask, is_frame
from sweepreg._model import Fit, as_table_of, prediction, refit, take_columns
from sweepreg._numerics import Array, Mask
from sweepreg._selection import (
    SCORINGS,
    Criterion,
    Folds,
    Outcome,
    Rules,
    criteria,
    saturated_error,
)
from sweepreg._warning import warn


class _KeepsFrames:
    """A base that bypasses the wrapper of `set_output`, which would compute a Dask collection."""

    def transform(self: Any, X: Any) -> Any:
        """Return the selected terms' columns, or the columns of X that they use: see `output`.

        A Dask collection stays lazy.
        """
        design = self._fitted_design()
        if design.coding is None and not is_dask(X):
            return SelectorMixin.transform(self, X)
        asked = vars(self).get("_sklearn_output_config", {})  # what set_output was given
        library = asked.get("transform", get_config()["transform_output"])
        if self._passes_terms():
            values = prediction.term_columns(design, X)
            return as_table_of(library, values, design.column_names, X)
        if is_dask(X) or is_frame(X):
            return take_columns(X, design, np.flatnonzero(self.support_), library)
        return SelectorMixin.transform(self, X)

    def fit_transform(self: Any, X: Any, y: Any = None, **params: Any) -> Any:
        """Call :meth:`fit` with these arguments, and then transform X."""
        return self.fit(X, y, **params).transform(X)


class SweepFeatureSelector(_KeepsFrames, SelectorMixin, SearchEstimator):
    """Select features for a linear model by sweeping, with no refit for any candidate.

    A *term* is a column, or columns that enter and leave together, such as a factor's. An
    interaction is never in without the terms that it contains. Sizes count terms, and a term's
    degrees of freedom are the rank that it adds.

    Parameters
    ----------
    method : {"stepwise", "forward", "backward", "best_subset"}, default="stepwise"
        Stepwise starts empty, and may remove what it has added. Best subset is exact.
    criterion : {"bic", "aic", "cp", "adj_r2", "pvalue", "cv"}, default="bic"
        With as many columns as rows, and a rank of at least 0.8 n, ``"bic"`` is the extended
        BIC, and ``"cp"`` and backward search are refused.
    n_features_to_select : "auto", int or float, default="auto"
        A count or a fraction of the terms, the fixed ones included. With ``"auto"`` the
        criterion decides, and a greedy search stops at the first step that does not improve.
    min_features_to_select : int, default=1
        The fewest terms that ``"auto"`` keeps, so that a pipeline never gets zero columns.
    max_features_to_select : int, default=None
        The most terms that ``"auto"`` keeps.
    min_improvement : float, default=None
        With ``"auto"``, a greedy search takes only steps that improve the criterion by this much,
        on the scale of ``path_["score"]``. It is the `tol` of ``SequentialFeatureSelector``, and
        as there, a negative value lets a backward search accept a small loss.
    output : {"auto", "terms", "inputs"}, default="auto"
        What `transform` gives. ``"terms"`` is the selected terms' own columns, as numbers that any
        regressor takes. ``"inputs"`` is the columns of X that they use, and keeps a frame's
        factors. ``"auto"`` is ``"terms"`` wherever the inputs would lose something: with a
        formula, with ``on_missing="indicator"``, or with factors in a table without names.
    feature_groups : mapping or callable, default=None
        A mapping from term to columns (names or positions), or a function from a column's name
        to its term. Any other column is a term of its own. With factors or a formula, it groups
        their terms.
    fixed_features : list, default=None
        Terms or columns that are always kept.
    alpha : (float, float), default=(0.05, 0.10)
        The p-values to enter and to leave, for ``criterion="pvalue"``.
    cv : int, splitter or iterable, default=5
        The folds, for ``criterion="cv"``.
    scoring : {"r2", "neg_mean_squared_error", "neg_root_mean_squared_error"}, default=None
        The held-out score, for ``criterion="cv"``. None is R².
    max_nodes : int, default=20_000_000
        The most nodes that best subset visits. It then keeps the best model found, and warns.
    formula, categorical_features, on_missing, fit_intercept, tol, weight_type
        As for :class:`SweepOLSRegressor`.
    verbose : int, default=0
        Whether to show progress.

    Attributes
    ----------
    selected_terms_ : list
        The names of the selected terms.
    formula_ : str
        The same as a formula, for :class:`SweepOLSRegressor`.
    support_ : ndarray of shape (n_features,)
        The mask of the columns of X that they use.
    path_ : dict of ndarray
        A row for each step or, for best subset, each size seen: ``n_features``, ``entered``,
        ``left``, ``support``, ``rank``, ``rss``, ``score`` and, for best subset, ``proved``.
    terms_ : dict
        The positions of each term's columns, among those of the full model.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sweepreg import SweepFeatureSelector
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> SweepFeatureSelector(method="best_subset").fit(X, y).get_feature_names_out().tolist()
    ['sex', 'bmi', 'bp', 's3', 's5']
    """

    __module__ = "sweepreg"

    def __init__(
        self,
        *,
        method: str = "stepwise",
        criterion: str = "bic",
        n_features_to_select: str | float = "auto",
        min_features_to_select: int = 1,
        max_features_to_select: int | None = None,
        min_improvement: float | None = None,
        formula: str | None = None,
        categorical_features: Any = "auto",
        on_missing: str = "raise",
        output: str = "auto",
        feature_groups: FeatureGroups = None,
        fixed_features: Any = None,
        alpha: tuple[float, float] = (0.05, 0.10),
        cv: Any = 5,
        scoring: str | None = None,
        max_nodes: int = 20_000_000,
        fit_intercept: bool = True,
        tol: float | None = None,
        weight_type: str = "precision",
        verbose: int = 0,
    ) -> None:
        self.method = method
        self.criterion = criterion
        self.n_features_to_select = n_features_to_select
        self.min_features_to_select = min_features_to_select
        self.max_features_to_select = max_features_to_select
        self.min_improvement = min_improvement
        self.formula = formula
        self.categorical_features = categorical_features
        self.on_missing = on_missing
        self.output = output
        self.feature_groups = feature_groups
        self.fixed_features = fixed_features
        self.alpha = alpha
        self.cv = cv
        self.scoring = scoring
        self.max_nodes = max_nodes
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.weight_type = weight_type
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Select the features, and return the estimator.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            The features. A Dask collection rules out ``criterion="cv"``.
        y : array-like of shape (n_samples,), default=None
            The target, unless the formula has a left side.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for the fits and for the held-out scores.
        groups : array-like of shape (n_samples,), default=None
            Labels for the splitter.
        **params
            Other metadata for the splitter, when metadata routing is enabled.
        """
        check_choice("criterion", self.criterion, tuple(criteria.CRITERIA))
        check_choice("output", self.output, ("auto", "terms", "inputs"))
        check_choice("scoring", "r2" if self.scoring is None else self.scoring, SCORINGS)
        if self.criterion == "pvalue" and self.method == "best_subset":
            raise ValueError(
                "criterion='pvalue' compares nested models, so it cannot rank all subsets. Use "
                "'bic' with method='best_subset', or a greedy method."
            )
        self._check_min_improvement()
        needs_folds = self.criterion == "cv"
        full, sample = self._fit_all_features(X, y, sample_weight, needs_folds)
        folds = None
        if needs_folds:
            assert sample is not None  # Dask collections have been refused by now
            splits = self._splits(X, sample, params | {"groups": groups})
            folds = self._folds(full.fit, sample, splits)
        criterion = self._criterion(full.fit, folds)
        with self._search(full) as search:
            size = self._size(len(search.fixed), int(search.fixed.sum()))
            if size is not None and search.max_size is not None:
                check_count("max_features_to_select", search.max_size, size)
            outcome = self._enforce_size(
                search.select(criterion, size, folds, self.min_improvement), size
            )
        self._warn_if_unproved(outcome)
        # The folds hold the rows, which must not be kept, so AIC stands in for them.
        judge = criteria.AIC(full.fit) if needs_folds else criterion
        least = self.min_improvement
        margin = criterion.margin(outcome.chosen.sums, least) if least else 0.0
        rules = Rules.of(search, judge, "criterion" if size is None else "given", margin)
        model = selected_model(outcome, full, sample, rules, criterion.name)
        self._set_selection(refit(model, sample, X, y, sample_weight), full)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that `transform` gives."""
        # This checks the inputs too.
        names: Array = super().get_feature_names_out(input_features)  # type: ignore[no-untyped-call]
        if not self._passes_terms():
            return names
        design = self._fitted_design()
        if input_features is not None:
            design = design.traced(list(input_features))
        return np.array(design.column_names, dtype=object)

    def inverse_transform(self, X: Any) -> Any:
        """Put zeros in place of the columns that `transform` left out."""
        if self._passes_terms():
            raise ValueError("Terms cannot be turned back into inputs. Use output='inputs'.")
        return super().inverse_transform(X)  # type: ignore[no-untyped-call]

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
        return tags

    def _passes_terms(self) -> bool:
        design = self._fitted_design()
        if design.coding is None or self.output == "inputs":
            return False
        options = design.options
        loses = options.formula is not None or options.marks_gaps
        return self.output == "terms" or loses or design.given_names is None

    def _get_support_mask(self) -> Mask:
        return self.support_

    def _check_min_improvement(self) -> None:
        if (least := self.min_improvement) is None:
            return
        if not (isinstance(least, numbers.Real) and np.isfinite(least)):
            raise ValueError(f"min_improvement must be None or a number, but is {least!r}.")
        if self.method == "best_subset" or self.criterion == "pvalue":
            raise ValueError(
                "min_improvement is for the steps of a greedy search by a score. For best subset "
                "use max_features_to_select, and for criterion='pvalue' use alpha."
            )

    def _criterion(self, fit: Fit, folds: Folds | None) -> Criterion:
        if folds is not None:
            return criteria.CrossValidation(fit, folds)
        if self.criterion == "pvalue":
            alpha = np.asarray(self.alpha)
            is_pair = alpha.shape == (2,) and alpha.dtype.kind in "fi"
            if not (is_pair and 0 < alpha[0] <= alpha[1] <= 1):
                raise ValueError(
                    "alpha must be the p-values to enter and to leave, with 0 < enter <= leave "
                    f"<= 1, but is {self.alpha!r}."
                )
            return criteria.PValue(fit, alpha[0], alpha[1], self.method)
        if self.criterion == "cp" and criteria.is_saturated(fit, fit.n):
            raise saturated_error("criterion='cp'", fit.n)
        criterion: Criterion = criteria.CRITERIA[self.criterion](fit)
        return criterion

    def _size(self, n_terms: int, n_fixed: int) -> int | None:
        wanted: Any = self.n_features_to_select
        if isinstance(wanted, str):
            check_choice("n_features_to_select", wanted, ("auto",))
            return None
        is_fraction = isinstance(wanted, numbers.Real) and not isinstance(wanted, numbers.Integral)
        if is_fraction and 0 < wanted <= 1:
            return max(int(n_terms * float(wanted)), n_fixed, 1)
        check_count("n_features_to_select", wanted, n_fixed)
        return int(wanted)

    def _enforce_size(self, outcome: Outcome, size: int | None) -> Outcome:
        """Warn if the rank or the minimum decided the size. Keep one term if any is wanted."""
        chosen = outcome.chosen
        wanted = self.min_features_to_select if size is None else size
        if chosen.size < wanted:
            warn(
                f"Only {chosen.size} of the {wanted} terms asked for add to the rank and leave "
                "residual degrees of freedom."
            )
            if not chosen.size:
                first = np.arange(len(chosen.selected)) == 0
                return outcome._replace(chosen=chosen._replace(selected=first))
        elif outcome.minimum_decided:
            warn(
                f"The criterion prefers fewer terms, but min_features_to_select={wanted} keeps "
                f"{wanted}. Set it to 0 to allow an empty selection."
            )
        return outcome
