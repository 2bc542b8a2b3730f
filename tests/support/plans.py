"""Reading EXPLAIN's text."""

import re


def explain(con, sql):
    return "\n".join(line for (line,) in con.sql(f"explain {sql}").fetchall())


def beneath(plan, node):
    """The lines under the first node that matches the regular expression."""
    lines = plan.splitlines()
    start = next((index for index, line in enumerate(lines) if re.search(node, line)), None)
    assert start is not None, f"no {node} in\n{plan}"
    end = start + 1
    while end < len(lines) and _indent(lines[end]) > _indent(lines[start]):
        end += 1
    return "\n".join(lines[start + 1 : end])


def _indent(line):
    return len(line) - len(line.lstrip())
