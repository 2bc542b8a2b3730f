"""Functions that take a shortcut through whole vectors give what exact arithmetic gives, row by row."""

import decimal
import math
import re
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

import slicehouse
from support.checks import rows

COUNT = 3000


@pytest.fixture(autouse=True)
def enough_digits():
    with decimal.localcontext(prec=80):
        yield


def store(con, **columns):
    """Every eleventh value is NULL. Gives the rows."""
    names = {name: kind for name, (kind, _) in columns.items()}
    values = [
        [None if (n + place) % 11 == 0 else value for n, value in enumerate(values)]
        for place, (_, values) in enumerate(columns.values())
    ]
    con.register("incoming", pa.table({"n": range(len(values[0])), **dict(zip(names, values, strict=True))}))
    con.sql(f"create table t (n int, {', '.join(f'{name} {kind}' for name, kind in names.items())})")
    con.sql("insert into t select * from incoming")
    return list(zip(*values, strict=True))


def check(con, stored, expression, compute):
    want = [None if None in row else compute(*row) for row in stored]
    assert [value for (value,) in rows(con, f"select {expression} from t order by n")] == want, expression


def decimals(seed, limit, scale):
    """Of both signs, with exact halves and their neighbours."""
    unscaled = np.random.default_rng(seed).integers(-limit, limit, COUNT).tolist()
    for n in range(0, COUNT, 2):
        unit = 10 ** (n // 2 % max(scale, 1) + 1)
        unscaled[n] = unscaled[n] // unit * unit + unit // 2 + n % 3 - 1
    return [Decimal(value or 1).scaleb(-scale) for value in unscaled]


def to_places(value, places, rounding):
    return value.quantize(Decimal(1).scaleb(-places), rounding)


@pytest.mark.parametrize("limit", [10**5, 2**49, 2**53, 9 * 10**17])
def test_rounding_decimals(con, limit):
    stored = store(con, a=("decimal(18,4)", decimals(1, limit, 4)))
    for places in range(-2, 6):
        check(con, stored, f"round(a, {places})", lambda a, p=places: to_places(a, p, ROUND_HALF_UP))
        check(con, stored, f"trunc(a, {places})", lambda a, p=places: to_places(a, p, ROUND_DOWN))
    check(con, stored, "floor(a)", lambda a: to_places(a, 0, ROUND_FLOOR))
    check(con, stored, "ceil(a)", lambda a: to_places(a, 0, ROUND_CEILING))
    check(con, stored, "a::float8", float)


@pytest.mark.parametrize("limit", [10**5, 2**30, 2**45, 9 * 10**17])
def test_dividing_decimals(con, limit):
    stored = store(con, a=("decimal(18,2)", decimals(2, limit, 2)), b=("decimal(5,1)", decimals(3, 9000, 1)))
    scale = con.sql("select a / b from t").to_arrow().schema[0].type.scale
    check(con, stored, "a / b", lambda a, b: to_places(a / b, scale, ROUND_DOWN))
    check(con, stored, "a % b", lambda a, b: a % b)


@pytest.mark.parametrize("limit", [1000, 2**52 - 1, 2**62])
def test_dividing_integers(con, limit):
    random = np.random.default_rng(4)
    divisors = [value or 3 for value in random.integers(-900, 900, COUNT).tolist()]
    # Multiples of the divisor and their neighbours, where a quotient of floats is nearest to being wrong.
    near = random.integers(-limit + 1000, limit - 999, COUNT).tolist()
    dividends = [a // b * b + n % 3 - 1 for n, (a, b) in enumerate(zip(near, divisors, strict=True))]
    stored = store(con, a=("bigint", dividends), b=("bigint", divisors))
    check(con, stored, "a / b", lambda a, b: int(Decimal(a) / b))
    check(con, stored, "a % b", lambda a, b: int(Decimal(a) % b))
    with pytest.raises(slicehouse.DataError, match="zero"):
        con.sql("select a / (n - 2001) from t")


@pytest.mark.parametrize("limit", [1e3, 2e9, 1e18])
def test_floats(con, limit):
    values = np.random.default_rng(5).uniform(-limit, limit, COUNT)
    values[::3] = np.floor(values[::3]) + 0.5
    stored = store(con, f=("float8", values.tolist()))
    check(con, stored, "f::bigint", lambda f: int(to_places(Decimal(f), 0, ROUND_HALF_UP)))
    check(con, stored, "floor(f)", math.floor)
    check(con, stored, "sqrt(abs(f))", lambda f: math.sqrt(abs(f)))
    check(con, stored, "trunc(f, 2)", lambda f: float(math.trunc(f * 100)) / 100)
    for failing in ("sqrt(f)", "ln(f)", "exp(f)", "(f * 1e7)::int"):
        with pytest.raises(slicehouse.DataError):
            con.sql(f"select {failing} from t")


def test_moving_dates(con):
    days = np.random.default_rng(6).integers(-100_000, 100_000, COUNT).tolist()
    stored = store(con, d=("date", [date(1970, 1, 1) + timedelta(n) for n in days]))
    check(con, stored, "d + 400", lambda d: d + timedelta(400))
    check(con, stored, "d - 1", lambda d: d - timedelta(1))
    check(con, stored, "datediff(day, d, '2020-02-29')", lambda d: (date(2020, 2, 29) - d).days)
    with pytest.raises(slicehouse.DataError, match="out of range"):
        con.sql("select d + 2000000000 from t")


def test_moving_timestamps(con):
    micros = np.random.default_rng(7).integers(-(10**15), 10**15, COUNT).tolist()
    stored = store(con, s=("timestamp", [datetime(1970, 1, 1) + timedelta(microseconds=n) for n in micros]))
    check(con, stored, "s - interval '36 hours'", lambda s: s - timedelta(hours=36))
    check(con, stored, "dateadd(minute, -90, s)", lambda s: s - timedelta(minutes=90))
    check(con, stored, "dateadd(week, 2, s)", lambda s: s + timedelta(14))
    end = datetime(1980, 5, 6, 7)
    check(
        con,
        stored,
        f"datediff(hour, s, '{end:%F %H}:30:00')",
        lambda s: (end - s.replace(minute=0, second=0, microsecond=0)) // timedelta(hours=1),
    )
    check(con, stored, f"datediff(day, s, '{end}')", lambda s: (end.date() - s.date()).days)
    with pytest.raises(slicehouse.DataError, match="out of range"):
        con.sql("select dateadd(day, 2000000000, s) from t")


@pytest.mark.parametrize("letters", ["abzABZ@[`{", "abABéÉ"])
def test_letter_case(con, letters):
    random = np.random.default_rng(8)
    texts = ["".join(random.choice(list(letters), length)) for length in random.integers(0, 70, COUNT)]
    stored = store(con, s=("varchar(200)", texts))
    check(con, stored, "upper(s)", str.upper)
    check(con, stored, "lower(s)", str.lower)
    check(con, stored, "upper(substring(s, 3, 13))", lambda s: s[2:15].upper())
    check(con, stored, "length(s)", len)
    check(con, stored, "s ilike '%aBb%'", lambda s: "abb" in s.lower())
    check(con, stored, "s ilike 'A%b'", lambda s: len(s) > 1 and s[0] in "aA" and s[-1] in "bB")
    check(con, stored, "s ilike left(s, 2) || '%B'", lambda s: len(s) > 2 and s[-1] in "bB")
    for old in ("a", "aa", "Ab", letters[-1]):
        check(con, stored, f"replace(s, '{old}', '<>')", lambda s, old=old: s.replace(old, "<>"))


def same_one_by_one(con, expression):
    """Compares with the expression of some rows' constants, which take no shortcut."""
    found = rows(con, f"select {expression.format('s')}, s::varchar from t where s is not null order by n")
    for first in range(0, len(found), 2900):
        want, moments = zip(*found[first : first + 2900 : 29], strict=True)
        calls = (expression.format(f"'{moment}'::timestamp") for moment in moments)
        assert rows(con, f"select {', '.join(calls)}") == [want], expression


@pytest.mark.parametrize("start", [datetime(1969, 12, 27), datetime(2024, 2, 26), datetime(2024, 10, 26)])
@pytest.mark.parametrize("in_order", [True, False])
def test_timestamps_of_few_days(con, start, in_order):
    micros = np.random.default_rng(9).integers(0, 16 * 86_400_000_000, 20_000)
    micros = (np.sort(micros) if in_order else micros).tolist()
    stored = store(con, s=("timestamp", [start + timedelta(microseconds=n) for n in micros]))
    check(con, stored, "date_trunc('hour', s)", lambda s: s.replace(minute=0, second=0, microsecond=0))
    check(con, stored, "date_trunc('minute', s)", lambda s: s.replace(second=0, microsecond=0))
    check(con, stored, "to_char(s, 'YYYY-MM-DD HH24')", lambda s: f"{s:%F %H}")
    check(con, stored, "to_char(s, 'Dy AM')", lambda s: f"{s:%a %p}")
    check(con, stored, "s::date::varchar", lambda s: f"{s:%F}")
    check(con, stored, "date_part(hour, s)", lambda s: s.hour)
    check(con, stored, "extract(epoch from s)", lambda s: (s - datetime(1970, 1, 1)) // timedelta(seconds=1))
    zone = ZoneInfo("America/New_York")
    check(
        con,
        stored,
        "convert_timezone('America/New_York', s)",
        lambda s: s.replace(tzinfo=UTC).astimezone(zone).replace(tzinfo=None),
    )
    for expression in [
        "convert_timezone('America/New_York', 'America/Chicago', {})",
        "timezone('Europe/Berlin', {})",
        "add_months({}, 1)",
        "dateadd(year, 1, {})",
        "{} - interval '1 month 2 hours'",
        "date_trunc('week', {})",
        "last_day({})",
    ]:
        same_one_by_one(con, expression)


def test_floats_as_text(con):
    random = np.random.default_rng(10)
    values = [*random.normal(size=COUNT) * 10.0 ** random.integers(-8, 20, COUNT), 0.0, 1e15, 1e14, 100, 1e-4]
    values += [round(value, 2) for value in values] + [999999999999999.9, 0.00009999999999999999, 5e-324]
    check(con, store(con, f=("float8", [float(value) for value in values])), "f::varchar", "{:.15g}".format)


@pytest.mark.parametrize("needle", ["a", "ab", "éa", "aa", ""])
def test_searching_text(con, needle):
    random = np.random.default_rng(11)
    texts = ["".join(random.choice(list("aabé"), length)) for length in random.integers(0, 90, 300)]
    stored = store(con, s=("varchar(200)", texts))
    for sought in (f"'{needle}'", f"left('{needle}' || s, {len(needle)})"):
        check(con, stored, f"strpos(s, {sought})", lambda s: s.find(needle) + 1)
        check(con, stored, f"octetindex({sought}, s)", lambda s: s.encode().find(needle.encode()) + 1)
        for n in (1, 2, 9, 30):
            split = f"split_part(s, {sought}, {n})"
            check(con, stored, split, lambda s, n=n: "".join(s.split(needle or "!")[n - 1 : n]))


REGEXES = [
    *("a+b", "[ab]+[.]c", "^ab", "c$", "^(ab|b)*c?$", "a|ab|abc", "(a|b)*?c", "b*", "^$", "a.{3}b", "é|a$"),
    *("[^a]{4}$", "(^a|c)b", "a(b$|c)", r"\w{5}", r"\bab", r"(a)\1b", "a(?=b)", "(a|b).{9}c", "a++b", "zz"),
]


@pytest.mark.parametrize("letters", ["aaabbbc. ", "aaaaabbbbbcccc.. é"])
def test_regular_expressions(con, letters):
    random = np.random.default_rng(12)
    lengths = random.choice([0, 1, 7, 12, 13, 15, 16, 17, 31, 32, 33, 60, 239, 240, 241], 6000)
    texts = ["".join(random.choice(list(letters), length)) for length in lengths]
    texts += ["." * length + "ab.c" for length in range(300)]
    stored = store(con, s=("varchar(999)", texts))
    for pattern in REGEXES:
        search, written = re.compile(pattern).search, pattern.replace("\\", "\\\\")
        check(con, stored, f"s ~ '{written}'", lambda s, search=search: bool(search(s)))
        check(con, stored, f"regexp_substr(s, '{written}')", lambda s, search=search: (search(s) or [""])[0])
    for like in ["%a_c%", "_b%", "%c_", "%_%", "%.%_.%"]:
        matches = re.compile(re.escape(like).replace("%", ".*").replace("_", ".")).fullmatch
        check(con, stored, f"s like '{like}'", lambda s, matches=matches: bool(matches(s)))


@pytest.mark.parametrize(("precision", "scale"), [(9, 2), (18, 0), (18, 5), (38, 3)])
def test_floats_as_decimals(con, precision, scale):
    halves = [float(value) for value in decimals(13, 10 ** (6 + scale), scale + 1)]
    values = [math.nextafter(value, [value, 0, math.inf][n % 7 % 3]) for n, value in enumerate(halves)]
    stored = store(con, f=("float8", values))
    cast = f"f::decimal({precision},{scale})"
    check(con, stored, cast, lambda f: to_places(Decimal(repr(f)), scale, ROUND_HALF_UP))
    with pytest.raises(slicehouse.DataError):
        con.sql("select f::decimal(4,2) from t")


def test_seconds_as_timestamps(con):
    stored = store(con, e=("int", np.random.default_rng(14).integers(-(2**31), 2**31, COUNT).tolist()))
    epoch = datetime(1970, 1, 1)
    check(con, stored, "timestamp 'epoch' + e * interval '1 second'", lambda e: epoch + timedelta(seconds=e))
    check(
        con,
        stored,
        "timestamp 'epoch' + interval '2 second' / 4 * e",
        lambda e: epoch + timedelta(seconds=e / 2),
    )


def test_functions_of_several_dictionaries(con):
    random = np.random.default_rng(15)
    words, digits = random.choice(["x", "yy", "a long word, too"], 9000), random.choice(list("0123"), 9000)
    stored = store(con, w=("varchar(20)", words.tolist()), d=("varchar(1)", digits.tolist()))
    check(con, stored, "w || '-' || d", lambda w, d: f"{w}-{d}")
    check(con, stored, "repeat(w, d::int)", lambda w, d: w * int(d))
    check(
        con,
        stored,
        "case when d <> '0' then split_part(w, ' ', d::int) else left(w, 0) || left(d, 0) end",
        lambda w, d: ["", *w.split(), "", ""][int(d)],
    )


def test_random_numbers(con):
    store(con, one=("int", [1] * 20_000))
    [(distinct, least, mean, greatest)] = rows(
        con, "select count(distinct r), min(r), avg(r), max(r) from (select random() as r from t)"
    )
    assert distinct == 20_000
    assert 0 <= least < 0.01 < 0.45 < mean < 0.55 < 0.99 < greatest < 1


@pytest.mark.parametrize("pattern", ["[ab]", "[^a]+", r"\s+", "a", "a+", "a+?", "ab", "[ab]*", r"\W"])
def test_patterns_of_one_class(con, pattern):
    random = np.random.default_rng(16)
    texts = [
        "".join(random.choice(list("aaaaaabbbccc  .é"), length)) for length in random.integers(0, 20, 300)
    ]
    stored, written = store(con, s=("varchar(99)", texts)), pattern.replace("\\", "\\\\")
    # A start position rules the shortcut out.
    for call in ("regexp_count(s, '{}'", "regexp_replace(s, '{}', '_'"):
        call = call.format(written)
        assert rows(con, f"select count(*) from t where {call}) <> {call}, 1)") == [(0,)]
    for new in ("", "_", "é", "<>") if "*" not in pattern else ():
        check(
            con,
            stored,
            f"regexp_replace(s, '{written}', '{new}')",
            lambda s, new=new: re.sub(pattern, new, s),
        )
