"""From each earlier saved format to the next."""

from typing import Any

import numpy as np

State = dict[str, Any]


def from_format_1(attributes: State) -> State:
    """Format 1 kept its columns from left to right, and knew of its weights only their sums."""
    attributes = attributes | {
        "formula": None,
        "categorical_features": "auto",
        "on_missing": "raise",
    }
    if "positive" in attributes:  # each estimator has gained parameters of its own
        attributes["absorb"] = None
    elif "criterion" in attributes:
        attributes |= {"max_features_to_select": None, "min_improvement": None}
    else:
        attributes |= {"max_features_to_select": None, "rule": "best"}
    if "_fit" not in attributes:
        return attributes
    fit = dict(attributes.pop("_fit"))
    schema = attributes.pop("_schema")
    fit["estimates"] = estimates = _renamed(fit["estimates"], "errors", "std_errors")
    fit["n"] = estimates.pop("n")
    fit["pivoting"] = {"kept": np.flatnonzero(~estimates["aliased"]), "reordered": False}
    fit["moments"] = moments = _renamed(fit["moments"], "weight", "total_weight")
    if wide := fit.get("wide"):
        fit["wide"] = wide | {"moments": _renamed(wide["moments"], "weight", "total_weight")}
    n_rows = fit["n_rows"]
    n_largest = min(sum(estimates["parameters"].shape) + 1, n_rows)
    largest = np.full(n_largest, 2 * moments["total_weight"] / n_rows)
    fit["weights"] = {"n_rows": n_rows, "log_sum": fit["log_weights"], "largest": largest}

    design = _renamed(_renamed(schema, "n_features", "n_inputs"), "names", "given_names")
    selection = None
    if "support_" in attributes:
        score_name = attributes.pop("_score_name")
        selection = {"path": attributes["path_"], "score_name": score_name, "rivals": None}
        design["support"] = np.flatnonzero(attributes["support_"])
        if attributes["feature_groups"] is not None:
            owners = {j: term for term, columns in attributes["terms_"].items() for j in columns}
            design["labels"] = [owners[j] for j in range(len(owners))]
    is_stream = selection is None and len(fit["gram"][0]) == 2
    model = {"design": design, "fit": fit, "selection": selection, "is_stream": is_stream}
    return attributes | {"_model": model}


def from_format_2(attributes: State) -> State:
    """Format 2 had another rule for aliases, and rounded the numbers in levels and comparisons."""
    if "criterion" in attributes:  # a selector, which always passed on its inputs
        attributes = attributes | {"output": "inputs"}
    if "_model" not in attributes:
        return attributes
    model = attributes["_model"]
    fit = dict(model["fit"])
    if absorption := fit.get("absorption"):
        groupings = [
            [name, each | {"variables": [_inexact(levels) for levels in each["variables"]]}]
            for name, each in absorption["groupings"]
        ]
        absorption = absorption | {"groupings": groupings}
        fit["absorption"] = _with_weights_in_moments(absorption, absorption["weights"])
    if wide := fit.get("wide"):
        fit["wide"] = _with_weights_in_moments(wide, fit["weights"])
    if "gram" in fit:
        fit = _with_weights_in_moments(fit, fit["weights"])
        fit["limits"] = _limits_of_format_2(fit, (absorption or wide or fit)["moments"])
    design = dict(model["design"])
    if coding := design.get("coding"):
        levels = [[j, _inexact(own)] for j, own in coding["levels"]]
        design["coding"] = coding | {"levels": levels, "is_exact": False}
    return attributes | {"_model": model | {"fit": fit, "design": design}}


def _inexact(levels: State) -> State:
    values = levels["values"]
    if values.dtype.kind not in "iu":
        return levels | {"is_exact": False}
    # float32's whole numbers were saved as they print, which from 2**24 on is not exact.
    single = values.astype(np.float32)
    were_float32 = (single != values).any() and (single.astype(str).astype(float) == values).all()
    return levels | {"is_exact": not were_float32}


def _with_weights_in_moments(state: State, weights: State) -> State:
    return state | {"moments": state["moments"] | {"weights": weights, "scanned": None}}


def _limits_of_format_2(fit: State, moments: State) -> State:
    """Its yardstick for dust was the largest feature, and it trusted those that had an effect."""
    tol = fit["settings"]["tol"]
    has_intercept = fit["settings"]["fit_intercept"]
    width = len(moments["shift"])
    in_doubt = ~fit.get("trusted", np.zeros(width, dtype=bool))
    offsets, squares = (moments[key] / moments["total_weight"] for key in ("sums", "squares"))
    variances = np.maximum(squares - offsets**2, 0)
    spreads = np.sqrt(variances if has_intercept or "absorption" in fit else squares)
    is_feature = np.zeros(width, dtype=bool)
    is_feature[int(has_intercept) : fit["estimates"]["parameters"].shape[1]] = True
    largest = np.hypot(variances**0.5, moments["shift"] + offsets).max(where=is_feature, initial=0)

    epsilon = np.maximum(moments["epsilon"], 2.0**-52)
    dust = epsilon * largest * np.where(spreads <= 8 * epsilon * largest, 8, 0.5)
    dust = np.minimum(dust, np.where(epsilon > 2.0**-52, 1e-3, 1e-6))
    tiny = 1e-10 * min(largest, 1)
    dust = np.maximum(dust, tiny * (spreads <= tiny))
    dust *= is_feature & in_doubt & (spreads <= epsilon**0.5 * largest) & (tol is None)
    return {"tolerances": (1e-10 if tol is None else tol) * in_doubt, "dust": dust}


def _renamed(state: State, old: str, new: str) -> State:
    return {new if key == old else key: value for key, value in state.items()}
