"""The questions put to a saved model, through the public interface alone."""

import numpy as np
import pandas as pd

from sweepreg import SweepFeatureSelector, influence, summary

ATTRIBUTES = [
    "coef_", "intercept_", "stderr_", "intercept_stderr_", "tvalues_", "pvalues_",
    "aliased_features_", "aliased_mask_", "rank_", "singular_", "rss_", "sigma2_", "r2_",
    "df_resid_", "n_samples_seen_", "n_features_in_", "feature_names_in_",
    "support_", "n_features_", "path_", "terms_",
]  # fmt: skip


def table(case, key="X"):
    """Return rows as the model was given them. They are stored without pandas' own format."""
    return case[key] if case["names"] is None else pd.DataFrame(case[key], columns=case["names"])


def plain(values):
    array = np.array(values)
    return array.astype(str) if array.dtype == object else array


def columns(prefix, frame):
    return {f"{prefix}.{name}": plain(values) for name, values in frame.items()}


def attributes(case):
    model = case["model"]
    found = {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    answers = {}
    for name, value in found.items():
        answers |= columns(name, value) if isinstance(value, dict) else {name: plain(value)}
    return answers


def predictions(case):
    model = case["model"]
    if isinstance(model, SweepFeatureSelector):
        return {"transform": plain(model.transform(table(case)))}
    return {
        "predict": model.predict(table(case)),
        "is_estimable": model.is_estimable(table(case)),
        "is_estimable on new rows": model.is_estimable(table(case, "new_rows")),
    }


def by_target(case, results):
    return [results] if case["y"].ndim == 1 else [results[k] for k in range(case["y"].shape[1])]


def reports(case, **options):
    return by_target(case, summary(case["model"], **options))


def summary_tables(case):
    answers = {}
    for k, report in enumerate(reports(case)):
        answers |= columns(f"{k}.coefficients", report.coefficients.reset_index(names="name"))
        answers |= columns(f"{k}.statistics", report.statistics)
    return answers


def anova(case):
    answers = {}
    for k, report in enumerate(reports(case)):
        for kind in ("sequential", "drop_one"):
            answers |= columns(f"{k}.{kind}", report.anova(kind))
    return answers


def robust_errors(case):
    found = reports(case, X=table(case), y=case["y"], sample_weight=case["weights"], cov="HC3")
    return {f"{k}.HC3": plain(report.coefficients.std_error) for k, report in enumerate(found)}


def leverages(case):
    found = influence(case["model"], table(case), case["y"], sample_weight=case["weights"])
    frames = by_target(case, found)
    return {f"{k}.leverage": plain(frame.leverage) for k, frame in enumerate(frames)}


QUESTIONS = {
    question.__name__: question
    for question in (attributes, predictions, summary_tables, anova, robust_errors, leverages)
}
