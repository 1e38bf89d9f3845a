"""What the selector and the cross-validated regressor share."""

import numbers
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.utils import Tags, metadata_routing

from sweepreg._estimators import fitted
from sweepreg._estimators.fitted import FittedAttribute
from sweepreg._estimators.parameters import check_count, read_request, read_settings
from sweepreg._estimators.splits import split_complete_rows
from sweepreg._formula import Design, Sample
from sweepreg._input import ColumnFinder, FeatureGroups, as_list, check_choice, is_dask
from sweepreg._model import Fit, FittedModel, Selection, fit_model, saving, submodel
from sweepreg._numerics import Array, Mask, mask_of
from sweepreg._numerics.tolerances import NEARLY_ALIASED
from sweepreg._report import draw_path
from sweepreg._selection import METHODS, Folds, Outcome, Rules, Search, Split, find_rivals
from sweepreg._warning import warn


class SearchEstimator(BaseEstimator):
    """The base of the two searches: it fits all the terms, searches, and fits those chosen."""

    # `groups` is for the splitter, which asks for it itself.
    __metadata_request__fit = {"groups": metadata_routing.UNUSED}  # noqa: RUF012

    method: str
    min_features_to_select: int
    max_features_to_select: int | None
    tol: float | None
    feature_groups: FeatureGroups
    fixed_features: Any
    cv: Any
    scoring: Any
    max_nodes: int
    verbose: int
    on_missing: str

    selected_terms_ = FittedAttribute(lambda model: list(model.design.terms))
    formula_ = FittedAttribute(lambda model: model.design.written(model.fit.layout.intercept))

    _fitted_model = fitted.fitted_model
    __sklearn_is_fitted__ = fitted.is_fitted
    __copy__ = fitted.shallow_copy
    __deepcopy__ = fitted.deep_copy
    __getstate__ = saving.get_state
    __setstate__ = saving.set_state

    summary = fitted.summary

    def plot_path(self, ax: Any = None) -> Any:
        """Plot the score along `path_`, with what entered or left and the choice marked.

        Draws on the matplotlib Axes `ax`, or by default on a new figure, and returns the Axes.
        """
        return draw_path(self._fitted_model(), ax)

    def get_metadata_routing(self) -> Any:
        """Route metadata, such as `groups`, to the splitter."""
        mapping = metadata_routing.MethodMapping().add(caller="fit", callee="split")
        router = metadata_routing.MetadataRouter(owner=type(self).__name__).add_self_request(self)
        splitter = self.cv if hasattr(self.cv, "split") else None
        return router.add(splitter=splitter, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.sparse = self.on_missing != "indicator"
        tags.input_tags.allow_nan = self.on_missing != "raise"
        tags.target_tags.required = True
        return tags

    def _fitted_design(self) -> Design:
        return self._fitted_model().design

    def _passes_terms(self) -> bool:
        return False

    def _fit_all_features(
        self, X: Any, y: Any, sample_weight: Any, needs_folds: bool
    ) -> tuple[FittedModel, Sample | None]:
        check_choice("method", self.method, METHODS)
        check_count("min_features_to_select", self.min_features_to_select, 0)
        if (most := self.max_features_to_select) is not None:
            check_count("max_features_to_select", most, self.min_features_to_select)
        if isinstance(self.tol, numbers.Real) and not 0 <= float(self.tol) < NEARLY_ALIASED:
            raise ValueError(
                f"tol is the threshold for aliases, and in a search must be from 0 to below "
                f"{NEARLY_ALIASED}, but is {self.tol!r}. SequentialFeatureSelector's tol is "
                "SweepFeatureSelector's min_improvement."
            )
        check_count("max_nodes", self.max_nodes, 1)
        if needs_folds and is_dask(X):
            raise TypeError(
                "Cross-validation is not supported on Dask collections. Use SweepFeatureSelector "
                "with a criterion that needs no folds, such as 'bic'."
            )
        settings = read_settings(self)
        full, sample = fit_model(X, y, sample_weight, settings, read_request(self, for_search=True))
        if not full.design.n_candidates:
            raise ValueError("There is nothing to select: the model has no columns.")
        if (count := full.fit.layout.n_targets) > 1:
            raise ValueError(f"y should be a 1d array: selection is for one target, not {count}.")
        if full.fit.n <= 1:
            raise ValueError(f"Selection needs more than 1 sample, but n_samples={full.fit.n:g}.")
        full.warn_of_dust()
        if not full.design.is_vector:
            message = "A column-vector y was passed when a 1d array was expected."
            warn(message, DataConversionWarning)
        design = replace(full.design, is_vector=True).grouped(self.feature_groups)
        return replace(full, design=design), sample

    def _folds(self, fit: Fit, sample: Sample, splits: Iterator[Split]) -> Folds:
        return Folds(sample.rows, fit, splits, self.scoring or "r2", sample.held_out)

    def _splits(self, X: Any, sample: Sample, metadata: dict[str, Any]) -> Iterator[Split]:
        metadata = {name: value for name, value in metadata.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            metadata = metadata_routing.process_routing(self, "fit", **metadata).splitter.split
        elif unknown := metadata.keys() - {"groups"}:
            raise ValueError(f"Passing {sorted(unknown)} needs enable_metadata_routing=True.")
        return split_complete_rows(self.cv, X, sample, metadata)

    @contextmanager
    def _search(self, full: FittedModel) -> Iterator[Search]:
        design = full.design
        terms = design.terms
        labels = design.labels or design.own_terms
        names = design.given_names if design.coding is None else design.own_terms
        find = ColumnFinder(names, len(labels), "fixed_features")
        groups = self.feature_groups if isinstance(self.feature_groups, Mapping) else {}
        fixed = {
            item if item in terms or item in groups else labels[find.position(item)]
            for item in ([] if self.fixed_features is None else as_list(self.fixed_features))
        }
        minimum = self.min_features_to_select
        check_count("min_features_to_select", minimum, 0, len(terms))
        columns = [members + full.fit.layout.features.start for members in terms.values()]
        is_fixed = np.array([term in fixed for term in terms])
        with self._progress() as advance:
            search = Search(
                full.fit,
                columns,
                is_fixed,
                self.method,
                minimum,
                self.max_nodes,
                advance,
                design.contains,
                self.max_features_to_select,
            )
            if self.max_features_to_select is not None:
                check_count("max_features_to_select", search.max_size, int(search.fixed.sum()))
            yield search

    @contextmanager
    def _progress(self) -> Iterator[Callable[[int], Any]]:
        if not self.verbose:
            yield lambda _: None
            return
        from tqdm.auto import tqdm

        unit = " nodes" if self.method == "best_subset" else " steps"
        with tqdm(desc=self.method, unit=unit) as bar:
            yield bar.update

    def _warn_if_unproved(self, outcome: Outcome) -> None:
        if outcome.out_of_budget:
            warn(
                f"Best subset search used up max_nodes={self.max_nodes:,}. The model is the best "
                "found, and is not proved best. Raise max_nodes, or use method='stepwise'.",
                ConvergenceWarning,
            )

    def _set_model(self, model: FittedModel) -> None:
        design = model.design
        assert design.support is not None
        fitted.set_model(self, model)
        self.support_: Mask = design.inputs_behind(mask_of(design.support, design.n_candidates))

    def _set_selection(self, model: FittedModel, full: FittedModel) -> None:
        assert model.selection is not None
        self._set_model(model)
        design = model.design
        self.terms_ = (replace(design, support=None) if design.is_refit else full.design).terms
        self.path_ = model.selection.path


def selected_model(
    outcome: Outcome, full: FittedModel, sample: Sample | None, rules: Rules, score_name: str
) -> FittedModel:
    """Return the model of the chosen terms, with the record of the search."""
    model = submodel(full, sample, outcome.chosen.selected)
    rivals = partial(find_rivals, full.fit, model.fit, outcome.chosen.selected, rules)
    path = _path_table(outcome, full.design)
    return replace(model, selection=Selection(path, score_name, rivals))


def _path_table(outcome: Outcome, design: Design) -> dict[str, Array]:
    labels = list(design.terms)
    selected = np.array([step.selected for step in outcome.path])
    changes = np.diff(selected.astype(np.int8), axis=0, prepend=selected[:1])

    def changed_terms(sign: int) -> Array:
        texts = [", ".join(str(labels[t]) for t in np.flatnonzero(row)) for row in changes == sign]
        return np.array(texts, dtype=object)

    table = {
        "n_features": selected.sum(axis=1),
        "entered": changed_terms(1),
        "left": changed_terms(-1),
        "support": design.inputs_behind(selected[:, design.term_of_column]),
        "rank": np.array([step.sums.rank[0] for step in outcome.path]),
        "rss": np.array([step.sums.rss[0] for step in outcome.path]),
        "score": outcome.scores,
    }
    folds = outcome.fold_scores
    spread = None if folds is None else folds.std(axis=1)
    extras = {"score_std": spread, "fold_scores": folds, "proved": outcome.proved}
    return table | {key: values for key, values in extras.items() if values is not None}
