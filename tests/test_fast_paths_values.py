"""LIKE over whole buffers, comparisons by prefix, dates in vector lanes, and decoding at every width."""

import io
import operator
import re
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import slicehouse
from support.checks import assert_same, rows
from support.tables import SOURCES, Table, create, create_hot, declare_parquet, parquet_bytes
from support.twins import open_twins, with_nulls

BLOCK = 4096


def random_texts(random, count, letters="abcé "):
    """Few letters, so that a needle often lies across two neighbours."""
    pool = "".join(random.choice(list(letters), count + 40))
    lengths = random.choice([0, 1, 3, 4, 5, 11, 12, 13, 14, 20, 30], count).tolist()
    return [None if n % 23 == 0 else pool[n * 7 % count :][:length] for n, length in enumerate(lengths)]


def passing(con, table, condition):
    return [n for (n,) in rows(con, f"select n from {table} where {condition} order by n")]


PATTERNS = ["%abc%", "%abcab%", "%a%", "%%", "%éé%", "%ab%cab%", "a%bca%", "%cab%c", "%c a%", "%ab %", "%zz%"]


@pytest.mark.parametrize("kind", ["varchar(80)", "char(32)"])
@pytest.mark.parametrize("source", [*SOURCES, "plain parquet"])
def test_like(con, folder, source, kind):
    padded = kind.startswith("char")
    texts = random_texts(np.random.default_rng(1), 9000, "abc " if padded else "abcé ")
    texts = [text and text.rstrip() for text in texts]
    table = Table.of("t", n=("int", range(len(texts))), s=(kind, texts))
    if source == "plain parquet":
        folder.write("t/0.parquet", parquet_bytes(table.data, use_dictionary=False, data_page_size=20_000))
        name = declare_parquet(con, "t", table.columns, folder.url("t/"))
    else:
        name = create(con, folder, table, source)
    seen = {n: text.ljust(32 * padded) for n, text in enumerate(texts) if text is not None}
    for pattern in [*PATTERNS, f"%{texts[-2][1:] or 'b'}%"]:
        matches = re.compile(pattern.replace("%", ".*")).fullmatch
        want = [n for n, text in seen.items() if matches(text)]
        assert passing(con, name, f"s like '{pattern}'") == want, pattern
        assert passing(con, name, f"s not like '{pattern}'") == sorted(seen.keys() - set(want)), pattern
        assert passing(con, name, f"n % 3 = 0 and s like '{pattern}'") == [n for n in want if n % 3 == 0]


@pytest.mark.parametrize("layout", ["in order", "reversed", "shuffled within", "repeated", "two buffers"])
def test_like_over_views_in_any_order(con, layout):
    random = np.random.default_rng(2)
    views = pl.Series(["x" * 20, *random_texts(random, 3000), "abc" * 7])
    count = len(views)
    order = {
        "reversed": np.arange(count)[::-1],
        "shuffled within": [0, *random.permutation(count), count - 1],
        "repeated": np.repeat(np.arange(count), 2),
    }.get(layout, np.arange(count))
    views = views.gather(order)
    if layout == "two buffers":
        views = pl.concat([views, views.str.reverse(), views], rechunk=True)
    con.register("t", pl.DataFrame({"n": np.arange(len(views)), "s": views}))
    for needle in ("abc", "cabca", "é a"):
        want = [n for n, text in enumerate(views) if text and needle in text]
        assert passing(con, "t", f"s like '%{needle}%'") == want
        want = [n for n, text in enumerate(views) if text and needle in text[2:]]
        assert passing(con, "t", f"substring(s, 3) like '%{needle}%'") == want


