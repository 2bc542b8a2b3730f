"""Which files a table or a path stands for, and when they are looked at."""

import pyarrow as pa
import pytest

import slicehouse
from support.checks import fails, rows, scalar
from support.samples import every_type
from support.tables import declare_parquet, declare_text, parquet_bytes, text_bytes

FORMATS = {"parquet": (parquet_bytes, declare_parquet), "text": (text_bytes, declare_text)}


def numbers(*values):
    return pa.table({"id": pa.array(values, pa.int32())})


def write_numbered(store, keys, encode=parquet_bytes):
    """Each file holds one row: its position among the keys."""
    for number, key in enumerate(keys):
        store.write(key, encode(numbers(number)))


def ids(con, source):
    return [found for (found,) in rows(con, f"select id from {source} order by id")]


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_table_reads_subfolders_and_skips_hidden_files(con, store, file_format):
    encode, declare = FORMATS[file_format]
    read = ["t/a", "t/sub/deeper/b.data", "t/with space+é=1.data"]
    write_numbered(store, [*read, "t/.crc", "t/_SUCCESS", "t/#draft", "t/old~", "t2/neighbour"], encode)
    assert ids(con, declare(con, "t", "id int", store.url("t/"))) == [0, 1, 2]


def test_a_folder_marker_is_not_a_file(con, s3):
    s3.write("t/", b"")
    write_numbered(s3, ["t/a.parquet"])
    assert ids(con, declare_parquet(con, "t", "id int", s3.url("t/"))) == [0]


def test_a_prefix_without_objects_is_an_empty_table(con, s3):
    name = declare_parquet(con, "t", "id int", s3.url("t/"))
    assert rows(con, f"select count(*), sum(id) from {name}") == [(0, None)]


def test_a_file_url(con, folder):
    write_numbered(folder, ["t/a.parquet"])
    assert ids(con, declare_parquet(con, "t", "id int", f"file://{folder.url('t/')}")) == [0]


@pytest.mark.parametrize("file_format", FORMATS)
def test_each_query_sees_the_files_as_they_are_now(con, store, file_format):
    encode, declare = FORMATS[file_format]
    store.write("t/a", encode(numbers(1, 2)))
    # The filter would prune the new rows if the old file's statistics were kept.
    source = declare(con, "t", "id int", store.url("t/")) + " where id > 1"
    assert ids(con, source) == [2]
    store.write("t/a", encode(numbers(0, 1)))
    assert ids(con, source) == []
    store.write("t/a", encode(numbers(3, 4)))
    assert ids(con, source) == [3, 4]
    store.write("t/a", encode(numbers(*range(1000))))
    assert ids(con, source) == list(range(2, 1000))
    store.write("t/b", encode(numbers(5000)))
    assert ids(con, source)[-2:] == [999, 5000]
    store.delete("t/a")
    assert ids(con, source) == [5000]


def test_dropping_a_table_leaves_its_files(con, store):
    write_numbered(store, ["t/a.parquet"])
    con.sql(f"drop table {declare_parquet(con, 't', 'id int', store.url('t/'))}")
    with fails():
        con.sql("select * from lake.t")
    assert ids(con, f"'{store.url('t/a.parquet')}'") == [0]


@pytest.mark.parametrize(
    ("path", "want"),
    [
        ("Data/a1.parquet", [0]),
        ("Data/", [0, 1, 2, 3]),
        ("Data", [0, 1, 2, 3]),
        ("Data/a*.parquet", [0, 1]),
        ("Data/?1.parquet", [0, 2]),
        ("Data/*.parquet", [0, 1, 2]),
        ("Data/*/*.parquet", [3]),
    ],
)
def test_select_from_a_path(con, store, path, want):
    files = ["Data/a1.parquet", "Data/a2.parquet", "Data/b1.parquet", "Data/sub/c1.parquet"]
    write_numbered(store, [*files, "Data2/d1.parquet"])
    assert ids(con, f"'{store.url(path)}'") == want


def test_a_path_takes_its_columns_from_the_file(con, folder):
    data = every_type().data
    url = folder.write("x.parquet", parquet_bytes(data))
    assert con.sql(f"select * from '{url}' order by id").to_arrow().equals(data)


def test_a_path_joins_a_hot_table(con, folder):
    url = folder.write("x.parquet", parquet_bytes(pa.table({"ID": [1, 2, 2, 3]})))
    con.sql("create table wanted as select 2 as id")
    assert scalar(con, f"select sum(f.id) from '{url}' f join wanted w on f.id = w.id") == 4


def test_a_relative_path_needs_no_warehouse(folder, monkeypatch):
    write_numbered(folder, ["a.parquet", "b.parquet"])
    monkeypatch.chdir(folder.path)
    assert ids(slicehouse, "'*.parquet'") == [0, 1]


@pytest.mark.parametrize("path", ["absent.parquet", "absent/*.parquet"])
def test_a_path_that_matches_nothing_is_named(con, store, path):
    with fails("absent"):
        con.sql(f"select * from '{store.url(path)}'")


def test_storage_options_come_before_the_environment(s3, monkeypatch):
    write_numbered(s3, ["a.parquet"])
    server = s3.server
    # Back to the endpoint that refuses every connection.
    monkeypatch.undo()
    options = {
        "endpoint_url": server.endpoint,
        "aws_access_key_id": server.access_key,
        "aws_secret_access_key": server.secret_key,
    }
    with slicehouse.connect(storage_options=options) as con:
        assert ids(con, f"'{s3.url('a.parquet')}'") == [0]


def test_a_mount_serves_tables_paths_and_copy(folder):
    write_numbered(folder, ["calls/a.parquet", "calls/b.parquet"])
    with slicehouse.connect(mounts={"s3://production": str(folder.path)}) as con:
        con.sql("create table t (id int)")
        con.sql("copy t from 's3://production/calls/' iam_role default format as parquet")
        assert ids(con, "t") == [0, 1]
        assert ids(con, declare_parquet(con, "t", "id int", "s3://production/calls/")) == [0, 1]
        assert ids(con, "'s3://production/calls/b*.parquet'") == [1]


def test_a_mount_covers_only_whole_path_segments(s3, folder):
    folder.write("x.parquet", parquet_bytes(numbers(1)))
    s3.write("calls2/x.parquet", parquet_bytes(numbers(2)))
    with slicehouse.connect(mounts={s3.url("calls"): str(folder.path)}) as con:
        assert ids(con, f"'{s3.url('calls/x.parquet')}'") == [1]
        assert ids(con, f"'{s3.url('calls2/x.parquet')}'") == [2]
