"""How each engine reads and writes the formats. Columns are declared, so that nothing is sniffed.

An engine is imported only in the process that runs it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.datasets import CALLS_SCHEMA, SQL_COLUMNS, column_list
from benchmarks.engines import OURS
from benchmarks.formats_files import FORMATS, LOG_PATTERN
from benchmarks.scenarios import quote

COLUMNS = SQL_COLUMNS["calls"]
DELIMITERS = {"text": "\t", "csv": ",", "gzip": ","}


class Task(Enum):
    SUM = "Sum per user"
    READ = "Read every column"
    WRITE_PARQUET = "To Parquet"
    WRITE_CSV = "To CSV"

    @property
    def label(self) -> str:
        return self.value

    def sql(self, source: str) -> str:
        if self is Task.SUM:
            return f"select user_id, sum(duration) from {source} group by user_id"
        return f"select {', '.join(COLUMNS)} from {source}"


@dataclass(frozen=True)
class Job:
    """With `output`, the file is loaded into a table, which the tasks write to that folder."""

    engine: str
    format: str
    file: Path
    threads: int
    output: Path | None = None


Runner = Callable[[Task], pa.Table | None]


def _slicehouse(job: Job) -> Runner:
    import slicehouse

    con = slicehouse.connect(threads=job.threads)
    con.sql("set enable_result_cache_for_session to off")
    if job.output:
        con.sql(f"create table calls ({column_list('calls')}); copy calls from {quote(job.file)} parquet")
        unload = f"unload ('select * from calls') to {quote(f'{job.output}/')}"

        def write(task: Task) -> None:
            con.sql(f"{unload} {'csv' if task is Task.WRITE_CSV else 'parquet'}")

        return write
    columns, clauses, source = column_list("calls"), FORMATS[job.format].clauses, "lake.calls"
    if job.format == "nested":
        columns = f"calls array<struct<{', '.join(f'{name}:{kind}' for name, kind in COLUMNS.items())}>>"
        source = f"(select {', '.join(f'c.{name}' for name in COLUMNS)} from lake.calls t, t.calls c) s"
    con.sql("create external schema lake from data catalog database 'lake' iam_role default")
    con.sql(f"create external table lake.calls ({columns}) {clauses} location {quote(job.file)}")
    return lambda task: con.sql(task.sql(source)).to_arrow()


def _duckdb(job: Job) -> Runner:
    import duckdb

    con = duckdb.connect(config={"threads": job.threads, "autoinstall_known_extensions": False})
    con.execute("set enable_progress_bar = false; set parquet_metadata_cache = true")
    file = quote(job.file)
    if job.output:
        con.execute(f"create table calls as from {file}")

        def write(task: Task) -> None:
            options = "csv, header false" if task is Task.WRITE_CSV else "parquet"
            con.execute(f"copy calls to {quote(job.output)} (format {options}, per_thread_output)")

        return write

    def read_csv(columns: dict[str, str], delimiter: str, mark: str = "") -> str:
        dialect = f"delim = '{delimiter}', quote = '{mark}', escape = '{mark}', header = false"
        return f"read_csv({file}, columns = {columns}, {dialect}, auto_detect = false)"

    groups = f"regexp_extract(line, {quote(LOG_PATTERN)}, {list(COLUMNS)})"
    casts = ", ".join(f"g.{name}::{kind} as {name}" for name, kind in COLUMNS.items())
    lines = read_csv({"line": "varchar"}, "\t")
    source = {
        "parquet": file,
        "nested": f"(select unnest(calls, recursive := true) from {file})",
        "json": f"read_ndjson({file}, columns = {COLUMNS})",
        "text": read_csv(COLUMNS, "\t"),
        "csv": read_csv(COLUMNS, ",", '"'),
        "gzip": read_csv(COLUMNS, ",", '"'),
        "regex": f"(select {casts} from (select {groups} as g from {lines}))",
    }[job.format]
    return lambda task: con.sql(task.sql(source)).to_arrow_table()


def _polars(job: Job) -> Runner:
    import polars as pl

    schema = pl.DataFrame(CALLS_SCHEMA.empty_table()).schema
    # Parsing the timestamp afterwards is several times faster than declaring it.
    in_text = {**schema, "date_time": pl.String}
    timestamp = pl.col("date_time").str.to_datetime("%Y-%m-%d %H:%M:%S")

    def scan(columns: list[str]) -> pl.LazyFrame:
        match job.format:
            case "parquet":
                return pl.scan_parquet(job.file)
            case "nested":
                return pl.scan_parquet(job.file).explode("calls").unnest("calls")
            case "avro":
                return pl.read_avro(job.file, columns=columns).lazy()
            case "json":
                return pl.scan_ndjson(job.file, schema=in_text).with_columns(timestamp)
            case "regex":
                groups = pl.col("line").str.extract_groups(LOG_PATTERN).struct.rename_fields(list(COLUMNS))
                fields = pl.scan_lines(job.file, name="line").select(groups).unnest("line")
                return fields.with_columns(timestamp).cast(dict(schema))
        dialect = {"separator": DELIMITERS[job.format], "quote_char": None if job.format == "text" else '"'}
        return pl.scan_csv(job.file, schema=in_text, has_header=False, **dialect).with_columns(timestamp)

    def run(task: Task) -> pa.Table:
        if task is Task.SUM:
            plan = (
                scan(["user_id", "duration"]).group_by("user_id").agg(pl.col("duration").cast(pl.Int64).sum())
            )
        else:
            plan = scan(list(COLUMNS))
        # At the newest level, its strings become Arrow's without a copy.
        return plan.collect(engine="streaming").to_arrow(compat_level=pl.CompatLevel.newest())

    return run


def _chdb(job: Job) -> Runner:
    from chdb.session import Session

    session = Session()
    session.query(f"set max_threads = {job.threads}, max_parsing_threads = {job.threads}")
    session.query("set session_timezone = 'UTC', output_format_arrow_compression_method = 'none'")
    pattern = quote(LOG_PATTERN.replace("\\", "\\\\"))
    session.query(f"set format_regexp = {pattern}, format_regexp_escaping_rule = 'Raw'")
    columns = "user_id Int32, date_time DateTime64(6), phone String, duration Int32"
    if job.format == "nested":
        arrays = f"file({quote(job.file)}, Parquet, {quote(f'calls Array(Tuple({columns}))')})"
        fields = ", ".join(f"c.{name} as {name}" for name in COLUMNS)
        source = f"(select {fields} from {arrays} array join calls as c)"
    else:
        names = {
            "parquet": "Parquet",
            "orc": "ORC",
            "avro": "Avro",
            "json": "JSONEachRow",
            "text": "TSV",
            "regex": "Regexp",
        }
        source = f"file({quote(job.file)}, {names.get(job.format, 'CSV')}, {quote(columns)})"
    return lambda task: pa.ipc.open_file(session.query(task.sql(source), "Arrow").bytes()).read_all()


def _datafusion(job: Job) -> Runner:
    from datafusion import SessionConfig, SessionContext

    context = SessionContext(SessionConfig().with_target_partitions(job.threads))
    file, source = str(job.file), "t"
    if job.format in DELIMITERS:
        context.register_csv(
            "t",
            file,
            schema=CALLS_SCHEMA,
            has_header=False,
            delimiter=DELIMITERS[job.format],
            file_extension=job.file.suffix,
            file_compression_type="gzip" if job.format == "gzip" else None,
        )
    elif job.format == "json":
        context.register_json("t", file, schema=CALLS_SCHEMA)
    elif job.format == "avro":
        context.register_avro("t", file)
    else:
        context.register_parquet("t", file)
    if job.format == "nested":
        fields = ", ".join(f"c['{name}'] as {name}" for name in COLUMNS)
        source = f"(select {fields} from (select unnest(calls) as c from t))"
    return lambda task: context.sql(task.sql(source)).to_arrow_table()


def _pyarrow(job: Job) -> Runner:
    import pyarrow.csv
    import pyarrow.dataset
    import pyarrow.json
    import pyarrow.parquet

    pa.set_cpu_count(job.threads)

    def read(columns: list[str]) -> pa.Table:
        match job.format:
            case "parquet" | "orc":
                return pyarrow.dataset.dataset(job.file, format=job.format).to_table(columns)
            case "nested":
                leaves = [f"calls.list.element.{name}" for name in columns]
                lists = pyarrow.parquet.ParquetFile(job.file).read(leaves)["calls"]
                return pa.Table.from_struct_array(pc.list_flatten(lists))
            case "json":
                schema = pa.schema(map(CALLS_SCHEMA.field, columns))
                options = pyarrow.json.ParseOptions(
                    explicit_schema=schema, unexpected_field_behavior="ignore"
                )
                return pyarrow.json.read_json(job.file, parse_options=options)
        return pyarrow.csv.read_csv(
            job.file,
            pyarrow.csv.ReadOptions(column_names=list(COLUMNS)),
            pyarrow.csv.ParseOptions(
                delimiter=DELIMITERS[job.format], quote_char=job.format != "text" and '"'
            ),
            pyarrow.csv.ConvertOptions(column_types=CALLS_SCHEMA, include_columns=columns),
        )

    def run(task: Task) -> pa.Table:
        if task is Task.SUM:
            return read(["user_id", "duration"]).group_by("user_id").aggregate([("duration", "sum")])
        return read(list(COLUMNS))

    return run


@dataclass(frozen=True)
class Engine:
    open: Callable[[Job], Runner]
    reads: set[str]
    writes: bool = False


_COMMON = {"parquet", "nested", "json", *DELIMITERS}
ENGINES = {
    OURS: Engine(_slicehouse, set(FORMATS), writes=True),
    # Its Avro reader is an extension that has to be downloaded.
    "duckdb": Engine(_duckdb, _COMMON | {"regex"}, writes=True),
    "polars": Engine(_polars, _COMMON | {"avro", "regex"}),
    "chdb": Engine(_chdb, _COMMON | {"orc", "avro", "regex"}),
    "datafusion": Engine(_datafusion, _COMMON | {"avro"}),
    "pyarrow": Engine(_pyarrow, _COMMON | {"orc"}),
}
