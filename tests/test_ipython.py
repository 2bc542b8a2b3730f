"""The magics in an IPython shell, and what a real Jupyter kernel sends to a notebook."""

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from nbclient import NotebookClient

from support.shell import ipython_shell


@pytest.fixture
def shell():
    with ipython_shell() as shell:
        run(shell, "%load_ext slicehouse\nimport slicehouse")
        yield shell


def run(shell: InteractiveShell, cell):
    outcome = shell.run_cell(cell)
    outcome.raise_error()
    return outcome.result


def test_a_cell_runs_a_script_on_con(shell):
    run(shell, "con, other = slicehouse.connect(), slicehouse.connect()")
    assert run(shell, "%%sql\ncreate table t as select 7 as n;\nselect n % 4 from t").fetchall() == [(3,)]
    assert run(shell, "con.sql('select n from t').fetchall()") == [(7,)]


def test_options_choose_the_connection_and_keep_the_result(shell):
    run(shell, "con, other = slicehouse.connect(), slicehouse.connect()\nother.register('t', {'n': [1]})")
    assert run(shell, "%%sql -c other --output kept\nselect n from t") is None
    assert run(shell, "kept.fetchall()") == [(1,)]


def test_without_con_the_only_connection_or_the_default_one_is_used(shell):
    run(shell, "%sql create temporary table on_default (n int)")
    assert run(shell, "slicehouse.sql('select * from on_default').columns") == ["n"]
    run(shell, "mine = slicehouse.connect()\nmine.register('t', {'n': [1]})")
    assert run(shell, "%sql select n from t").fetchall() == [(1,)]
    assert "mine, yours" in str(shell.run_cell("yours = slicehouse.connect()\n%sql select 1").error_in_exec)


def test_variables_are_bound_and_never_pasted(shell):
    run(shell, "def f(n):\n    found = %sql select %(name)s, %(n)s, '{name} $name'\n    return found")
    assert run(shell, """name = "it's"; f(2).fetchall()""") == [("it's", 2, "{name} $name")]


@pytest.mark.parametrize(
    ("cell", "word"),
    [
        ("%%sql\nselect * from nowhere", "nowhere"),
        ("%sql select %(missing)s", "missing"),
        ("%sql -c slicehouse select 1", "not a variable that holds"),
        ("%%sql --out x\nselect 1", "the options are"),
    ],
)
def test_a_mistake_fails_the_cell_without_a_traceback(shell, capsys, cell, word):
    assert not shell.run_cell(cell).success
    shown = capsys.readouterr().out
    assert shown.startswith("ProgrammingError: ") and word in shown and "Traceback" not in shown


def test_a_notebook_gets_tables_pictures_and_progress_without_widgets():
    cells = [
        "%load_ext slicehouse\nimport slicehouse\ncon = slicehouse.connect()",
        "%%sql\ncreate table t as select n from generate_series(1, 1000000) as s(n); select max(n) from t",
        "con.explain('select * from t')",
        "%%sql\nset statement_timeout to 1500; select sum(a.n # b.n) from t a, t b",
    ]
    updates = []

    class Recorder(NotebookClient):
        def process_message(self, message, cell, index):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/html"])
            return super().process_message(message, cell, index)

    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    _, table, plan, slow = Recorder(notebook, allow_errors=True, timeout=120).execute().cells
    assert ">1000000</td>" in table.outputs[-1].data["text/html"]
    assert "Seq Scan on t" in plan.outputs[0].data["image/svg+xml"]
    assert updates[0].startswith("<progress") and updates[-1] == ""
    assert [output.output_type for output in slow.outputs] == ["display_data", "error"]
