"""One SQL text for two engines: `either` marks where they differ, and `$name` stands for a table."""

import re
from string import Template

_CHOICE = re.compile("⟦(.*?)¦(.*?)⟧", re.DOTALL)


def either(redshift, duckdb):
    # Inner choices are settled here, so the marks never nest.
    return "⟦" + _CHOICE.sub(r"\1", redshift) + "¦" + _CHOICE.sub(r"\2", duckdb) + "⟧"


def for_slicehouse(sql, names):
    return Template(_CHOICE.sub(r"\1", sql)).substitute(names)


def for_duckdb(sql):
    return _CHOICE.sub(r"\2", sql).replace("$", "")
