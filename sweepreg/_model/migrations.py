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


def _renamed(state: State, old: str, new: str) -> State:
    return {new if key == old else key: value for key, value in state.items()}
