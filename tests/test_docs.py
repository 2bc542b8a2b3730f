"""Runs the examples in README.md and docs/, and follows their links.

Each page runs from top to bottom in an empty folder:

- `python` blocks share a namespace, and may use IPython's magics.
- `sql` blocks run on the page's `con`, which is opened for a page that has made none.
- Of `sh` blocks, only the lines that start with `slicehouse run` are run.
- A `text` block with no blank line above it is the output of the block before it: what was printed, or the
  last statement's result. In it, `...` matches anything. Times and the counters in a footer are ignored.
- A block is skipped if the line above it is `<!-- not run: why -->`.
"""

import re
import shlex
from pathlib import Path

import pytest

import slicehouse
from slicehouse.cli import main
from support.shell import ipython_shell

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(?P<skip><!-- not run: .+ -->\n)?```(?P<language>\w*)\n(?P<code>(?s:.*?))^```$"
    r"(?:\n```text\n(?P<output>(?s:.*?))^```$)?",
    re.MULTILINE,
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def run_python(shell, code):
    exec(shell.transform_cell(code), shell.user_ns)


def run_sql(shell, code):
    if "con" not in shell.user_ns:
        shell.user_ns["con"] = slicehouse.connect()
    print(shell.user_ns["con"].sql(code))


def run_sh(shell, code):
    for line in code.replace("\\\n", "").splitlines():
        if line.startswith("slicehouse run"):
            assert main(shlex.split(line, comments=True)[1:]) == 0


RUNNERS = {"python": run_python, "sql": run_sql, "sh": run_sh}


def steady(output):
    output = re.sub(r"^(\([\d,]+ rows?[^;\n]*); .*\)$", r"\1)", output, flags=re.MULTILINE)
    output = re.sub(r" *\b[\d.,]+ m?s\b", " TIME", output)
    return "\n".join(line.rstrip() for line in output.strip("\n").splitlines())


def matches(output, expected):
    pattern = ".*".join(map(re.escape, steady(expected).split("...")))
    return re.fullmatch(rf"{pattern}(\n\([\d,]+ rows?[^\n]*\))?", steady(output), re.DOTALL)


@each_page
def test_the_examples_run_and_print_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text = page.read_text(encoding="utf-8")
    with ipython_shell() as shell:
        for block in BLOCK.finditer(text):
            if block["skip"] or block["language"] not in RUNNERS:
                continue
            line = text.count("\n", 0, block.start()) + 1
            try:
                RUNNERS[block["language"]](shell, block["code"])
                output = capsys.readouterr().out
                assert block["output"] is None or matches(output, block["output"]), f"it printed\n{output}"
            except Exception as error:
                error.add_note(f"in the example at {page.name}:{line}")
                raise


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_links_within_the_project_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links
        if not (target := page.parent / path if path else page).exists()
        or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
