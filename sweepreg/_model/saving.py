"""The saved form of a model: plain arrays and builtins, under a format number.

Nothing here names a class of the package, so classes can change while saved models keep
opening. A change to these keys needs a new number, and a migration from the old one.
"""

from dataclasses import fields
from itertools import chain
from typing import Any, NoReturn

from sweepreg._fixed_effects import AbsorbedEffects, Grouping, Groups, LevelEffects
from sweepreg._formula import Coding, Design, Expression, Formula, Options, Schema
from sweepreg._input import Levels
from sweepreg._model.fit import Estimates, Fit, Settings
from sweepreg._model.migrations import State, from_format_1, from_format_2
from sweepreg._model.model import FittedModel, Rivals, Selection
from sweepreg._numerics import DoubleDouble, cached_property
from sweepreg._reduce import Basis, CrossProducts, Gram, Layout, Moments, Profile, WeightSummary
from sweepreg._solve import AliasLimits, Pivoting, Solution, WideProducts, restore

FORMAT = 3

_MOMENT_KEYS = ("shift", "sums", "squares", "epsilon", "total_weight")

_DESIGN_KEYS = (
    "n_inputs",
    "given_names",
    "is_float32",
    "is_vector",
    "n_dropped",
    "labels",
    "support",
    "is_refit",
    "target_names",
    "weights_name",
)


def get_state(estimator: Any) -> State:
    """Return an estimator's attributes, with its model written out."""
    state = {**vars(estimator), "_sweepreg_format": FORMAT}
    state.pop("absorbed_effects_", None)  # pandas objects, which are made again when read
    if "_model" in state:
        model: FittedModel = state["_model"]
        state["_model"] = {
            "design": _save_design(model.design),
            "fit": _save_fit(model.fit, model.is_stream),
            "selection": model.selection and _save_selection(model.selection),
            "is_stream": model.is_stream,
        }
    return state


def set_state(estimator: Any, state: State) -> None:
    attributes = dict(state)
    if (saved := attributes.pop("_sweepreg_format")) > FORMAT:
        raise ValueError(
            f"This model was saved in format {saved} by a newer sweepreg, and this one reads "
            f"formats up to {FORMAT}. Upgrade sweepreg."
        )
    if saved == 1:
        attributes = from_format_1(attributes)
    if saved <= 2:
        attributes = from_format_2(attributes)
    if model := attributes.get("_model"):
        attributes["_model"] = FittedModel(
            _load_design(model["design"], type(estimator).__name__),
            (LoadedFit if "gram" in model["fit"] else PredictOnlyFit)(model["fit"]),
            model["selection"] and _load_selection(model["selection"]),
            model["is_stream"],
        )
    vars(estimator).update(attributes)


def _save_selection(selection: Selection) -> State:
    rivals = selection.rivals and selection.rivals._asdict()
    return {"path": selection.path, "score_name": selection.score_name, "rivals": rivals}


def _load_selection(state: State) -> Selection:
    rivals = state["rivals"] and Rivals(**state["rivals"])
    return Selection(state["path"], state["score_name"], rivals)


class LoadedFit(Fit):
    """Has its saved results, and on first need sweeps the very columns that it had."""

    def __init__(self, state: State) -> None:
        self._state = state
        settings = Settings(**state["settings"])
        estimates = dict(state["estimates"])
        self.aliased = estimates.pop("aliased")
        self.estimates = Estimates(**estimates)
        n_targets, n_parameters = self.estimates.parameters.shape
        layout = Layout(n_parameters - settings.fit_intercept, n_targets, settings.fit_intercept)
        super().__init__(settings, layout, state["n"])
        if "absorption" in state:
            self.fixed_effects = _load_absorption(state["absorption"])

    @cached_property
    def solution(self) -> Solution:  # type: ignore[override]
        state = self._state
        return restore(
            _load_products(state, self.layout),
            Pivoting(**state["pivoting"]),
            self.settings.tol,
            AliasLimits(**state["limits"]),
            self.fixed_effects.unabsorbed,
        )

    def mergeable(self) -> tuple[CrossProducts, tuple[LevelEffects, ...]]:
        stored = _load_products(self._state, self.layout)
        products = stored if isinstance(stored, CrossProducts) else stored.to_full_gram()
        return products, self.fixed_effects.parts


class PredictOnlyFit(LoadedFit):
    """Was saved without its cross-products, which would have given the rows away."""

    knows_aliases = False

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.fallback_parameters = state["predicting"]
        self.singular_values = state["singular_values"]

    @property
    def solution(self) -> NoReturn:  # type: ignore[override]
        raise ValueError(
            "This needs a refit. The model had at least as many columns as rows, so it was saved "
            "with only its predictions and fitted attributes: anything more would give away the "
            "training rows. Call fit again. In memory, copy.deepcopy keeps everything."
        )

    mergeable = Fit.mergeable


def _save_fit(fit: Fit, is_stream: bool) -> State:
    estimates = fit.estimates._asdict() | {"aliased": fit.aliased}
    state = {"settings": fit.settings._asdict(), "estimates": estimates, "n": fit.n}
    if isinstance(fit.fixed_effects, AbsorbedEffects):
        state["absorption"] = _save_absorption(fit.fixed_effects)
    # Cross-products of so few rows would give the rows back.
    if not fit.knows_aliases or (
        fit.layout.n_features >= fit.solution.products.n_rows and not is_stream
    ):
        return state | {
            "predicting": fit.fallback_parameters,
            "singular_values": fit.singular_values,
        }
    solution = fit.solution
    products = solution.products
    matrices = (products.gram.products, products.gram.target_squares)
    basis = products.basis
    return state | {
        "gram": [[m.hi, m.lo] if products.is_extended else [m] for m in matrices],
        "basis": basis and {"changed": basis.changed, "coefs": basis.coefs},
        "moments": _save_moments(products.moments),
        "pivoting": solution.pivoting._asdict(),
        "limits": solution.noise.limits._asdict(),
    }


