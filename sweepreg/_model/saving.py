"""The saved form of a model: plain arrays and builtins, under a format number.

Nothing here names a class of the package, so classes can change while saved models keep
opening. A change to these keys needs a new number, and a migration from the old one.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from sweepreg._design import Absorption, Effects
from sweepreg._model.fit import Estimates, Fit, Recorded, Settings
from sweepreg._model.migrations import State, from_format_1, from_format_2
from sweepreg._model.model import FittedModel
from sweepreg._model.saved_design import load_design, load_grouping, save_design, save_grouping
from sweepreg._model.selection import Rivals, Selection
from sweepreg._numerics import DoubleDouble, given
from sweepreg._reduce import (
    Basis,
    CrossProducts,
    Gram,
    Groups,
    Layout,
    Moments,
    Profile,
    WeightSummary,
)
from sweepreg._solve import Absorber, AliasLimits, Pivoting, WideProducts, restore

FORMAT = 3

_MOMENT_KEYS = ("shift", "sums", "squares", "epsilon", "total_weight")


def get_state(estimator: Any) -> State:
    """Return an estimator's attributes, with its model written out."""
    state = {**vars(estimator), "_sweepreg_format": FORMAT}
    state.pop("absorbed_effects_", None)  # pandas objects, which are made again when read
    if "_model" in state:
        model: FittedModel = state["_model"]
        state["_model"] = {
            "design": save_design(model.design),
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
            load_design(model["design"], type(estimator).__name__),
            _load_fit(model["fit"]),
            model["selection"] and _load_selection(model["selection"]),
            model["is_stream"],
        )
    vars(estimator).update(attributes)


def _save_selection(selection: Selection) -> State:
    rivals = selection.rivals and selection.rivals._asdict()
    return {"path": selection.path, "score_name": selection.score_name, "rivals": rivals}


def _load_selection(state: State) -> Selection:
    rivals = state["rivals"] and Rivals(**state["rivals"])
    return Selection(state["path"], state["score_name"], partial(given, rivals))


def _save_fit(fit: Fit, is_stream: bool) -> State:
    estimates = fit.estimates._asdict()
    estimates["aliased"] = estimates.pop("find_aliased")()
    state = {"settings": fit.settings._asdict(), "estimates": estimates, "n": fit.n}
    if fit.absorption is not None:
        state["absorption"] = _save_absorption(fit.absorption)
    stored = fit.stored
    # Cross-products of so few rows would give the rows back.
    if stored is None or (fit.layout.n_features >= stored.moments.weights.n_rows and not is_stream):
        return state | {"predicting": fit.predicting, "singular_values": fit.singular_values}
    solution = fit.solution
    products = solution.products
    matrices = (products.gram.products, products.gram.target_squares)
    basis = products.basis
    return state | {
        "gram": [[m.hi, m.lo] if products.is_extended else [m] for m in matrices],
        "basis": basis and {"changed": basis.changed, "coefs": basis.coefs},
        "moments": _save_moments(products.moments),
        "pivoting": solution.pivoting._asdict(),
        "limits": {"tolerances": solution.noise.tolerances, "dust": solution.noise.dust_sizes},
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


def _save_absorption(absorption: Absorption) -> State:
    effects = absorption.effects
    return {
        "groupings": [[name, save_grouping(each)] for name, each in effects.groupings.items()],
        "cells": effects.cells.levels,
        "cell_weights": effects.cells.weights,
        "shift": effects.shift,
        "by_level": effects.by_level,
        "moments": _save_moments(absorption.moments),
        "rank": absorption.rank,
    }


def _load_absorption(state: State) -> Absorption:
    groupings = {name: load_grouping(each) for name, each in state["groupings"]}
    sizes = tuple(map(len, groupings.values()))
    cells = Groups(state["cells"], sizes, state["cell_weights"], is_distinct=True)
    moments = _load_moments(state["moments"])
    effects = Effects(groupings, cells, state["shift"], state["by_level"], moments.profile)
    return Absorption(effects, moments, state["rank"], partial(Absorber, cells))


def _load_fit(state: State) -> Fit:
    if "absorption" not in state:
        return _load_within_fit(state, None)
    absorption = _load_absorption(state["absorption"])
    fit = _load_within_fit(state, absorption.moments)
    return replace(fit, parts=(absorption.effects,), absorb=partial(given, absorption))


def _load_within_fit(state: State, unabsorbed: Moments | None) -> Fit:
    settings = Settings(**state["settings"])
    saved = dict(state["estimates"])
    estimates = Estimates(find_aliased=partial(given, saved.pop("aliased")), **saved)
    n_targets, n_parameters = estimates.parameters.shape
    layout = Layout(n_parameters - settings.fit_intercept, n_targets, settings.fit_intercept)
    if "gram" not in state:
        recorded = Recorded(estimates, state["predicting"], state["singular_values"])
        return Fit(settings, layout, state["n"], None, _needs_refit, recorded)

    gram = Gram(*(DoubleDouble(*parts) if parts[1:] else parts[0] for parts in state["gram"]))
    n_design = len(state["gram"][0][0])
    stored: Any = CrossProducts(
        Layout(n_design - 1, n_targets, settings.fit_intercept),
        gram,
        state["basis"] and Basis(**state["basis"], shift=state["moments"]["shift"]),
        _load_moments(state["moments"]),
    )
    if wide := state.get("wide"):  # only in format 1
        stored = WideProducts(stored, **wide | {"moments": _load_moments(wide["moments"])})
    limits = AliasLimits(**state["limits"])
    solve = partial(
        restore, stored, Pivoting(**state["pivoting"]), settings.tol, limits, unabsorbed
    )
    return Fit(settings, layout, state["n"], stored, solve, Recorded(estimates))


def _needs_refit() -> NoReturn:
    raise ValueError(
        "This needs a refit. The model had at least as many columns as rows, so it was saved "
        "with only its predictions and fitted attributes: anything more would give away the "
        "training rows. Call fit again. In memory, copy.deepcopy keeps everything."
    )
