"""Correct digits, beside scikit-learn, statsmodels and R."""

import os
import shutil
import subprocess
import tempfile
import warnings

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

from sweepreg import SweepOLSRegressor
from tests import datasets, problems
from tests.benchmarks.timing import header, row
from tests.exact import digits, exact_fit, parameters_of

LM = """
data <- read.csv(commandArgs(TRUE), header = FALSE, colClasses = "character")
data <- sapply(data, as.numeric)
fit <- lm.wfit(data[, -(1:2), drop = FALSE], data[, 1], data[, 2])
cat(sprintf("%.17g", ifelse(is.na(coef(fit)), 0, coef(fit))))
"""


def all_coefficients(X, y, weights, intercept, **options):
    weights = np.ones(len(y)) if weights is None else weights
    design = np.c_[np.ones((len(y), int(intercept))), X]
    theirs = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    with warnings.catch_warnings(action="ignore"):
        found = [
            parameters_of(SweepOLSRegressor(fit_intercept=intercept, **options).fit(X, y, weights))[
                0
            ],
            np.r_[[theirs.intercept_] * intercept, theirs.coef_],
            sm.WLS(y, design, weights).fit().params,
        ]
    if shutil.which("Rscript"):
        with tempfile.NamedTemporaryFile("w") as file:
            # Hexadecimal, so that R gets the very same floats.
            file.writelines(
                ",".join(map(float.hex, line)) + "\n" for line in np.c_[y, weights, design].tolist()
            )
            file.flush()
            output = subprocess.check_output(["Rscript", "-e", LM, file.name], text=True)
        found.append(np.array(output.split(), float))
    return found


def shown(values):
    return [f"{min(max(value, 0), 15) + 0:.1f}" for value in values]


def accuracy():
    peers = ("`LinearRegression`", "statsmodels", "R's `lm`")
    if os.environ.get("SWEEPREG_REFERENCE_DATA"):
        header("NIST StRD", "set", "sweepreg", "its standard errors", *peers)
        for name in datasets.NIST_SETS:
            X, y, intercept, certified = datasets.nist(name)
            ours, *theirs = (
                digits(b, certified["params"]) for b in all_coefficients(X, y, None, intercept)
            )
            errors = parameters_of(SweepOLSRegressor(fit_intercept=intercept).fit(X, y))[1]
            row(name, *shown([ours, digits(errors, certified["std_errors"]), *theirs]))

    header("Simulated problems", "kind", "sweepreg", *peers)
    for kind in problems.KINDS:
        results = []
        for seed in range(200, 205):
            X, y, weights = kind(np.random.default_rng(seed), 4000)
            exact = exact_fit(X, y, weights)
            if not exact.aliased:
                results.append(
                    [
                        digits(b, exact.parameters, exact.errors)
                        for b in all_coefficients(X, y, weights, True, **problems.options_for(kind))
                    ]
                )
        if results:
            row(kind.__name__.replace("_", " "), *shown(np.min(results, axis=0)))
