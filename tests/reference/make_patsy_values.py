"""Record how patsy reads some formulas. Run it as `python -m tests.reference.make_patsy_values`."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd

PATH = Path(__file__).with_name("patsy_values.json")
VARIABLES = [
    "I(~flag)", "I(~(z > 0) & (x > 0))", "I((~flag) * x)", "I(-x**2)", "I(2**-x)",
    "I(2 * k % 3 % 2)", "I(x // 0.3 * 2)", "I(-k % 3)", "np.round(x, 1)", "np.clip(x, 0, 1)",
    "np.where(flag, x, z)", "center(x)", "bs(x, 5)", "bs(x, knots=[0], degree=2)",
    "cr(x, df=3)", "cr(x, df=5)", "cc(x, df=2)", "cc(x, df=5, lower_bound=-1, upper_bound=3)",
    "C(k, Treatment(3))", "C(code, Treatment('3'))", "C(g, levels=['c', 'a', 'd', 'b'])",
    "C(k, Treatment(2), levels=[4, 3, 2, 1, 0])", "Q('post-pre')",
]  # fmt: skip


def spelling_table():
    names = ["x", "z", "y", "post", "pre", "post-pre"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 6)), columns=names)
    k = np.arange(40) % 5
    codes = pd.Categorical(k.astype(str))
    return table.assign(k=k, g=list("abcd") * 10, flag=table.z > 0, code=codes)


def new_rows(table, text):
    """patsy's B-splines have no values beyond their bounds."""
    return table[:8] if "bs(" in text else table[:8].assign(x=np.linspace(-6, 6, 8))


def random_terms(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice("abcdefgh")
    text = random_terms(rng, depth - 1) + rng.choice("++-*:/") + random_terms(rng, depth - 1)
    return rng.choices([text, f"({text})", f"(({text})**2)"], [5, 4, 1])[0]


def main():
    import patsy

    table = spelling_table()
    fits = {}
    for variable in VARIABLES:
        text = variable + " - 1" * variable.startswith(("cr", "cc"))
        columns = patsy.dmatrix(text, table)
        coefs = np.linalg.lstsq(columns, table.y, rcond=None)[0]
        (new,) = patsy.build_design_matrices([columns.design_info], new_rows(table, text))
        first = "Intercept" in columns.design_info.column_names
        fits[text] = {"coefs": coefs[first:].tolist(), "predictions": (new @ coefs).tolist()}
    rng = random.Random(0)
    terms = {}
    for text in (random_terms(rng, 3) for _ in range(150)):
        found = patsy.ModelDesc.from_formula(text).rhs_termlist[1:]
        terms[text] = sorted("".join(sorted(f.code for f in term.factors)) for term in found)
    PATH.write_text(json.dumps({"fits": fits, "terms": terms}) + "\n")


if __name__ == "__main__":
    main()
