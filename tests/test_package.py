import ast
import doctest
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import sweepreg

ROOT = Path(__file__).parents[1]

# From the top. A module may import from its own folder, and from those on later lines.
LAYERS = [
    ["__init__"],
    ["_estimators"],
    ["_report"],
    ["_inference", "_selection"],
    ["_model"],
    ["_formula"],
    ["_fixed_effects"],
    ["_input"],
    ["_solve"],
    ["_reduce"],
    ["_numerics", "_warning"],
]
DEPTHS = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer}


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
        used = {layer(name) for name in imported if name.startswith("sweepreg.")}
        for other in used - {layer(module)}:
            assert DEPTHS[other] > DEPTHS[layer(module)], (module, other)
    TopologicalSorter(dict(imports())).prepare()


def test_a_folder_is_entered_only_by_its_front_door():
    for path in (ROOT / "sweepreg").rglob("*.py"):
        own = path.relative_to(ROOT / "sweepreg").parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            module = getattr(node, "module", None) or ""
            if module.startswith("sweepreg.") and layer(module) != own:
                assert module.count(".") == 1 or module.endswith("tolerances"), (path, module)


def test_the_arithmetic_needs_only_numpy_and_scipy():
    for module, imported in imports():
        if layer(module) in ("_solve", "_reduce", "_inference", "_selection"):
            packages = {name.split(".")[0] for name in imported} - sys.stdlib_module_names
            assert packages <= {"numpy", "scipy", "sweepreg"}, module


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


def test_no_test_module_imports_another():
    for path in (ROOT / "tests").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            assert ".test_" not in (getattr(node, "module", None) or ""), path


def test_only_public_parts_of_scikit_learn_are_imported():
    names = {name for _, imported in imports() for name in imported}
    assert not [name for name in names if name.startswith("sklearn") and "._" in name]


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("quickstart", "non_hdl = cholesterol - hdl"),
        ("taxi_fares", "the interval for minutes, -0.03 to 0.21, holds zero"),
        ("house_prices", "Aliases found in the data (4)"),
        ("panel", "The effect is 0.059, with an interval of -0.097 to 0.215"),
        ("feature_selection", "AtBat, Hits, Walks, CRBI, Division, PutOuts"),
        ("experiment", "intervals are adjusted"),
        ("factorial", "authoritarianism:partner   2  175.4889   4.1846   0.0226"),
        ("large_data", "2,000,000"),
    ],
)
def test_the_examples_run(example, expected):
    command = [sys.executable, "-X", "utf8", ROOT / "examples" / f"{example}.py"]
    assert expected.lower() in subprocess.check_output(command, encoding="utf-8").lower()
