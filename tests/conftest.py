"""Fixtures for every test: a warehouse, DuckDB as the oracle, and places to keep files."""

import logging
import os
import shutil
import socket
from urllib.parse import urlsplit

import pytest

import slicehouse

pytest.register_assert_rewrite("support")

from support import fleet as fleets  # noqa: E402
from support.loopback import Loopback, forward_to  # noqa: E402
from support.oracle import open_duckdb  # noqa: E402
from support.processes import Reused  # noqa: E402
from support.stores import Bucket, Folder, S3Server  # noqa: E402

S3_SERVERS = ["moto", "real"]


def pytest_configure(config):
    """Keep every cloud client on this machine and away from the developer's own credentials."""
    # Bound but never listening: a test that forgot its S3 fixture is refused at once.
    dead_end = socket.socket()
    dead_end.bind(("127.0.0.1", 0))
    config.add_cleanup(dead_end.close)
    nowhere = f"http://127.0.0.1:{dead_end.getsockname()[1]}"
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        del os.environ[name]
    os.environ.update(
        S3Server(nowhere).environment(),
        STORAGE_EMULATOR_HOST=nowhere,
        CLOUDSDK_CONFIG=os.devnull,
        AZURE_CONFIG_DIR=os.devnull,
        BOTO_CONFIG=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_PROXY="127.0.0.1,localhost,::1",
        no_proxy="127.0.0.1,localhost,::1",
    )


@pytest.fixture(scope="session")
def moto_server():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield S3Server(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    server.stop()


@pytest.fixture(scope="session")
def real_server():
    """A server that checks signatures, which moto does not."""
    names = [f"SLICEHOUSE_TEST_S3_{name}" for name in ("ENDPOINT", "ACCESS_KEY", "SECRET_KEY")]
    if not all(os.environ.get(name) for name in names):
        pytest.skip(f"needs an S3 server on loopback: set {', '.join(names)}")
    server = S3Server(*(os.environ[name] for name in names))
    if urlsplit(server.endpoint).hostname not in ("127.0.0.1", "localhost", "::1"):
        pytest.fail(f"{names[0]} must be a loopback URL, such as http://127.0.0.1:9000")
    return server


def new_bucket(request, kind):
    server = request.getfixturevalue(f"{kind}_server")
    monkeypatch = request.getfixturevalue("monkeypatch")
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    bucket = Bucket(server)
    request.addfinalizer(bucket.destroy)
    return bucket


@pytest.fixture(params=S3_SERVERS)
def s3(request):
    """An empty bucket on each S3 server, with the AWS variables pointing at it."""
    return new_bucket(request, request.param)


@pytest.fixture
def moto(request):
    """An empty bucket on moto, which also has STS and Glue."""
    return new_bucket(request, "moto")


@pytest.fixture
def proxy(request, monkeypatch):
    """Stands between the product and the test's `s3` or `moto` bucket. The bucket's own methods bypass it."""
    bucket = request.getfixturevalue("s3" if "s3" in request.fixturenames else "moto")
    with Loopback(forward_to(bucket.server.endpoint)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        yield server


@pytest.fixture
def folder(tmp_path):
    files = Folder(tmp_path / "files")
    yield files
    # pytest would keep them, and a long random run writes gigabytes.
    shutil.rmtree(files.path)


@pytest.fixture(params=["local", *S3_SERVERS])
def store(request, folder):
    """An empty local folder, then an empty bucket on each S3 server."""
    return folder if request.param == "local" else new_bucket(request, request.param)


@pytest.fixture
def con(request):
    # A connection may read the AWS variables as it opens, so the bucket has to come first.
    for name in ("s3", "store", "moto", "proxy"):
        if name in request.fixturenames:
            request.getfixturevalue(name)
    with slicehouse.connect() as connection:
        yield connection


@pytest.fixture(scope="module")
def cluster(moto_server):
    """The client of a Dask cluster. It ends with the module, so that it slows no other tests."""
    with fleets.local_cluster(moto_server) as client:
        yield client


@pytest.fixture
def fleet(request, cluster):
    """As `con`, but every scan goes to the cluster, with the keys of the test's bucket."""
    stores = [request.getfixturevalue(name) for name in ("store", "moto") if name in request.fixturenames]
    options = next((store.server.storage_options() for store in stores if isinstance(store, Bucket)), {})
    if "proxy" in request.fixturenames:
        options["endpoint_url"] = request.getfixturevalue("proxy").endpoint
    with fleets.connect(cluster, storage_options=options) as connection:
        yield connection


@pytest.fixture
def duck():
    with open_duckdb() as connection:
        yield connection


@pytest.fixture(scope="module")
def reused():
    with Reused() as processes:
        yield processes
