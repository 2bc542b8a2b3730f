"""Seeded tables for the further queries: a wide web log, a table to group, and tables to join."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cache as memoize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.keys_data import SEED, Source

START = np.datetime64("2024-01-15", "s")
LOG_SECONDS = 60 * 24 * 3600
SHOPS = 100
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
BROWSERS = ("Chrome", "Safari", "Firefox", "Edge", "Samsung Internet", "Opera", "Brave", "Vivaldi")
DEVICES = ("phone", "desktop", "tablet", "television")
SECTIONS = ("news", "shop", "video", "forum", "search", "sport", "travel", "help", "account", "maps")
STATUSES = (200, 200, 200, 304, 302, 404, 403, 500, 503)

WEBLOG_COLUMNS = """
    event_id bigint, event_time timestamp, event_date date, site_id int, user_id bigint, client_ip int,
    region_id int, country varchar(2), device varchar(12), browser varchar(20), browser_version smallint,
    url varchar(200), referrer varchar(200), title varchar(100), search_phrase varchar(60),
    search_engine smallint, campaign_id int, coupon varchar(20), revenue decimal(9,2), load_ms int,
    status smallint, bytes_sent int, screen_width smallint, screen_height smallint, is_refresh boolean,
    scroll_depth double precision, request_id varchar(24)"""


@dataclass(frozen=True)
class Table:
    source: Source
    distkey: str | None = None
    sortkey: str | None = None

    @property
    def attributes(self) -> str:
        keys = {"distkey": self.distkey, "sortkey": self.sortkey}
        return " ".join(f"{kind} ({columns})" for kind, columns in keys.items() if columns)


def tables(rows: int) -> dict[str, Table]:
    """Every table, when the large ones have this many rows."""
    made = [
        Table(_weblog(rows), "user_id", "site_id, event_time"),
        Table(_readings(rows)),
        Table(_purchases(rows), "buyer_id", "product_id"),
        Table(_payments(rows)),
        Table(_buyers(rows // 10), "buyer_id", "buyer_id"),
        Table(_products(rows // 100)),
        Table(_shops()),
    ]
    return {table.source.table: table for table in made}


def _zipf(random: np.random.Generator, size: int, values: int) -> np.ndarray:
    """Ranks below `values`, each about as likely as its reciprocal."""
    return ((values + 1.0) ** random.random(size)).astype(np.int32) - 1


def _scramble(numbers: np.ndarray, salt: int) -> np.ndarray:
    """63-bit numbers that depend only on these, and say nothing of their order."""
    mixed = (numbers.astype(np.uint64) + np.uint64(salt << 40)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(1)).astype(np.int64)


@memoize
def _vocabulary() -> pa.Array:
    random = np.random.default_rng([SEED, 2])
    return pa.array("".join(random.choice(SYLLABLES, length)) for length in random.integers(2, 5, 20_000))


def _word(numbers: np.ndarray, salt: int) -> pa.Array:
    return _vocabulary().take(_scramble(numbers, salt) % len(_vocabulary()))


def _text(*parts: str | pa.Array | np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(
        *(part if isinstance(part, str) else pc.cast(part, pa.string()) for part in parts), ""
    )


def _label(prefix: str, numbers: np.ndarray, digits: int) -> pa.Array:
    return _text(prefix, pc.utf8_lpad(_text(numbers), digits, "0"))


def _url(pages: np.ndarray) -> pa.Array:
    host = _word(_scramble(pages, 1) % 3000, 2)
    section = pa.array(SECTIONS).take(_scramble(pages, 3) % len(SECTIONS))
    tracking = pc.if_else(pages % 7 == 3, _text("&utm_source=", _word(pages % 50, 4)), "")
    path = _text(section, "/", _word(pages, 5), "-", _word(pages, 6))
    return _text("https://www.", host, ".example/", path, "?id=", pages, tracking)


def _money(cents: np.ndarray) -> pa.Array:
    amounts = pc.multiply(pa.array(cents).cast(pa.decimal128(19)), Decimal("0.01"))
    return amounts.cast(pa.decimal128(9, 2))


@memoize
def _shuffled_ids(rows: int, salt: int) -> np.ndarray:
    return np.random.default_rng([SEED, salt]).permutation(rows).astype(np.int32)


def _weblog(rows: int) -> Source:
    def draw(random: np.random.Generator, first: int, size: int) -> dict[str, object]:
        def sparse(values: object, share: float, otherwise: str | None = None) -> pa.Array:
            return pc.if_else(random.random(size) < share, values, otherwise)

        def half_skewed(values: int) -> np.ndarray:
            even = random.integers(0, values, size)
            return np.where(random.random(size) < 0.5, _zipf(random, size, values), even)

        numbers = np.arange(first, first + size)
        times = START + numbers * LOG_SECONDS // rows + random.integers(0, 300, size)
        users, pages = half_skewed(rows // 5), half_skewed(rows // 5)
        phrases, regions = half_skewed(rows // 20), _zipf(random, size, 5000)
        screens = _zipf(random, size, 40)
        return {
            "event_id": _scramble(numbers, 7),
            "event_time": times.astype("datetime64[us]"),
            "event_date": times.astype("datetime64[D]"),
            "site_id": _zipf(random, size, 2000),
            "user_id": _scramble(users, 8),
            "client_ip": (_scramble(users + random.integers(0, 2, size), 9) >> 32).astype(np.int32),
            "region_id": regions,
            "country": pc.utf8_upper(pa.array(SYLLABLES).take(regions % len(SYLLABLES))),
            "device": pa.array(DEVICES).take(_zipf(random, size, len(DEVICES))),
            "browser": pa.array(BROWSERS).take(_zipf(random, size, len(BROWSERS))),
            "browser_version": (130 - _zipf(random, size, 60)).astype(np.int16),
            "url": _url(pages),
            "referrer": sparse(_url(half_skewed(rows // 5)), 0.6),
            "title": _text(
                pc.utf8_capitalize(_word(pages, 5)), " ", _word(pages, 6), " | ", _word(pages, 10)
            ),
            "search_phrase": sparse(_text(_word(phrases, 11), " ", _word(phrases, 12)), 0.15, ""),
            "search_engine": _zipf(random, size, 30).astype(np.int16),
            "campaign_id": sparse(_zipf(random, size, 500), 0.05),
            "coupon": sparse(_label("SAVE-", _zipf(random, size, 3000), 4), 0.02),
            "revenue": sparse(_money(random.integers(99, 50_000, size)), 0.1),
            "load_ms": sparse(random.lognormal(6, 0.8, size).astype(np.int32), 0.4),
            "status": np.array(STATUSES, np.int16)[_zipf(random, size, len(STATUSES))],
            "bytes_sent": random.lognormal(10, 1.2, size).astype(np.int32),
            "screen_width": (360 + screens * 17 % 40 * 56).astype(np.int16),
            "screen_height": (640 + screens * 7 % 40 * 20).astype(np.int16),
            "is_refresh": random.random(size) < 0.07,
            "scroll_depth": random.random(size),
            "request_id": _label("r", _scramble(numbers, 13), 19),
        }

    shape = "60 days of page views, nearly in time order, with skewed users and pages and sparse columns"
    plain = ("event_id", "client_ip", "bytes_sent", "scroll_depth", "request_id")
    return Source("weblog", WEBLOG_COLUMNS, shape, draw, rows, plain)


def _readings(rows: int) -> Source:
    def draw(random: np.random.Generator, _first: int, size: int) -> dict[str, object]:
        def below(limit: int) -> np.ndarray:
            return random.integers(0, limit, size, dtype=np.int32)

        return {
            "plant": _label("plant", below(100), 3),
            "model": _label("model", below(100), 3),
            "sensor": _label("sn", below(rows // 100), 10),
            "line": below(100),
            "station": below(100),
            "batch": below(rows // 100),
            "grade": 1 + below(5),
            "faults": below(15),
            "reading": (random.random(size) * 100).round(6),
        }

    columns = (
        "plant varchar(8), model varchar(8), sensor varchar(12), line int, station int, batch int, "
        "grade int, faults int, reading double precision"
    )
    return Source(
        "readings", columns, "even keys of 100 values, or of 100 rows each, in no order", draw, rows
    )


def _purchases(rows: int) -> Source:
    def draw(random: np.random.Generator, first: int, size: int) -> dict[str, object]:
        def key(values: int) -> np.ndarray:
            return random.integers(values // 10, values + values // 10, size, dtype=np.int32)

        products = key(rows // 100)
        return {
            "purchase_id": _shuffled_ids(rows, 3)[first : first + size],
            "shop_id": key(SHOPS),
            "product_id": products,
            "sku": _label("SKU-", products, 8),
            "buyer_id": key(rows // 10),
            "quantity": random.integers(1, 20, size, dtype=np.int32),
            "price": _money(random.integers(50, 20_000, size)),
        }

    columns = (
        "purchase_id int, shop_id int, product_id int, sku varchar(12), buyer_id int, quantity int, "
        "price decimal(9,2)"
    )
    return Source("purchases", columns, "a tenth of each key's values has no partner", draw, rows)


def _payments(rows: int) -> Source:
    def draw(random: np.random.Generator, first: int, size: int) -> dict[str, object]:
        return {
            "purchase_id": _shuffled_ids(rows, 4)[first : first + size] + rows // 10,
            "method": _label("method", _zipf(random, size, 6), 1),
            "fee": (random.random(size) * 3).round(4),
        }

    columns = "purchase_id int, method varchar(8), fee double precision"
    return Source("payments", columns, "one for nine purchases in ten, in another order", draw, rows)


def _buyers(rows: int) -> Source:
    def draw(random: np.random.Generator, first: int, size: int) -> dict[str, object]:
        ids = _shuffled_ids(rows, 5)[first : first + size]
        return {
            "buyer_id": ids,
            "buyer_name": _text(_word(ids, 14), " ", _word(ids, 15)),
            "segment": _label("segment", _zipf(random, size, 8), 1),
            "home_shop_id": random.integers(0, SHOPS, size, dtype=np.int32),
            "joined": START.astype("datetime64[D]") - random.integers(0, 3650, size),
        }

    columns = "buyer_id int, buyer_name varchar(20), segment varchar(8), home_shop_id int, joined date"
    return Source("buyers", columns, "one for each ten purchases", draw, rows)


def _products(rows: int) -> Source:
    def draw(random: np.random.Generator, first: int, size: int) -> dict[str, object]:
        ids = _shuffled_ids(rows, 6)[first : first + size]
        return {
            "product_id": ids,
            "sku": _label("SKU-", ids, 8),
            "category": _label("category", random.integers(0, 40, size), 2),
            "weight": (random.random(size) * 30).round(3),
        }

    columns = "product_id int, sku varchar(12), category varchar(10), weight double precision"
    return Source("products", columns, "one for each hundred purchases", draw, rows)


def _shops() -> Source:
    def draw(_random: np.random.Generator, first: int, size: int) -> dict[str, object]:
        ids = np.arange(first, first + size, dtype=np.int32)
        return {"shop_id": ids, "city": _word(ids % 25, 16)}

    return Source("shops", "shop_id int, city varchar(8)", "four to a city", draw, SHOPS)
