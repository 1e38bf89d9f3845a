"""The saved form of a design. Its variables are text, which is checked again when it is read."""

from dataclasses import fields
from itertools import chain

from sweepreg._design import (
    Coding,
    Design,
    Expression,
    Formula,
    Grouping,
    Levels,
    Options,
    Variables,
)
from sweepreg._model.migrations import State

_KEYS = (
    "n_inputs",
    "given_names",
    "is_float32",
    "is_vector",
    "n_dropped",
    "labels",
    "support",
    "target_names",
    "weights_name",
)


def save_design(design: Design) -> State:
    state = {key: getattr(design, key) for key in _KEYS}
    coding = design.coding and _save_coding(design.coding)
    return state | {"options": design.options._asdict(), "coding": coding}


def load_design(state: State, owner: str) -> Design:
    plain = {key: state[key] for key in _KEYS if key in state}
    coding = state.get("coding")
    columns = Design(**plain).input_names if coding else []
    return Design(
        **plain,
        owner=owner,
        options=Options(**state.get("options", {})),
        coding=coding and _load_coding(coding, columns),
    )


def _save_coding(coding: Coding) -> State:
    variables = coding.variables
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
    return Coding(
        Variables(formula, tuple(state["kinds"]), state["states"], frozenset(state["booleans"])),
        {j: Levels(**levels) for j, levels in state["levels"]},
        dict(state["widths"]),
        state["intercept"],
        state["for_search"],
        state["totals"],
    )


def save_grouping(grouping: Grouping) -> State:
    combinations = grouping.combinations and _save_levels(grouping.combinations)
    return {"variables": [*map(_save_levels, grouping.variables)], "combinations": combinations}


def load_grouping(state: State) -> Grouping:
    variables = tuple(Levels(**levels) for levels in state["variables"])
    return Grouping(variables, state["combinations"] and Levels(**state["combinations"]))


def _save_levels(levels: Levels) -> State:
    return {field.name: getattr(levels, field.name) for field in fields(levels)}
