"""What one of the further queries is made of."""

import re
from dataclasses import dataclass, field

# The table that UPDATE, DELETE and MERGE change: a fresh copy for each run.
COPY = "scratch"

# How the peers spell what Redshift spells otherwise, as regular expressions and their replacements.
MATCH = r"(\w+) ~ ('[^']*')"
PERCENTILE = r"percentile_cont\(([\d.]+)\) within group \(order by (\w+)\)"
GLOBAL_REPLACE = {r"(regexp_replace\(\w+, '[^']*', '[^']*')\)": r"\1, 'g')"}
DAYS_BETWEEN = r"datediff\(day, (\w+), (\w+)\)"
SPELLINGS = {
    "duckdb": {
        MATCH: r"regexp_matches(\1, \2)",
        DAYS_BETWEEN: r"datediff('day', \1, \2)",
        "regexp_substr": "regexp_extract",
        **GLOBAL_REPLACE,
    },
    "chdb": {
        MATCH: r"match(\1, \2)",
        PERCENTILE: r"quantileExactInclusive(\1)(\2)",
        r"median\(": "quantileExactInclusive(0.5)(",
        r"extract\(dow from (\w+)\)": r"toDayOfWeek(\1, 2)",
        r"split_part\((\w+), ('.'), (\d)\)": r"splitByChar(\2, \1)[\3]",
        "regexp_substr": "extract",
        r"lag\((\w+)\)": r"lag(toNullable(\1))",
        r"stddev_samp\(\w+\)": r"if(count() > 1, \g<0>, null)",
    },
    "datafusion": {
        r"regexp_substr\((\w+), ('[^']*')\)": r"regexp_match(\1, \2)[1]",
        DAYS_BETWEEN: r"(\2::date - \1::date)",
        **GLOBAL_REPLACE,
    },
    "polars": {
        PERCENTILE: r"quantile_cont(\2, \1)",
        DAYS_BETWEEN: r"datediff('day', \1::date, \2::date)",
        **GLOBAL_REPLACE,
        # Polars sums Int32 as Int32, which would wrap.
        r"(sum\(|then )bytes_sent": r"\1bytes_sent::bigint",
    },
}


@dataclass(frozen=True)
class Query:
    """A statement in Redshift's SQL that means the same to every engine.

    A final ORDER BY leaves no ties between different rows. With `changes`, the statement changes `COPY`, a
    copy of that table, whose rows are then its answer.
    """

    label: str
    text: str = field(repr=False)
    changes: str | None = None

    def sql(self, engine: str) -> str:
        text = " ".join(self.text.split())
        for pattern, replacement in SPELLINGS.get(engine, {}).items():
            text = re.sub(pattern, replacement, text)
        return text

    def reads(self, table: str) -> bool:
        return table == self.changes or table in re.findall(r"\w+", self.text)
