"""`slicehouse.serve`, `slicehouse serve` and the pytest plugin."""

import inspect
import os
import re
import signal
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

import slicehouse
from slicehouse.cli import main
from support.clients import ENDLESS, connect, is_serving

ROOT = Path(__file__).parent.parent
PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]


def test_the_defaults_are_loopback_and_a_new_password():
    parameters = inspect.signature(slicehouse.serve).parameters
    assert (parameters["host"].default, parameters["port"].default) == ("127.0.0.1", 5439)
    with slicehouse.serve(port=0) as one, slicehouse.serve(port=0) as other:
        assert len(one.password) == 32 and one.password != other.password
        assert repr(one) == f"<slicehouse.Server of {one.path!r} on 127.0.0.1:{one.port}>"


def test_clients_and_python_share_a_stored_warehouse(tmp_path):
    with slicehouse.serve(tmp_path / "wh", port=0, nodes=3) as server, connect(server) as client:
        server.connection.register("frame", {"n": [1, 2]})
        server.connection.sql("create table t as select * from frame")
        client.execute("insert into t select count(*) from stv_slices")
    with slicehouse.connect(tmp_path / "wh") as con:
        assert con.sql("select n from t order by n").fetchall() == [(1,), (2,), (6,)]


def test_close_stops_clients_rolls_back_and_frees_the_port(tmp_path):
    server = slicehouse.serve(tmp_path, port=0)
    with connect(server) as idle, connect(server) as busy, ThreadPoolExecutor() as pool:
        idle.execute("begin; create table t (n int)")
        running = pool.submit(busy.execute, ENDLESS)
        server.close()
        assert isinstance(running.exception(), psycopg.OperationalError)
        with pytest.raises(psycopg.OperationalError):
            idle.execute("commit")
    server.close()
    assert server.closed and repr(server).endswith(", closed>")
    with slicehouse.serve(tmp_path, port=server.port) as again, connect(again) as client:
        assert client.execute("create table t (n int)").statusmessage == "CREATE TABLE"


def test_a_temporary_warehouse_goes_with_its_server():
    server = slicehouse.serve(port=0)
    path = server.path
    assert is_serving(server) and os.path.isdir(path)
    del server
    assert not os.path.exists(path)


def test_a_program_may_end_with_its_server_running():
    program = "import slicehouse; server = slicehouse.serve(port=0); print(server.path)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr, os.path.exists(done.stdout.strip())) == (0, "", False)


def test_a_port_in_use_is_an_error_that_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(slicehouse.OperationalError, match=str(port)):
            slicehouse.serve(port=port)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"host": ""}, "host"),
        ({"port": 65536}, "port"),
        ({"port": "0"}, "port"),
        ({"password": ""}, "password"),
        ({"password": "hunter2\n"}, "password"),
        ({"password": b"hunter2"}, "password"),
        ({"folders": "data"}, "list of folders"),
        ({"folders": Path("data")}, "list of folders"),
        ({"folders": ["s3://bucket"]}, "local folder"),
        ({"folders": ["nowhere"]}, "nowhere"),
        ({"max_connections": 0}, "max_connections"),
        ({"max_connections": None}, "max_connections"),
        ({"tls_key": "server.key"}, "tls_certificate"),
        ({"tls_certificate": b"hunter2"}, "PEM file"),
        ({"tls_certificate": "-----BEGIN PRIVATE KEY-----\nhunter2"}, "cannot read"),
        ({"mounts": {"s3": "."}}, "mounts"),
    ],
)
def test_bad_arguments_are_named_and_secrets_are_not(arguments, complaint):
    with pytest.raises(slicehouse.Error, match=complaint) as caught:
        slicehouse.serve(**{"port": 0, **arguments})
    assert "hunter2" not in str(caught.value)


