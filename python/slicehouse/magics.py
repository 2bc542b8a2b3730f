"""`%sql` and `%%sql`, for IPython and Jupyter."""

import re
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import needs_local_scope, no_var_expand

from slicehouse.connection import Connection
from slicehouse.default import default_connection
from slicehouse.errors import Error, ProgrammingError
from slicehouse.parameters import Template
from slicehouse.result import Result

_OPTION = re.compile(r"\s*(-c|--connection|-o|--output)[ =]+(\w+)")


def register(shell: InteractiveShell) -> None:
    def sql(line: str, cell: str = "", local_ns: dict[str, Any] | None = None) -> Result | None:
        """Run SQL, and show the result of its last statement.

        Usage:
            %sql [-c CONNECTION] [-o VARIABLE] select ...
            %%sql [-c CONNECTION] [-o VARIABLE]

        -c, --connection: The variable that holds the connection. By default it is `con`, or else the only
        open connection in the notebook, or else the one behind `slicehouse.sql`.

        -o, --output: Keep the result in this variable instead of showing it.

        A placeholder such as %(day)s is bound to the variable `day`.
        """
        try:
            return _run(line, cell, shell.user_ns | (local_ns or {}), shell.user_ns)
        except Error as error:
            # The mistake is in the SQL, and frames of Python would bury the message.
            lines = [f"{type(error).__name__}: {error}"]
            error.__dict__["_render_traceback_"] = lambda: lines
            raise

    magics: Any = shell.magics_manager
    # Without no_var_expand, IPython would paste variables into the text wherever it has `$name` or `{name}`.
    magics.register_function(no_var_expand(needs_local_scope(sql)), "line_cell", "sql")


def _run(line: str, cell: str, variables: dict[str, Any], namespace: dict[str, Any]) -> Result | None:
    flags = {}
    while option := _OPTION.match(line):
        flags[option[1].lstrip("-")[0]], line = option[2], line[option.end() :]
    if re.match(r"\s*-\w", line) or (cell and re.match(r"\s*--\w", line)):
        raise ProgrammingError(f"cannot read {line.strip()!r}: the options are -c CONNECTION and -o VARIABLE")
    query = f"{line}\n{cell}" if line.strip() else cell
    result = _connection(flags.get("c"), variables).sql(query, variables if Template(query).names else None)
    if "o" not in flags:
        return result
    namespace[flags["o"]] = result
    return None


def _connection(name: str | None, variables: dict[str, Any]) -> Connection:
    found = {key: value for key, value in variables.items() if isinstance(value, Connection)}
    if name is not None and name not in found:
        raise ProgrammingError(f"{name} is not a variable that holds a slicehouse connection")
    if name is not None or "con" in found:
        return found[name or "con"]
    # Names with an underscore are IPython's memory of past outputs.
    candidates = {value: key for key, value in found.items() if not value.closed and not key.startswith("_")}
    if len(candidates) > 1:
        raise ProgrammingError(f"choose a connection with -c: {', '.join(sorted(candidates.values()))}")
    return next(iter(candidates), None) or default_connection()
