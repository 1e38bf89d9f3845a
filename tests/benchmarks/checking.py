"""Comparing models, checking residuals and the added-variable plot."""

import warnings

import matplotlib.pyplot as plt
import statsmodels.api as sm
from statsmodels.graphics.regressionplots import plot_partregress
from statsmodels.stats import diagnostic, stattools

import sweepreg
from tests.benchmarks.timing import compare, header, simulate


def checking():
    header("Checks of fitted models", "task", "time", "peer", "times faster")
    for n, p in [(60, 4), (700, 13), (100_000, 50)]:
        against_statsmodels(*simulate(n, p))


def against_statsmodels(X, y):
    """statsmodels gives no p-value for Durbin-Watson, and takes nesting on trust."""
    design = sm.add_constant(X)
    ours = [sweepreg.SweepOLSRegressor().fit(columns, y) for columns in (X[:, :-1], X)]
    theirs = [sm.OLS(y, columns).fit() for columns in (design[:, :-1], design)]

    def their_checks():
        residuals = theirs[1].resid
        diagnostic.het_breuschpagan(residuals, design)
        diagnostic.linear_reset(theirs[1], power=3, use_f=True)
        stattools.durbin_watson(residuals)
        stattools.jarque_bera(residuals)

    def our_plot():
        sweepreg.AddedVariableDisplay.from_estimator(ours[0], X[:, :-1], y, feature=X[:, -1])
        plt.close()

    def their_plot():
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            plot_partregress(y, X[:, -1], design[:, :-1], obs_labels=False)
        plt.close()

    tasks = {
        "`checks`": (lambda: sweepreg.checks(ours[1], X, y), their_checks),
        "`compare`": (lambda: sweepreg.compare(*ours), lambda: sm.stats.anova_lm(*theirs)),
        "added-variable plot": (our_plot, their_plot),
    }
    for name, (call, peer) in tasks.items():
        compare(f"{name}, {X.shape[0]:,}×{X.shape[1]}", call, "statsmodels", peer)