@contextmanager
def command(*arguments, **variables):
    """Start `slicehouse serve`, and give the process, the start of its output and a way to connect."""
    environment = {name: value for name, value in os.environ.items() if name != "SLICEHOUSE_PASSWORD"}
    with subprocess.Popen(
        [sys.executable, "-m", "slicehouse", "serve", *map(str, arguments), "--port", "0"],
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            banner = ""
            while (line := process.stdout.readline()) and "Ctrl-C" not in line:
                banner += line
            [port] = re.findall(r"127\.0\.0\.1:(\d+)", banner)
            url = f"postgresql://me@127.0.0.1:{port}/dev"
            yield process, banner, lambda password: psycopg.connect(url, password=password, autocommit=True)
        finally:
            process.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_prints_its_password_and_stops_cleanly(tmp_path, stop):
    with command(tmp_path) as (process, banner, log_in):
        [password] = re.findall(r"Password: (\w+)", banner)
        client = log_in(password)
        client.execute("create table t (n int)")
        client.execute("begin; insert into t values (1)")
        process.send_signal(stop)
        assert (process.wait(60), process.stdout.read()) == (0, "")
        client.close()
    with slicehouse.connect(tmp_path) as con:
        assert con.sql("select * from t").fetchall() == []


@pytest.mark.parametrize("from_file", [False, True])
def test_the_command_takes_a_password_folders_and_mounts(tmp_path, from_file):
    (tmp_path / "password").write_bytes(b"from a file\r\n")
    (tmp_path / "files").mkdir()
    arguments = ["--folder", tmp_path / "files", "--mount", f"s3://={tmp_path / 's3'}"]
    arguments += ["--password-file", tmp_path / "password"] * from_file
    with (
        command(":memory:", *arguments, SLICEHOUSE_PASSWORD="from a variable") as (_, banner, log_in),
        log_in("from a file" if from_file else "from a variable") as client,
    ):
        for target in (tmp_path / "files", "s3://bucket"):
            client.execute(f"unload ('select 1') to '{target}/' parallel off")
    assert "from a" not in banner
    assert [(tmp_path / name / "000").read_text() for name in ("files", "s3/bucket")] == ["1\n", "1\n"]


def test_the_command_takes_no_password_as_an_argument(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["serve", str(tmp_path), "--port", "0", "--password", "secret"])
    assert "unrecognized arguments: --password" in capsys.readouterr().err


@pytest.mark.parametrize("content", [None, b"", b"\xff"])
def test_the_command_refuses_a_password_file_without_a_password(tmp_path, content):
    if content is not None:
        (tmp_path / "password").write_bytes(content)
    arguments = ["serve", ":memory:", "--port", "0", "--password-file", tmp_path / "password"]
    done = subprocess.run([sys.executable, "-m", "slicehouse", *arguments], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)


def run_pytest(folder, source):
    (folder / "test_theirs.py").write_text(source)
    arguments = [sys.executable, "-m", "pytest", "-q", "-p", PLUGIN["slicehouse"], "--basetemp", "temporary"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout
    return done.stdout


USERS_TESTS = """
import sys
import pytest

def test_nothing_heavy_is_imported():
    assert not {"pyarrow", "botocore", "pandas", "polars", "numpy"} & sys.modules.keys()

@pytest.mark.parametrize("again", range(2))
def test_each_warehouse_is_new(slicehouse_server, slicehouse_s3, tmp_path, again):
    import psycopg

    with psycopg.connect(slicehouse_server.url, autocommit=True) as client:
        client.execute("create table t as select 1 as n")
        client.execute("unload ('select * from t') to 's3://any/key_' parallel off")
        client.execute(f"copy t from '{slicehouse_s3}/any/key_000'")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            client.execute(f"unload ('select 1') to '{tmp_path.parent}/'")

class TestOptions:
    @pytest.fixture
    def slicehouse_options(self, tmp_path):
        return {"password": "mine", "mounts": {"s3://own": tmp_path / "own"}}

    def test_mounts_add_to_the_default(self, slicehouse_server, slicehouse_s3, tmp_path):
        for bucket in ("own", "other"):
            slicehouse_server.connection.sql(f"unload ('select 1') to 's3://{bucket}/'")
        assert (tmp_path / "own").is_dir() and [path.name for path in slicehouse_s3.iterdir()] == ["other"]
        assert slicehouse_server.password == "mine"
"""


def test_the_plugin_gives_each_test_its_own_server(tmp_path):
    assert "4 passed" in run_pytest(tmp_path, USERS_TESTS)


def test_the_documented_tests_pass(tmp_path):
    page = (ROOT / "docs" / "server.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page.partition("## Testing")[2], re.DOTALL)
    assert "1 passed" in run_pytest(tmp_path, "\n".join(blocks))
