"""Choices of the planner that rest on estimates, with the answers that they must not change."""

import re

import numpy as np
import pytest

from support.twins import open_twins

SALES, FIRST_SALE, SALE_DAYS = 120_000, 36_000, 1_800


@pytest.fixture(scope="module")
def shop():
    """A calendar of two centuries, beside five years of sales."""
    random = np.random.default_rng(1)
    days = np.arange(73_000)
    sales = {
        "ticket": np.arange(SALES) // 12,
        "day": FIRST_SALE + random.integers(0, SALE_DAYS, SALES),
        "depot": random.integers(0, 5, SALES),
    }
    with open_twins() as twins:
        twins.store("calendar", {"day": days, "yr": days // 365})
        twins.store("sales", sales)
        twins.con.sql("analyze")
        yield twins


def test_a_year_of_a_long_calendar_is_taken_to_have_sales(shop):
    sql = "select ticket from sales join calendar using (day) where yr = 100"
    estimate = int(re.search(r"Hash Join.* rows=(\d+)", str(shop.con.explain(sql)))[1])
    assert 0.5 < estimate / shop.con.sql(sql).to_arrow().num_rows < 2
    shop.check(sql)


@pytest.mark.parametrize(
    ("common", "is_kept"),
    [
        ("select a.ticket from sales a, sales b where a.ticket = b.ticket and a.depot <> b.depot", False),
        ("select ticket from sales join calendar using (day) where yr = 100", True),
    ],
    ids=["multiplying", "narrowing"],
)
def test_a_common_join_is_kept_unless_it_multiplies_rows(shop, common, is_kept):
    sql = f"""with common as ({common}) select count(*) from sales
        where day = {FIRST_SALE + 600} and ticket in (select ticket from common)
        and ticket + 1 in (select ticket from common)"""
    assert ("Subquery Scan" in str(shop.con.explain(sql))) == is_kept
    shop.check(sql)