@pytest.mark.parametrize("source", ["arrow", "hot"])
def test_text_against_a_constant(con, source):
    texts = random_texts(np.random.default_rng(3), 3000, "ab\té ")
    table = Table.of("t", n=("int", range(len(texts))), s=("varchar(80)", texts))
    con.register("t", table.data) if source == "arrow" else create_hot(con, table)
    comparisons = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
    for constant in [
        "",
        "a",
        "a ",
        "ab\t",
        "abab",
        "ababa",
        "é",
        "aéé",
        texts[100],
        max(filter(None, texts)),
    ]:
        bound = constant.rstrip(" ").encode()
        for symbol, holds in comparisons.items():
            want = [n for n, s in enumerate(texts) if s is not None and holds(s.rstrip(" ").encode(), bound)]
            assert passing(con, "t", f"s {symbol} '{constant}'") == want, (symbol, constant)


@pytest.mark.parametrize("entries", [2, 31, 32, 33, 64, 65, 5000])
def test_conditions_on_a_dictionary(entries):
    random = np.random.default_rng(4)
    words = [f"w{code:04}" for code in random.integers(0, entries, 20_000)]
    with open_twins(threads=2) as twins:
        twins.store("t", {"n": np.arange(len(words)), "w": with_nulls(random, words)}, "diststyle all")
        last = f"'w{entries - 1:04}'"
        for condition in [
            *(f"w {symbol} {word}" for symbol in ("<", ">=", "<>") for word in ("'w0001'", last)),
            f"w in ('w0000', {last})",
            "w like '%1' or w is null",
            "w like '%z%'",
            "nullif(w, 'w0001') > 'a'",
            "coalesce(w, 'w0003') not like '%3'",
        ]:
            twins.check(f"select n from t where {condition}")


EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
DAY = 86_400_000_000


def midnight(moment, **fields):
    return moment.replace(hour=0, minute=0, second=0, microsecond=0, **fields)


