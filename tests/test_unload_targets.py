"""What UNLOAD may overwrite or delete, and that nothing leaves its target."""

from pathlib import Path

import pyarrow as pa
import pyarrow.dataset
import pytest

import slicehouse
from support.checks import assert_same, fails, scalar
from support.formats import unload
from support.tables import declare

ONE_ROW = "select 1 as id, 'a' as k"


def write_all(folder, *names):
    for name in names:
        folder.write(name, b"old\n")


@pytest.mark.parametrize("writer", ["unload", "insert", "offload"])
def test_partition_values_stay_inside_the_target(con, folder, writer):
    values = [
        "..",
        ".",
        "../up",
        "x/../../up",
        folder.url("absolute"),
        "..\\up",
        "%2F",
        "%",
        "a=b",
        "a b",
        "a+b",
    ]
    values += ["a\nb", "*?[]", "#", "é🙂", "_hidden", "backup~", "x_$folder$", "NULL", None]
    data = pa.table({"id": range(len(values)), "k": values})
    con.register("incoming", data)
    url = folder.url("deep/er/out/")
    name = declare(con, "t", "id bigint", "partitioned by (k varchar(500)) stored as parquet", url)
    con.sql("create table t as select * from incoming")
    if writer == "unload":
        unload(con, "select * from t", url, "parquet partition by (k)")
    elif writer == "insert":
        con.sql(f"insert into {name} select * from t")
    else:
        con.sql(f"offload t to '{url}' partition by (k)")
    written = folder.keys()
    assert {(folder.path / file).parent.parent for file in written} == {Path(url)}
    con.sql(f"msck repair table {name}")
    assert_same(con.sql(f"select * from {name}").to_arrow(), data)
    assert_same(pyarrow.dataset.dataset(url, partitioning="hive").to_table(), data)


def test_a_column_name_and_an_extension_stay_inside_the_target(con, folder):
    unload(con, 'select 1 as id, 2 as "../up"', folder.url("deep/out/"), 'partition by ("../up")')
    with fails("EXTENSION"):
        unload(con, ONE_ROW, folder.url("deep/other/"), "extension '/../../up'")
    assert folder.keys() == folder.keys("deep/out/") != []


def test_existing_files_need_allowoverwrite_which_leaves_stale_ones(con, folder):
    write_all(folder, "out000", "out001")
    with fails("ALLOWOVERWRITE"):
        unload(con, ONE_ROW, folder.url("out"), "parallel off")
    assert (folder.path / "out000").read_bytes() == b"old\n"
    unload(con, ONE_ROW, folder.url("out"), "parallel off allowoverwrite")
    assert [file.read_bytes() for file in sorted(folder.path.iterdir())] == [b"1|a\n", b"old\n"]


@pytest.mark.parametrize(
    ("prefix", "doomed", "kept"),
    [
        ("out/", ["out/a", "out/sub/b", "out/_SUCCESS"], ["out2/a", "out.txt", "other/out/a"]),
        ("out/part_", ["out/part_007"], ["out/part", "out/other", "part_000"]),
        ("out", ["out001.gz", "out0003_part_00"], ["out2/000", "outline.txt"]),
        ("o*[t]/", ["o*[t]/a"], ["out/a"]),
    ],
)
def test_cleanpath_deletes_under_the_prefix_alone(con, folder, prefix, doomed, kept):
    write_all(folder, *doomed, *kept)
    unload(con, ONE_ROW, folder.url(prefix), "parallel off cleanpath")
    assert folder.keys() == sorted([*kept, f"{prefix}000"])


def test_cleanpath_deletes_only_the_partitions_that_it_writes(con, folder):
    kept = ["out/k=ab/old", "out/k=b/old", "out/readme"]
    write_all(folder, "out/k=a/old", *kept)
    unload(con, ONE_ROW, folder.url("out/"), "partition by (k) parallel off cleanpath")
    assert folder.keys() == ["out/k=a/000", *kept]


def test_cleanpath_does_not_follow_links(con, folder):
    write_all(folder, "outside/a", "outside/b", "out/old")
    (folder.path / "out/to_folder").symlink_to(folder.path / "outside")
    (folder.path / "out/000").symlink_to(folder.path / "outside/b")
    unload(con, ONE_ROW, folder.url("out/"), "parallel off cleanpath")
    assert [file.read_bytes() for file in (folder.path / "outside").iterdir()] == [b"old\n"] * 2
    assert (folder.path / "out/000").read_bytes() == b"1|a\n"


def test_cleanpath_does_not_follow_a_partition_that_is_a_link(con, folder):
    write_all(folder, "outside/a", "out/readme")
    (folder.path / "out/k=a").symlink_to(folder.path / "outside")
    unload(con, ONE_ROW, folder.url("out/"), "partition by (k) cleanpath")
    assert (folder.path / "outside/a").read_bytes() == b"old\n"


@pytest.mark.parametrize("query", ["select * from absent", "select 1 / (id - 1) from t"])
def test_a_query_that_fails_cleans_nothing(con, folder, query):
    con.sql(f"create table t as {ONE_ROW}")
    write_all(folder, "out/old")
    with fails():
        unload(con, query, folder.url("out/"), "cleanpath")
    assert folder.keys() == ["out/old"]


def test_cleanpath_over_the_files_being_read_loses_no_row(con, folder):
    url = folder.url("out/")
    unload(con, ONE_ROW, url, "parquet")
    unload(con, f"select id + 1 as id from '{url}'", url, "parquet cleanpath")
    assert scalar(con, f"select id from '{url}'") == 2


def test_a_mounted_url_cannot_climb_out_of_its_folder(folder):
    write_all(folder, "mounted/a", "outside/a")
    with slicehouse.connect(mounts={"s3://lake": folder.path / "mounted"}) as con, fails():
        unload(con, ONE_ROW, "s3://lake/../outside/", "cleanpath")
    assert folder.keys() == ["mounted/a", "outside/a"]