def _save_moments(moments: Moments) -> State:
    return {key: getattr(moments, key) for key in _MOMENT_KEYS} | {
        "weights": moments.weights._asdict(),
        "scanned": moments.scanned and moments.scanned._asdict(),
    }


def _load_moments(state: State) -> Moments:
    weights = WeightSummary(**state["weights"])
    scanned = state["scanned"] and Profile(**state["scanned"])
    return Moments(**{key: state[key] for key in _MOMENT_KEYS}, weights=weights, scanned=scanned)


def _save_absorption(absorption: AbsorbedEffects) -> State:
    effects = absorption.effects
    return {
        "groupings": [[name, _save_grouping(each)] for name, each in effects.groupings.items()],
        "cells": effects.cells.levels,
        "cell_weights": effects.cells.weights,
        "shift": effects.shift,
        "by_level": effects.by_level,
        "moments": _save_moments(absorption.unabsorbed),
        "rank": absorption.rank,
    }


def _load_absorption(state: State) -> AbsorbedEffects:
    groupings = {name: _load_grouping(each) for name, each in state["groupings"]}
    sizes = tuple(map(len, groupings.values()))
    cells = Groups(state["cells"], sizes, state["cell_weights"], is_distinct=True)
    moments = _load_moments(state["moments"])
    effects = LevelEffects(groupings, cells, state["shift"], state["by_level"], moments.profile)
    return AbsorbedEffects(effects, moments, state["rank"])


def _load_products(state: State, layout: Layout) -> CrossProducts | WideProducts:
    gram = Gram(*(DoubleDouble(*parts) if parts[1:] else parts[0] for parts in state["gram"]))
    n_design = len(state["gram"][0][0])
    stored = CrossProducts(
        Layout(n_design - 1, layout.n_targets, layout.intercept),
        gram,
        state["basis"] and Basis(**state["basis"], shift=state["moments"]["shift"]),
        _load_moments(state["moments"]),
    )
    if wide := state.get("wide"):  # only in format 1
        return WideProducts(
            stored, wide["features"], _load_moments(wide["moments"]), wide["coordinates"]
        )
    return stored


def _save_design(design: Design) -> State:
    state = {key: getattr(design, key) for key in _DESIGN_KEYS}
    coding = design.coding and _save_coding(design.coding)
    return state | {"options": design.options._asdict(), "coding": coding}


def _load_design(state: State, owner: str) -> Design:
    plain = {key: state[key] for key in _DESIGN_KEYS if key in state}
    coding = state.get("coding")
    columns = Design(**plain).input_names if coding else []
    return Design(
        **plain,
        owner=owner,
        options=Options(**state.get("options", {})),
        coding=coding and _load_coding(coding, columns),
    )


def _save_coding(coding: Coding) -> State:
    variables = coding.schema
    formula = variables.formula
    return {
        "responses": [each.text for each in formula.responses],
        "variables": [each.text for each in formula.variables],
        "terms": [list(term) for term in formula.terms],
        "written_intercept": formula.intercept,
        "absorbed": [[each.text for each in factor] for factor in formula.absorbed],
        "kinds": list(variables.kinds),
        "states": variables.states,
        "booleans": sorted(variables.booleans),
        "totals": dict(coding.totals),
        "levels": [[j, _save_levels(levels)] for j, levels in coding.levels.items()],
        "widths": [list(pair) for pair in coding.widths.items()],
        "intercept": coding.intercept,
        "for_search": coding.for_search,
        "gaps": _save_gaps(coding) if variables.marks_gaps else None,
        "is_exact": all(
            each.is_exact for each in chain(formula.responses, formula.variables, *formula.absorbed)
        ),
    }


def _load_coding(state: State, columns: list[str]) -> Coding:
    def parse(texts: list[str]) -> tuple[Expression, ...]:
        expressions = tuple(Expression.parse(text, columns) for text in texts)
        for each in expressions:
            each.is_exact = state["is_exact"]
        return expressions

    formula = Formula(
        parse(state["responses"]),
        parse(state["variables"]),
        tuple(map(tuple, state["terms"])),
        state["written_intercept"],
        tuple(map(parse, state["absorbed"])),
    )
    gaps = state.get("gaps")
    booleans = frozenset(state["booleans"])
    return Coding(
        Schema(formula, tuple(state["kinds"]), state["states"], booleans, marks_gaps=bool(gaps)),
        {j: Levels(**levels) for j, levels in state["levels"]},
        dict(state["widths"]),
        state["intercept"],
        state["for_search"],
        state["totals"],
        **(_load_gaps(gaps) if gaps else {}),
    )


def _save_gaps(coding: Coding) -> State:
    sums = [list(pair) for pair in coding.sums.items()]
    return {"gapped": sorted(coding.gapped), "sums": sums, "row_totals": list(coding.row_totals)}


def _load_gaps(state: State) -> State:
    return {
        "gapped": frozenset(state["gapped"]),
        "sums": dict(state["sums"]),
        "row_totals": tuple(state["row_totals"]),
    }


def _save_grouping(grouping: Grouping) -> State:
    combinations = grouping.combinations and _save_levels(grouping.combinations)
    return {"variables": [*map(_save_levels, grouping.variables)], "combinations": combinations}


def _load_grouping(state: State) -> Grouping:
    variables = tuple(Levels(**levels) for levels in state["variables"])
    return Grouping(variables, state["combinations"] and Levels(**state["combinations"]))


def _save_levels(levels: Levels) -> State:
    return {field.name: getattr(levels, field.name) for field in fields(levels)}
