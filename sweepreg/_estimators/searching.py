"""What the selector and the cross-validated regressor share."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, metadata_routing

from sweepreg._design.groups import (
    ColumnFinder,
    FeatureGroups,
    as_list,
    columns_by_term,
    term_labels,
)
from sweepreg._design.tables import is_dask
from sweepreg._design.training import (
    Schema,
    check_choice,
    record_features,
    require_fitted,
)
from sweepreg._estimators.parameters import read_settings
from sweepreg._model import saving
from sweepreg._model.fit import Fit
from sweepreg._model.routes import fit_data
from sweepreg._numerics.arrays import Array, Indices, Mask
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.rows import Rows, feature_name
from sweepreg._report.path_plot import plot_path
from sweepreg._report.summarise import summary
from sweepreg._report.summary import Summary
from sweepreg._selection.folds import SCORINGS, Folds
from sweepreg._selection.searches import METHODS, Outcome, Search
from sweepreg._warning import warn


class SearchEstimator(BaseEstimator):
    # `groups` is for the splitter, which asks for it itself.
    __metadata_request__fit = {"groups": metadata_routing.UNUSED}  # noqa: RUF012

    method: str
    min_features_to_select: int
    feature_groups: FeatureGroups
    fixed_features: Any
    cv: Any
    scoring: str | None
    max_nodes: int
    verbose: int
    _score_name: str

    def summary(self, X: Any = None, y: Any = None, **options: Any) -> Summary | list[Summary]:
        """Return :func:`sweepreg.summary` of the fit on the selected features.

        Parameters
        ----------
        X, y : array-like, default=None
            The training rows, with all their columns. Only robust covariances need them.
        **options
            As for :func:`sweepreg.summary`.

        Returns
        -------
        Summary
        """
        return summary(self, X, y, **options)

    def plot_path(self, ax: Any = None) -> Any:
        """Plot the score along `path_`, with what entered or left and the choice marked.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            By default, a new figure is made.

        Returns
        -------
        matplotlib Axes
        """
        require_fitted(self)
        return plot_path(self.path_, self.support_, self._score_name, ax)

    def get_metadata_routing(self) -> Any:
        """Route metadata, such as `groups`, to the splitter.

        Returns
        -------
        MetadataRouter
        """
        mapping = metadata_routing.MethodMapping().add(caller="fit", callee="split")
        router = metadata_routing.MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(
            splitter=self.cv if hasattr(self.cv, "split") else None, method_mapping=mapping
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return saving.save(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(saving.load(state))

    def _fit_all_features(
        self, X: Any, y: Any, sample_weight: Any, needs_folds: bool
    ) -> tuple[Fit, Schema, Rows | None]:
        check_choice("method", self.method, METHODS)
        check_choice("scoring", "r2" if self.scoring is None else self.scoring, SCORINGS)
        check_count("min_features_to_select", self.min_features_to_select, 0)
        check_count("max_nodes", self.max_nodes, 1)
        if needs_folds and is_dask(X):
            raise TypeError(
                "Cross-validation is not supported on Dask collections. Use SweepFeatureSelector "
                "with a criterion that needs no folds, such as 'bic'."
            )
        fit, schema, rows = fit_data(X, y, sample_weight, read_settings(self))
        if (count := fit.products.layout.n_targets) > 1:
            raise ValueError(f"y should be a 1d array: selection is for one target, not {count}.")
        if fit.n <= 1:
            raise ValueError(f"Selection needs more than 1 sample, but n_samples={fit.n:g}.")
        if not schema.is_vector:
            warn(
                "A column-vector y was passed when a 1d array was expected.", DataConversionWarning
            )
        return fit, schema._replace(is_vector=True), rows

    def _folds(self, X: Any, fit: Fit, rows: Rows | None, metadata: dict[str, Any]) -> Folds:
        assert rows is not None  # Dask collections have been refused by now
        metadata = {name: value for name, value in metadata.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            metadata = metadata_routing.process_routing(self, "fit", **metadata).splitter.split
        elif unknown := metadata.keys() - {"groups"}:
            raise ValueError(f"Passing {sorted(unknown)} needs enable_metadata_routing=True.")
        splits = check_cv(self.cv).split(
            X if hasattr(X, "shape") else rows.X, rows.Y[:, 0], **metadata
        )
        return Folds(rows, fit, splits, self.scoring or "r2")

    @contextmanager
    def _search(self, fit: Fit, schema: Schema) -> Iterator[tuple[Search, dict[Hashable, Indices]]]:
        names = [feature_name(schema.names, j) for j in range(schema.n_features)]
        labels = term_labels(self.feature_groups, schema.names, names)
        terms = columns_by_term(labels)
        find = ColumnFinder(schema.names, len(names), "fixed_features")
        fixed = {
            item if item in terms else labels[find.position(item)]
            for item in ([] if self.fixed_features is None else as_list(self.fixed_features))
        }
        check_count("min_features_to_select", self.min_features_to_select, 0, len(terms))
        first = fit.products.layout.features.start
        with ExitStack() as stack:
            tick: Any = lambda _: None  # noqa: E731
            if self.verbose:
                from tqdm.auto import tqdm

                unit = " nodes" if self.method == "best_subset" else " steps"
                tick = stack.enter_context(tqdm(desc=self.method, unit=unit)).update
            columns = [members + first for members in terms.values()]
            is_fixed = np.array([term in fixed for term in terms])
            minimum = self.min_features_to_select
            yield Search(fit, columns, is_fixed, self.method, minimum, self.max_nodes, tick), terms

    def _adopt(
        self,
        outcome: Outcome,
        terms: dict[Hashable, Indices],
        fit: Fit,
        schema: Schema,
        rows: Rows | None,
    ) -> None:
        if outcome.out_of_budget:
            warn(
                f"Best subset search used up max_nodes={self.max_nodes:,}. The model is the best "
                "found, and is not proved best. Raise max_nodes, or use method='stepwise'.",
                ConvergenceWarning,
            )
        owners = np.empty(schema.n_features, dtype=np.intp)
        widths = [len(columns) for columns in terms.values()]
        owners[np.concatenate(list(terms.values()))] = np.arange(len(terms)).repeat(widths)
        support: Mask = outcome.chosen.selected[owners]
        features = np.flatnonzero(support)
        if rows is None or isinstance(fit.products, CrossProducts):
            self._fit = Fit(fit.all_products().select(features), fit.settings)
        else:
            self._fit = Fit.from_rows(rows.select(features), fit.settings)
        self._schema, self.support_, self.terms_ = schema, support, terms
        self.path_ = _path_table(outcome, list(terms), owners)
        record_features(self, schema)


def check_count(name: str, value: object, low: int, high: float = np.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not low <= int(value) <= high
    ):
        bounds = f"of at least {low}" if high == np.inf else f"from {low} to the {high} terms"
        raise ValueError(f"{name} must be a whole number {bounds}, but is {value!r}.")


def _path_table(outcome: Outcome, labels: list[Hashable], owners: Indices) -> dict[str, Array]:
    selected = np.array([step.selected for step in outcome.path])
    changes = np.diff(selected.astype(np.int8), axis=0, prepend=selected[:1])

    def listed(sign: int) -> Array:
        texts = [", ".join(str(labels[t]) for t in np.flatnonzero(row)) for row in changes == sign]
        return np.array(texts, dtype=object)

    table = {
        "n_features": selected.sum(axis=1),
        "entered": listed(1),
        "left": listed(-1),
        "support": selected[:, owners],
        "rank": np.array([step.errors.rank[0] for step in outcome.path]),
        "rss": np.array([step.errors.rss[0] for step in outcome.path]),
        "score": outcome.scores,
    }
    return table if outcome.proved is None else table | {"proved": outcome.proved}
