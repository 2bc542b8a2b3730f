"""Runs notebooks in place, by default all of them, and saves the plan picture that the README shows."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parent
PLAN_TAG = "readme-plan"


def refresh(path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute(cwd=FOLDER)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_finished_progress_bar(output)]
        if PLAN_TAG in cell.metadata.get("tags", []):
            picture = cell.outputs[-1].data["image/svg+xml"]
            (FOLDER.parent / "docs" / "plan.svg").write_text(picture + "\n", encoding="utf-8")
    nbformat.write(notebook, path)


def is_finished_progress_bar(output):
    return output.output_type == "display_data" and not any(output.data.values())


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(FOLDER.glob("*.ipynb")):
        print(Path(path).name, flush=True)
        refresh(path)
