"""The saved form of fitted state: plain arrays and builtins, under a format number.

Nothing here names a class of the package, so classes can change while saved models keep
opening. A change to these keys needs a new number, and a migration from the old one.
"""

from __future__ import annotations

from typing import Any

from sweepreg._design.training import Schema
from sweepreg._model.fit import Estimates, Fit, Settings
from sweepreg._numerics.double_double import DoubleDouble
from sweepreg._reduce.gram import Basis, Gram
from sweepreg._reduce.moments import Moments
from sweepreg._reduce.products import CrossProducts
from sweepreg._reduce.rows import Layout
from sweepreg._solve.wide import WideProducts

FORMAT = 1

State = dict[str, Any]


def save(attributes: State) -> State:
    """Return an estimator's attributes with the package's own objects written out."""
    state = {**attributes, "_sweepreg_format": FORMAT}
    if "_fit" in state:
        state["_fit"], state["_schema"] = _save_fit(state["_fit"]), state["_schema"]._asdict()
    return state


def load(state: State) -> State:
    attributes = dict(state)
    if (saved := attributes.pop("_sweepreg_format")) > FORMAT:
        raise ValueError(
            f"This model was saved in format {saved} by a newer sweepreg, and this one reads "
            f"formats up to {FORMAT}. Upgrade sweepreg."
        )
    if "_fit" in state:
        attributes["_fit"], attributes["_schema"] = (
            _load_fit(state["_fit"]),
            Schema(**state["_schema"]),
        )
    return attributes


def _save_fit(fit: Fit) -> State:
    state: State = {"settings": fit.settings._asdict(), "estimates": dict(vars(fit.estimates))}
    products = fit.products
    if isinstance(products, WideProducts):
        state["wide"] = {
            "features": products.features,
            "moments": dict(vars(products.moments)),
            "coordinates": products.coordinates,
        }
        products = products.leading
    matrices = (products.gram.products, products.gram.target_squares)
    return state | {
        "gram": [[m.hi, m.lo] if products.is_extended else [m] for m in matrices],
        "basis": None if products.basis is None else dict(vars(products.basis)),
        "moments": dict(vars(products.moments)),
        "n_rows": products.n_rows,
        "log_weights": products.log_weights,
    }


def _load_fit(state: State) -> Fit:
    settings = Settings(**state["settings"])
    n_design, width = state["gram"][0][0].shape
    products = CrossProducts(
        Layout(n_design - 1, width - n_design, settings.fit_intercept),
        Gram(*(DoubleDouble(*parts) if len(parts) == 2 else parts[0] for parts in state["gram"])),
        None if state["basis"] is None else Basis(**state["basis"]),
        Moments(**state["moments"]),
        state["n_rows"],
        state["log_weights"],
    )
    if wide := state.get("wide"):
        fit = Fit(
            WideProducts(products, **wide | {"moments": Moments(**wide["moments"])}), settings
        )
    else:
        fit = Fit(products, settings)
    fit.estimates = Estimates(**state["estimates"])
    return fit
