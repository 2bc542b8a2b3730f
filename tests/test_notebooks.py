"""Runs a copy of each notebook on few rows, and checks the outputs that are committed."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Builds the font cache here: on a new machine, a kernel that had to would say so on its standard error.
import matplotlib.font_manager  # noqa: F401
import nbformat
import pytest

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "notebooks"
LOCAL_PATH = re.compile(r"(?<![\w/])/(tmp|home|root|work|Users|var|private)/|[A-Z]:\\\\")
each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def outputs(path):
    return [output for cell in cells(path, "code") for output in cell.outputs]


def check_is_a_clean_run(path):
    counts = [cell.execution_count for cell in cells(path, "code")]
    assert counts == list(range(1, len(counts) + 1))
    shown = outputs(path)
    assert [
        output for output in shown if output.output_type == "error" or output.get("name") == "stderr"
    ] == []
    charts = [output.data.pop("image/png") for output in shown if "image/png" in output.get("data", {})]
    assert len(charts) >= 2
    assert LOCAL_PATH.search(json.dumps(shown)) is None


@each_notebook
def test_a_notebook_runs_cleanly(path, tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEHOUSE_NOTEBOOK_ROWS", "200000")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    folder = shutil.copytree(FOLDER, tmp_path / "notebooks")
    (tmp_path / "docs").mkdir()

    subprocess.run([sys.executable, folder / "refresh.py", folder / path.name], check=True, timeout=600)

    assert outputs(folder / path.name) != outputs(path)
    check_is_a_clean_run(folder / path.name)


@each_notebook
def test_the_committed_outputs_are_a_small_and_clean_run(path):
    check_is_a_clean_run(path)
    assert path.stat().st_size < 250_000


@each_notebook
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\(([^)#]+)", "\n".join(cell.source for cell in cells(path, "markdown")))
    assert links
    assert [link for link in links if not (FOLDER / link).exists()] == []


def test_the_plan_picture_is_that_of_the_first_notebook():
    pictures = [
        output.get("data", {}).get("image/svg+xml")
        for output in outputs(FOLDER / "1-offload-scenarios.ipynb")
    ]
    assert (ROOT / "docs" / "plan.svg").read_text(encoding="utf-8").strip() in pictures
