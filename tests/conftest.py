import os

import pytest

# One of scikit-learn's checks runs only with this set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ["MPLBACKEND"] = "Agg"


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::sweepreg.NotEstimableWarning")


def refuse_skip(report):
    """Only a lack of the outside data files excuses a skip, so with them a skip is a failure."""
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and os.environ.get("SWEEPREG_REFERENCE_DATA"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"Nothing may skip while SWEEPREG_REFERENCE_DATA is set. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))
