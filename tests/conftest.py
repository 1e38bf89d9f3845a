import os

# One of scikit-learn's checks runs only with this set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ["MPLBACKEND"] = "Agg"


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::sweepreg.NotEstimableWarning")
