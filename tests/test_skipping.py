"""A skip passes only where the outside data files are missing."""

import subprocess
import sys
from pathlib import Path

import pytest

SKIPS = {
    "test_marked.py": "@pytest.mark.skip\ndef test_marked(): ...",
    "test_called.py": "def test_called(): pytest.skip()",
    "test_module.py": "pytest.importorskip('a_package_that_is_missing')",
}


@pytest.mark.parametrize(
    ("folder", "status", "outcome"), [("", 0, "3 skipped in"), ("data", 1, "1 failed, 2 errors in")]
)
def test_a_skip_fails_once_the_data_folder_is_named(folder, status, outcome, tmp_path, monkeypatch):
    for name, source in SKIPS.items():
        (tmp_path / name).write_text(f"import pytest\n{source}\n")
    monkeypatch.setenv("SWEEPREG_REFERENCE_DATA", folder)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = ["-p", "tests.conftest", "-p", "no:warnings", "--continue-on-collection-errors"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, tmp_path, "--rootdir", tmp_path],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert run.returncode == status
    assert outcome in run.stdout
