"""The TPC-H and TPC-DS tables, declared as a Redshift user would declare them."""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Table:
    """What a table's Parquet file does not say about it."""

    primary_key: str
    distkey: str | None = None  # None is DISTSTYLE ALL
    sortkey: str | None = None
    # `name:c10` is CHAR(10) and `name:v10` is VARCHAR(10); names lack the table's prefix.
    strings: str = ""


def _keyed(key: str, strings: str) -> Table:
    return Table(key, key, key, strings)


def _replicated(key: str, strings: str = "") -> Table:
    return Table(key, strings=strings)


TPCH = {
    "region": _keyed("r_regionkey", "name:c25 comment:v152"),
    "nation": _keyed("n_nationkey", "name:c25 comment:v152"),
    "supplier": _keyed("s_suppkey", "name:c25 address:v40 phone:c15 comment:v101"),
    "part": _keyed("p_partkey", "name:v55 mfgr:c25 brand:c10 type:v25 container:c10 comment:v23"),
    "customer": _keyed("c_custkey", "name:v25 address:v40 phone:c15 mktsegment:c10 comment:v117"),
    "partsupp": Table("ps_partkey, ps_suppkey", "ps_partkey", "ps_partkey", "comment:v199"),
    "orders": Table(
        "o_orderkey",
        "o_orderkey",
        "o_orderdate, o_orderkey",
        "orderstatus:c1 orderpriority:c15 clerk:c15 comment:v79",
    ),
    "lineitem": Table(
        "l_orderkey, l_linenumber",
        "l_orderkey",
        "l_shipdate, l_orderkey",
        "returnflag:c1 linestatus:c1 shipinstruct:c25 shipmode:c10 comment:v44",
    ),
}

_ADDRESS = (
    "street_number:c10 street_name:v60 street_type:c15 suite_number:c10 city:v60 county:v30 state:c2 "
    "zip:c10 country:v20"
)

TPCDS = {
    "call_center": _replicated(
        "cc_call_center_sk",
        "call_center_id:c16 name:v50 class:v50 hours:c20 manager:v40 mkt_class:c50 mkt_desc:v100 "
        f"market_manager:v40 division_name:v50 company_name:c50 {_ADDRESS}",
    ),
    "catalog_page": _replicated(
        "cp_catalog_page_sk", "catalog_page_id:c16 department:v50 description:v100 type:v100"
    ),
    "date_dim": _replicated(
        "d_date_sk",
        "date_id:c16 day_name:c9 quarter_name:c6 holiday:c1 weekend:c1 following_holiday:c1 current_day:c1 "
        "current_week:c1 current_month:c1 current_quarter:c1 current_year:c1",
    ),
    "household_demographics": _replicated("hd_demo_sk", "buy_potential:c15"),
    "income_band": _replicated("ib_income_band_sk"),
    "promotion": _replicated(
        "p_promo_sk",
        "promo_id:c16 promo_name:c50 channel_dmail:c1 channel_email:c1 channel_catalog:c1 channel_tv:c1 "
        "channel_radio:c1 channel_press:c1 channel_event:c1 channel_demo:c1 channel_details:v100 "
        "purpose:c15 discount_active:c1",
    ),
    "reason": _replicated("r_reason_sk", "reason_id:c16 reason_desc:c100"),
    "ship_mode": _replicated(
        "sm_ship_mode_sk", "ship_mode_id:c16 type:c30 code:c10 carrier:c20 contract:c20"
    ),
    "store": _replicated(
        "s_store_sk",
        "store_id:c16 store_name:v50 hours:c20 manager:v40 geography_class:v100 market_desc:v100 "
        f"market_manager:v40 division_name:v50 company_name:v50 {_ADDRESS}",
    ),
    "time_dim": _replicated("t_time_sk", "time_id:c16 am_pm:c2 shift:c20 sub_shift:c20 meal_time:c20"),
    "warehouse": _replicated("w_warehouse_sk", f"warehouse_id:c16 warehouse_name:v20 {_ADDRESS}"),
    "web_page": _replicated("wp_web_page_sk", "web_page_id:c16 autogen_flag:c1 url:v100 type:c50"),
    "web_site": _replicated(
        "web_site_sk",
        "site_id:c16 name:v50 class:v50 manager:v40 mkt_class:v50 mkt_desc:v100 market_manager:v40 "
        f"company_name:c50 {_ADDRESS}",
    ),
    "customer": Table(
        "c_customer_sk",
        "c_customer_sk",
        strings="customer_id:c16 salutation:c10 first_name:c20 last_name:c30 preferred_cust_flag:c1 "
        "birth_country:v20 login:c13 email_address:c50",
    ),
    "customer_address": Table(
        "ca_address_sk", "ca_address_sk", strings=f"address_id:c16 location_type:c20 {_ADDRESS}"
    ),
    "customer_demographics": Table(
        "cd_demo_sk",
        "cd_demo_sk",
        strings="gender:c1 marital_status:c1 education_status:c20 credit_rating:c10",
    ),
    "item": Table(
        "i_item_sk",
        "i_item_sk",
        "i_category",
        "item_id:c16 item_desc:v200 brand:c50 class:c50 category:c50 manufact:c50 size:c20 formulation:c20 "
        "color:c20 units:c10 container:c10 product_name:c50",
    ),
    "inventory": Table("inv_date_sk, inv_item_sk, inv_warehouse_sk", "inv_item_sk", "inv_date_sk"),
    "catalog_returns": Table("cr_item_sk, cr_order_number", "cr_item_sk", "cr_returned_date_sk"),
    "catalog_sales": Table("cs_item_sk, cs_order_number", "cs_item_sk", "cs_sold_date_sk"),
    "store_returns": Table("sr_item_sk, sr_ticket_number", "sr_item_sk", "sr_returned_date_sk"),
    "store_sales": Table("ss_item_sk, ss_ticket_number", "ss_item_sk", "ss_sold_date_sk"),
    "web_returns": Table("wr_item_sk, wr_order_number", "wr_order_number", "wr_returned_date_sk"),
    "web_sales": Table("ws_item_sk, ws_order_number", "ws_order_number", "ws_sold_date_sk"),
}

TABLES = {"tpch": TPCH, "tpcds": TPCDS}


def _column_type(field: pa.Field, table: Table) -> str:
    if pa.types.is_decimal(field.type):
        return f"numeric({field.type.precision},{field.type.scale})"
    if plain := {pa.int32(): "integer", pa.int64(): "bigint", pa.date32(): "date"}.get(field.type):
        return plain
    strings = dict(entry.split(":") for entry in table.strings.split())
    code = strings[field.name.split("_", 1)[1]]
    return f"{'char' if code[0] == 'c' else 'varchar'}({code[1:]})"


def create_table(name: str, table: Table, schema: pa.Schema) -> str:
    """The CREATE TABLE statement, with columns in file order because COPY loads Parquet by position."""
    columns = [f"{f.name} {_column_type(f, table)}{'' if f.nullable else ' not null'}" for f in schema]
    distribution = f"distkey ({table.distkey})" if table.distkey else "diststyle all"
    order = f" sortkey ({table.sortkey})" if table.sortkey else ""
    elements = ", ".join([*columns, f"primary key ({table.primary_key})"])
    return f"create table {name} ({elements}) {distribution}{order}"