TRUNCATIONS = {
    "microsecond": lambda t: t,
    "millisecond": lambda t: t.replace(microsecond=t.microsecond // 1000 * 1000),
    "second": lambda t: t.replace(microsecond=0),
    "minute": lambda t: t.replace(second=0, microsecond=0),
    "hour": lambda t: t.replace(minute=0, second=0, microsecond=0),
    "day": midnight,
    "week": lambda t: midnight(t) - timedelta(t.weekday()),
    "month": lambda t: midnight(t, day=1),
    "quarter": lambda t: midnight(t, day=1, month=(t.month - 1) // 3 * 3 + 1),
    "year": lambda t: midnight(t, day=1, month=1),
    "century": lambda t: midnight(t, day=1, month=1, year=(t.year - 1) // 100 * 100 + 1),
    "millennium": lambda t: midnight(t, day=1, month=1, year=(t.year - 1) // 1000 * 1000 + 1),
}
FIELDS = {
    "microsecond": lambda t: t.microsecond,
    "millisecond": lambda t: t.microsecond // 1000,
    **{name: operator.attrgetter(name) for name in ("second", "minute", "hour", "day", "month", "year")},
    "week": lambda t: t.isocalendar().week,
    "dow": lambda t: t.isoweekday() % 7,
    "doy": lambda t: t.timetuple().tm_yday,
    "quarter": lambda t: (t.month + 2) // 3,
    "century": lambda t: (t.year + 99) // 100,
}


def around_boundaries(random, first, days):
    """Microseconds at and next to whole seconds, minutes, hours and days."""
    units = np.repeat([1, 1000, 10**6, 60 * 10**6, 3600 * 10**6, DAY], 100)
    offsets = random.integers(0, days * DAY, len(units)) // units * units
    return first + np.clip(np.concatenate([offsets - 1, offsets, offsets + 1]), 0, days * DAY - 1)


@pytest.mark.parametrize(
    ("first", "days"),
    [
        ("0001-01-01", 40),
        ("1899-12-10", 90),
        ("1934-04-20", 20),
        ("1969-12-20", 30),
        ("2000-02-20", 400),
        ("2005-08-25", 20),
        ("9999-12-01", 31),
        ("0001-01-01", 3_652_059),
    ],
)
def test_parts_of_timestamps(con, first, days):
    random = np.random.default_rng(5)
    micros = around_boundaries(random, (datetime.fromisoformat(first) - EPOCH) // MICROSECOND, days)
    moments = with_nulls(random, micros, 0.02).cast(pa.timestamp("us"))
    con.register("t", pa.table({"n": np.arange(len(micros)), "t": moments}))
    listed = moments.to_pylist()
    for form, functions in [("date_trunc('{}', t)", TRUNCATIONS), ("extract({} from t)", FIELDS)]:
        for unit, function in functions.items():
            got = con.sql(f"select {form.format(unit)} from t order by n").to_arrow()[0].to_pylist()
            assert got == [moment and function(moment) for moment in listed], form.format(unit)


@pytest.mark.parametrize("year", [-4000, 0, 10_000, 148_100, 294_000])
def test_timestamps_that_python_lacks(year):
    micros = around_boundaries(np.random.default_rng(6), int((year - 1970) * 365.2425 - 200) * DAY, 400)
    with open_twins() as twins:
        twins.register("t", {"n": np.arange(len(micros)), "t": pa.array(micros, pa.timestamp("us"))})
        for unit in ("millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"):
            sql = f"select date_trunc('{unit}', t) from t order by n"
            got, want = twins.con.sql(sql).to_arrow()[0], twins.duck.sql(sql).to_arrow_table()[0]
            assert got.cast(pa.int64()).to_pylist() == want.cast(pa.int64()).to_pylist(), unit
        fields = ", ".join(
            f"extract({unit} from t)" for unit in ("minute", "hour", "day", "dow", "doy", "month")
        )
        twins.check(f"select n, {fields} from t")


@pytest.mark.parametrize("count", [1, 7, 17, 130, BLOCK + 9])
def test_stored_integers_of_every_width(con, count):
    random = np.random.default_rng(7)
    columns = {"n": np.arange(count), "pick": random.integers(0, 100, count)}
    for width in range(65):
        offsets = random.integers(0, 2**width - 1, count, np.uint64, endpoint=True)
        offsets[0], offsets[-1] = 0, 2**width - 1
        values = (offsets - np.uint64(2**width // 2)).view(np.int64)
        columns[f"w{width}"] = values
        columns[f"s{width}"] = with_nulls(random, values * (1000 if width < 54 else 1))
    data = pa.table(columns)
    con.register("source", data)
    con.sql("create table t diststyle all as select * from source")
    for share in (100, 50, 5):
        got = con.sql(f"select * from t where pick < {share} or n = {count - 1} order by n").to_arrow()
        assert_same(got, data.filter((columns["pick"] < share) | (columns["n"] == count - 1)), ordered=True)


def test_parquet_codes_of_every_width(con, folder):
    random = np.random.default_rng(8)
    count = 70_001
    columns = {f"w{width}": random.permutation(count) % (2**width // 2 + 1) * 7 for width in range(18)}
    data = pa.table({**columns, "some": with_nulls(random, columns["w9"], 0.3), "n": np.arange(count)})
    url = folder.write("t.parquet", parquet_bytes(data, data_page_size=3000, write_batch_size=1003))
    assert_same(con.sql(f"select * from '{url}' order by n").to_arrow(), data, ordered=True)
    got = con.sql(f"select * from '{url}' where n % 9001 < 13 order by n").to_arrow()
    assert_same(got, data.filter(np.arange(count) % 9001 < 13), ordered=True)


@pytest.fixture(scope="module")
def compressible():
    random = np.random.default_rng(9)
    count = 20_000
    numbers = np.arange(count)
    phrases = [random.bytes(length).hex() for length in range(1, 60)]
    return pa.table(
        {
            "n": numbers,
            "noise": random.integers(-(2**63), 2**63 - 1, count),
            "small": with_nulls(random, random.integers(0, 100_000, count)),
            "zeros": np.zeros(count, np.int64),
            "runs": np.repeat(random.integers(0, 2**40, count), random.integers(1, 12, count))[:count],
            "gaps": pa.array(random.random(count), mask=numbers // 5000 % 2 == 0),
            "nothing": pa.nulls(count, pa.int32()),
            "flag": with_nulls(random, numbers % 7 < 2),
            "phrases": [f"{phrases[a]} {phrases[b % 9]}" for a, b in random.integers(0, 59, (count, 2))],
            "periods": ["abcdefghi"[: 1 + n % 9] * (n % 31) for n in range(count)],
            "words": random_texts(random, count),
        }
    )


def written(data, writer, duck, tmp_path):
    if writer == "polars":
        sink = io.BytesIO()
        pl.from_arrow(data).write_parquet(sink, compression="snappy", data_page_size=30_000)
        return sink.getvalue()
    if isinstance(writer, str):
        duck.register("data", data)
        duck.sql(f"copy data to '{tmp_path}/duck.parquet' (compression snappy, parquet_version {writer})")
        return (tmp_path / "duck.parquet").read_bytes()
    version, dictionary, size = writer
    options = {"data_page_version": version, "use_dictionary": dictionary, "data_page_size": size}
    return parquet_bytes(data, compression="snappy", write_page_index=dictionary, **options)


@pytest.mark.parametrize(
    "writer",
    [
        *((v, coded, size) for v in ("1.0", "2.0") for coded in (False, True) for size in (500, 1 << 20)),
        *("polars", "v1", "v2"),
    ],
    ids=str,
)
def test_snappy_pages(con, duck, folder, tmp_path, compressible, writer):
    url = folder.write("t.parquet", written(compressible, writer, duck, tmp_path))
    assert_same(con.sql(f"select * from '{url}' order by n").to_arrow(), compressible, ordered=True)
    got = con.sql(f"select * from '{url}' where n between 9990 and 10020 order by n").to_arrow()
    assert_same(got, compressible.slice(9990, 31), ordered=True)


def test_damaged_snappy_pages_fail_cleanly(con, folder, compressible):
    random = np.random.default_rng(10)
    data = compressible.select(["small", "phrases"]).slice(0, 3000)
    whole = parquet_bytes(data, compression="snappy", use_dictionary=False)
    for trial in range(60):
        damaged = bytearray(whole)
        damaged[random.integers(100, len(whole) - 2000)] = random.integers(256)
        url = folder.write(f"{trial}.parquet", damaged)
        try:
            assert con.sql(f"select * from '{url}'").to_arrow().num_rows == 3000
        except slicehouse.Error as error:
            assert not isinstance(error, slicehouse.InternalError), repr(error)


def test_one_value_cast_to_two_lengths(con):
    con.register("t", pa.table({"s": ["abcdef", None]}))
    want = [(b"ab", b"abcd"), (None, None)]
    assert rows(con, "select s::varbyte(2), s::varbyte(4) from t order by t.s") == want
    assert rows(con, "select s::varbyte::varbyte(2), s::varbyte::varbyte(4) from t order by t.s") == want


@pytest.mark.parametrize("offset", [1, 7, 8, 63, 65, BLOCK + 3])
def test_nulls_of_sliced_arrow_tables(offset):
    random = np.random.default_rng(11)
    count = 3 * BLOCK
    numbers = random.integers(0, 50, count)
    columns = {
        "i": with_nulls(random, numbers, 0.3),
        "f": with_nulls(random, numbers / 4, 0.3),
        "s": with_nulls(random, [f"the value numbered {n}" for n in numbers], 0.3),
        "b": with_nulls(random, numbers % 2 == 0, 0.3),
        "d": with_nulls(random, numbers, 0.3).cast(pa.decimal128(25, 2)),
    }
    with open_twins(threads=2) as twins:
        twins.register("t", pa.table({"n": np.arange(count), **columns}).slice(offset, BLOCK + 77))
        twins.check("select *, i is null, coalesce(i, n), d + 1 from t where n % 3 > 0")
        twins.check("select n from t where s is null or (b and f is not null)")
        twins.check("select i, count(s), sum(f), sum(d), min(s) from t group by i")
        twins.check("select x.n, y.f, y.s from t x left join t y on x.i + 4100 = y.n")
        twins.check("select * from t order by i, s desc, n limit 3000 offset 5", ordered=True)
