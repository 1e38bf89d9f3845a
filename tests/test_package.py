import ast
import doctest
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import sweepreg

ROOT = Path(__file__).parents[1]

# A module may import from its own layer, and from those listed for it.
LAYERS = {
    "core": {"numpy", "scipy", "threadpoolctl"},
    "inference": {"numpy", "scipy", "core"},
    "selection": {"numpy", "scipy", "core"},
    "inputs": {"numpy", "scipy", "pandas", "sklearn", "dask", "core", "_warning"},
}


def imports():
    for path in (ROOT / "sweepreg").rglob("*.py"):
        found = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found |= {f"{node.module}.{alias.name}" for alias in node.names} | {node.module}
        yield ".".join(path.relative_to(ROOT).with_suffix("").parts), found - {"sweepreg"}


def layer(module):
    return module.removeprefix("sweepreg.").split(".")[0]


def test_imports_run_one_way():
    for module, imported in imports():
        if layer(module) in LAYERS:
            used = set(map(layer, imported)) - sys.stdlib_module_names - {layer(module)}
            assert used <= LAYERS[layer(module)], module
    order = list(TopologicalSorter(dict(imports())).static_order())
    assert order.index("sweepreg.reports.summary") < order.index("sweepreg._regressor")


@pytest.mark.parametrize(
    "name", ["SweepOLSRegressor", "SweepFeatureSelector", "SweepOLSRegressorCV"]
)
def test_the_estimators_docstring_examples(name):
    """pytest does not collect these, since the classes go by the package's name."""
    example = doctest.DocTestParser().get_doctest(
        getattr(sweepreg, name).__doc__, {}, name, None, 0
    )
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed


def test_only_public_parts_of_scikit_learn_are_imported():
    names = {name for _, imported in imports() for name in imported}
    assert not [name for name in names if name.startswith("sklearn") and "._" in name]


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("quickstart", "sex_2 = 1 - sex_1"),
        ("taxi_fares", "the interval for minutes, -0.03 to 0.21, holds zero"),
        ("house_prices", "Aliases found in the data (4)"),
        ("feature_selection", "AtBat, Hits, Walks, CRBI, PutOuts, Division_W"),
        ("large_data", "2,000,000"),
    ],
)
def test_the_examples_run(example, expected):
    command = [sys.executable, "-X", "utf8", ROOT / "examples" / f"{example}.py"]
    assert expected.lower() in subprocess.check_output(command, encoding="utf-8").lower()
