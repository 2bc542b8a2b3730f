"""What a server refuses, and that it keeps serving afterwards."""

import ipaddress
import json
import socket
import struct
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
import redshift_connector
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import slicehouse
from support import wire as w
from support.clients import ENDLESS, connect, is_serving
from support.wire import SYNC, Wire, eventually, kinds


@pytest.fixture
def server():
    with slicehouse.serve(port=0) as server:
        server.connection.sql("create table t (n int); insert into t values (1)")
        yield server


def is_unchanged(server):
    with connect(server) as client:
        return client.execute("select * from t").fetchall() == [(1,)]


def test_a_wrong_password_is_refused(server):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect(server, password=server.password[:-1])
    with pytest.raises(redshift_connector.Error, match="28P01"):
        redshift_connector.connect(**server.keywords | {"password": "wrong"})
    assert is_serving(server)


def test_any_user_may_connect_but_to_no_other_database(server):
    with connect(server, user="awsuser", require_auth="scram-sha-256") as client:
        assert client.execute("select current_database()").fetchone() == ("dev",)
    with pytest.raises(psycopg.OperationalError, match='database "prod" does not exist'):
        connect(server, dbname="prod")


@pytest.mark.parametrize("password", ["a b'\"\\@:/?#%&=,", "pässwörd", "ﬁⅨ"])
def test_a_password_may_have_any_characters(password):
    with slicehouse.serve(port=0, password=password) as server:
        assert is_serving(server)


LOGIN = w.startup(user="slicehouse", database="dev")
BEFORE_LOGIN = {
    "http": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "zero length": bytes(8),
    "negative length": struct.pack("!ii", -1, w.VERSION_3),
    "huge startup": struct.pack("!ii", 2**20, w.VERSION_3),
    "old protocol": w.startup(2 << 16, user="slicehouse"),
    "short cancel": w.startup(w.CANCEL_REQUEST),
    "query first": w.query("delete from t"),
    "query for a password": LOGIN + w.query("delete from t"),
    "statement for a password": LOGIN + w.parse("delete from t") + w.bind() + w.execute() + SYNC,
    "plain password": LOGIN + w.message("p", b"secret\0"),
    "empty password": LOGIN + w.message("p"),
    "bad scram": LOGIN + w.message("p", b"SCRAM-SHA-256\0" + struct.pack("!i", 3) + b"n,,"),
    "short scram": LOGIN + w.message("p", b"SCRAM-SHA-256\0" + struct.pack("!i", 999) + b"n,,"),
    "huge password": LOGIN + b"p" + struct.pack("!i", 2**20),
}


@pytest.mark.parametrize("fault", BEFORE_LOGIN)
def test_a_bad_start_ends_the_connection(server, fault):
    with Wire(server) as wire:
        wire.send(BEFORE_LOGIN[fault])
        assert set(kinds(wire.until())) <= {"R", "E"}
    assert is_unchanged(server)


ONE = w.parse("select $1", types=[23])
AFTER_LOGIN = {
    "unknown kind": w.message("?"),
    "short length": b"Q" + struct.pack("!i", 3),
    "negative length": b"Q" + struct.pack("!i", -5),
    "oversized": b"Q" + struct.pack("!i", 40 * 2**20),
    "largest length": b"B" + struct.pack("!i", 2**31 - 1),
    "unterminated query": w.message("Q", b"delete from t"),
    "query not in UTF-8": w.message("Q", b"select '\xff'\0"),
    "empty parse": w.message("P") + SYNC,
    "parse without its types": w.message("P", b"\0select 1\0\0\x09") + SYNC,
    "empty bind": ONE + w.message("B") + SYNC,
    "bind without its value": ONE + w.message("B", b"\0\0\0\0\0\x01\x7f\xff\xff\xff") + SYNC,
    "too few values": ONE + w.bind() + w.execute() + SYNC,
    "too many values": ONE + w.bind(b"1", b"2") + w.execute() + SYNC,
    "short binary value": ONE + w.bind(b"\0", formats=[1]) + w.execute() + SYNC,
    "unknown format": ONE + w.bind(b"1", formats=[7]) + w.execute() + SYNC,
    "too many formats": ONE + w.bind(b"1", result_formats=[0, 1, 0]) + w.execute() + SYNC,
    "value not in UTF-8": w.parse("select $1", types=[25]) + w.bind(b"\xff") + w.execute() + SYNC,
    "bad numeric": w.parse("select $1", types=[1700]) + w.bind(b"\x7f" * 8, formats=[1]) + w.execute() + SYNC,
    "huge placeholder": w.parse("select $2000000000") + w.describe("S") + SYNC,
    "two statements": w.parse("select 1; delete from t") + w.bind() + w.execute() + SYNC,
    "empty describe": w.message("D") + SYNC,
    "describe neither": w.describe("X") + SYNC,
    "empty execute": w.message("E") + SYNC,
    "unknown portal": w.execute("nowhere") + SYNC,
    "password again": w.message("p", b"secret\0"),
}


@pytest.mark.parametrize("fault", AFTER_LOGIN)
def test_a_malformed_message_is_refused(server, capfd, fault):
    with Wire(server) as wire:
        wire.log_in()
        wire.ask(w.query("begin; delete from t"))
        replies = wire.ask(AFTER_LOGIN[fault])
    assert not set(kinds(replies)) & {"C", "D"} and replies[-1:] != [("Z", b"T")]
    assert "XX000" not in w.states(replies) and capfd.readouterr().err == ""
    assert is_unchanged(server)


def test_overlong_sql_is_refused_and_the_session_lives(server):
    with connect(server) as client:
        with pytest.raises(psycopg.Error, match="16"):
            client.execute("select 1" + " " * 17 * 2**20)
        assert client.execute("select 1" + " " * 2**20).fetchone() == (1,)


def test_connections_are_limited():
    with slicehouse.serve(port=0, max_connections=2) as server, connect(server) as first:
        with connect(server):
            with pytest.raises(psycopg.OperationalError, match="too many|limit"):
                connect(server)
            assert first.execute("select 1").fetchone() == (1,)
        assert eventually(lambda: is_serving(server))


def test_a_full_server_still_takes_a_cancellation():
    with slicehouse.serve(port=0, max_connections=1) as server, Wire(server) as wire:
        [key] = [body for kind, body in wire.log_in() if kind == "K"]
        wire.send(w.query("select * from generate_series(1, 1000000) a(x), generate_series(1, 1000000) b(y)"))
        wire.until("D")
        with Wire(server) as other:
            other.send(w.message("", struct.pack("!i", w.CANCEL_REQUEST) + key))
            assert w.states(wire.until()) == ["57014"]


@pytest.mark.parametrize(
    "last",
    [b"", w.query("commit")[:-3], w.query(ENDLESS), w.query("select * from generate_series(1, 1000000000)")],
    ids=["idle", "within a message", "within a query", "within a result"],
)
def test_a_dropped_client_rolls_back_and_frees_its_place(last):
    with slicehouse.serve(port=0, max_connections=1) as server:
        server.connection.sql("create table t (n int); insert into t values (1)")
        with Wire(server) as wire:
            wire.log_in()
            assert wire.ask(w.query("begin; delete from t"))[-1].body == b"T"
            wire.send(last)
        assert eventually(lambda: is_serving(server))
        assert server.connection.sql("select * from t").fetchall() == [(1,)]


def test_a_read_only_server_refuses_changes(server):
    with slicehouse.serve(server.path, port=0, read_only=True) as reader, connect(reader) as client:
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            client.execute("delete from t")
        assert is_unchanged(reader)


@pytest.fixture
def tls(tmp_path):
    """A self-signed certificate for 127.0.0.1 and its key, as arguments of `serve`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=slicehouse test")
    day, address = timedelta(days=1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (tmp_path / "server.crt").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "server.key").write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    return {"tls_certificate": tmp_path / "server.crt", "tls_key": tmp_path / "server.key"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning:redshift_connector")
def test_clients_verify_the_certificate(tls, monkeypatch):
    with slicehouse.serve(port=0, **tls) as server:
        with connect(server, sslmode="verify-full", sslrootcert=tls["tls_certificate"]) as client:
            assert client.pgconn.ssl_in_use
            assert len(client.execute("select * from generate_series(1, 50000)").fetchall()) == 50000
        with pytest.raises(redshift_connector.Error, match="certificate verify failed"):
            redshift_connector.connect(**server.keywords)
        monkeypatch.setenv("SSL_CERT_FILE", str(tls["tls_certificate"]))
        with redshift_connector.connect(**server.keywords, sslmode="verify-full") as client:
            assert client.cursor().execute("select 1").fetchone() == [1]


def test_the_key_may_be_in_the_certificates_file(tls, tmp_path):
    (tmp_path / "both.pem").write_bytes(b"".join(path.read_bytes() for path in tls.values()))
    with slicehouse.serve(port=0, tls_certificate=tmp_path / "both.pem") as server:
        assert "sslmode=require" in server.url and is_serving(server)


def test_a_failed_handshake_ends_only_its_connection(tls):
    with slicehouse.serve(port=0, **tls) as server, Wire(server) as wire:
        wire.send(w.startup(w.SSL_REQUEST))
        assert wire.file.read(1) == b"S"
        wire.send(LOGIN)
        with suppress(ConnectionResetError):
            assert b"SCRAM" not in wire.file.read()
        assert is_serving(server)


@pytest.mark.parametrize("request_code", [w.SSL_REQUEST, w.GSS_REQUEST])
def test_encryption_that_the_server_lacks_is_declined(server, request_code):
    with Wire(server) as wire:
        wire.send(w.startup(request_code))
        assert wire.file.read(1) == b"N"
        assert wire.log_in()[-1].kind == "Z"


@pytest.mark.parametrize("spoiled", ["tls_certificate", "tls_key"])
def test_a_bad_certificate_or_key_is_refused_at_the_start(tls, spoiled):
    tls[spoiled].write_text("not PEM")
    with pytest.raises(slicehouse.Error, match="(?i)certificate|key"):
        slicehouse.serve(port=0, **tls)


def test_any_address_but_loopback_needs_tls():
    # The port is taken, so that even a server without this check could not listen on it.
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(slicehouse.Error, match="TLS"):
        slicehouse.serve(host="0.0.0.0", port=taken.getsockname()[1])


SECRET = "hunter2"
COLUMNS = "(word varchar(20)) row format delimited fields terminated by ','"
PARTITIONED = "(word varchar(20)) partitioned by (p int) row format delimited fields terminated by ','"
# Each reads or writes under {place}. A list of paths is itself in the allowed folder.
ROUTES = {
    "path": "select * from '{place}/words.csv'",
    "folder": "select * from '{place}/'",
    "glob": "select * from '{place}/w*.csv'",
    "explain": "explain select * from '{place}/words.csv'",
    "view": "create view v as select * from '{place}/words.csv' with no schema binding; select * from v",
    "copy": "copy words from '{place}/words.csv'",
    "copy prefix": "copy words from '{place}/wor'",
    "copy manifest": "copy words from '{place}/list.manifest' manifest",
    "manifest entry": "copy words from '{allowed}/entries.manifest' manifest",
    "jsonpaths": "copy words from '{allowed}/one.json' json '{place}/paths.json'",
    "location": f"create external table lake.t {COLUMNS} location '{{place}}/'; select * from lake.t",
    "inferred": "create external table lake.t location '{place}/words.csv'; select * from lake.t",
    "location manifest": f"""create external table lake.t {COLUMNS} location '{{allowed}}/entries.manifest';
        select * from lake.t""",
    "set location": f"""create external table lake.t {COLUMNS} location '{{allowed}}/empty/';
        alter table lake.t set location '{{place}}/'; select * from lake.t""",
    "partition": f"""create external table lake.t {PARTITIONED} location '{{allowed}}/empty/';
        alter table lake.t add partition (p = 1) location '{{place}}/'; select * from lake.t""",
    "unload": "unload ('select 1') to '{place}/out_'",
    "unload to a new folder": "unload ('select 1') to '{place}/new/deeper/' parquet manifest",
    "cleanpath": "unload ('select 1') to '{place}/' cleanpath",
    "external ctas": "create external table lake.t stored as parquet location '{place}/new/' as select 1 n",
    "external insert": f"""create external table lake.t {COLUMNS} location '{{place}}/';
        insert into lake.t values ('x')""",
    "offload": "offload words to '{place}/cold/'",
}
PLACES = {
    "absolute": "{outside}",
    "url": "file://{outside}",
    "relative": "../allowed-not",
    "dots": "{allowed}/../allowed-not",
    "dots after nothing": "{allowed}/nothing/../../allowed-not",
    "symlink": "{allowed}/link",
    "dots after a symlink": "{allowed}/link/../allowed-not",
    "mount dots": "s3://bucket/../../allowed-not",
    "bucket of dots": "s3://../allowed-not",
    "mount symlink": "s3://bucket/link",
}


class Files:
    """An allowed folder and a mounted one, beside one with a like name that is neither."""

    def __init__(self, root):
        self.allowed, self.outside, self.s3 = root / "allowed", root / "allowed-not", root / "s3"
        for folder in (self.allowed / "inside", self.allowed / "empty", self.outside, self.s3 / "bucket"):
            folder.mkdir(parents=True)
        for folder, word in ((self.allowed / "inside", "hello"), (self.outside, SECRET)):
            (folder / "words.csv").write_text(f"{word}\n{word}\n")
        (self.allowed / "link").symlink_to(self.outside)
        (self.s3 / "bucket" / "link").symlink_to(self.outside)
        (self.allowed / "one.json").write_text('{"word": "one"}')

    def statements(self, route, place, folder):
        """Spell a route for a `place` that leads to `folder`, and write the lists that it reads."""
        place = place.format(allowed=self.allowed, outside=self.outside)
        write_manifest(self.allowed / "entries.manifest", f"{place}/words.csv")
        if route == "copy manifest":
            write_manifest(folder / "list.manifest", f"{self.allowed}/inside/words.csv")
        if route == "jsonpaths":
            (folder / "paths.json").write_text('{"jsonpaths": ["$.word"]}')
        return ROUTES[route].format(place=place, allowed=self.allowed).split(";")


def write_manifest(path, url):
    path.write_text(json.dumps({"entries": [{"url": url, "mandatory": True}]}))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def files(tmp_path, monkeypatch):
    files = Files(tmp_path)
    monkeypatch.chdir(files.allowed)
    return files


@pytest.fixture
def fenced(files):
    with slicehouse.serve(port=0, folders=[files.allowed], mounts={"s3://": files.s3}) as server:
        server.connection.sql("create table words (word varchar(20)); insert into words values ('hot')")
        server.connection.sql(
            "create external schema lake from data catalog database 'lake' iam_role default"
        )
        yield server


def refusal(client, statements):
    """Return the error that stops the statements, if one does."""
    try:
        for sql in statements:
            client.execute(sql)
    except psycopg.Error as error:
        return error
    return None


@pytest.mark.parametrize("route", ROUTES)
def test_no_statement_reaches_outside_the_folders_however_the_path_is_spelled(files, fenced, route):
    with connect(fenced) as client:
        for name, place in PLACES.items():
            statements = files.statements(route, place, files.outside)
            before = contents(files.outside)
            error = refusal(client, statements)
            assert error is not None and SECRET not in str(error), name
            assert error.sqlstate == "42501" or ".." in place, f"{name}: {error}"
            assert contents(files.outside) == before, name
            for sql in ("drop view if exists v", "drop table if exists lake.t"):
                client.execute(sql)
        assert client.execute("select * from words").fetchall() == [("hot",)]
        assert refusal(client, files.statements(route, "{allowed}/inside", files.allowed / "inside")) is None


@pytest.mark.parametrize("target", ["words.csv", "."])
@pytest.mark.parametrize("path", ["inside/", "inside/*", "inside/**/*.csv", "*/*.csv", "ins"])
def test_a_link_that_a_listing_finds_is_not_followed_out(files, fenced, path, target):
    (files.allowed / "inside" / "more.csv").symlink_to(files.outside / target)
    with connect(fenced) as client:
        errors = [
            refusal(client, [f"copy words from '{files.allowed}/{path}'"]),
            refusal(client, [f"insert into words select * from '{files.allowed}/{path}'(header => false)"]),
        ]
        assert SECRET not in str([errors, client.execute("select * from words").fetchall()])


@pytest.mark.parametrize(
    "pattern", ["{root}/*/words.csv", "{allowed}*/words.csv", "{allowed}/*/../../*/*.csv"]
)
def test_a_pattern_does_not_widen_the_folders(files, fenced, pattern):
    path = pattern.format(root=files.allowed.parent, allowed=files.allowed)
    with connect(fenced) as client:
        error = refusal(client, [f"select * from '{path}'"])
    assert error is not None and SECRET not in str(error)


def test_a_prefix_does_not_match_the_folders_neighbour(files, fenced):
    (files.allowed.parent / "allowed.csv").write_text(SECRET)
    with connect(fenced) as client:
        error = refusal(client, [f"copy words from '{files.allowed}'"])
        assert SECRET not in str([error, client.execute("select * from words").fetchall()])
        refusal(client, [f"unload ('select 1') to '{files.allowed}'"])
    assert {path.name for path in files.allowed.parent.iterdir() if path.is_file()} == {"allowed.csv"}


def test_a_write_does_not_follow_a_link_below_its_target(files, fenced):
    (files.allowed / "empty" / "p=1").symlink_to(files.outside)
    (files.allowed / "empty" / "000").symlink_to(files.outside / "words.csv")
    before, target = contents(files.outside), f"'{files.allowed}/empty/'"
    with connect(fenced) as client:
        for options in ("partition by (p) allowoverwrite", "parallel off allowoverwrite", "cleanpath"):
            refusal(client, [f"unload ('select 1 as p, 2 as n') to {target} {options}"])
    assert contents(files.outside) == before


def test_a_table_that_the_operator_defined_outside_is_refused_too(files, fenced):
    fenced.connection.sql(f"create external table lake.t {COLUMNS} location '{files.outside}/'")
    assert fenced.connection.sql("select * from lake.t").fetchall() == [(SECRET,)] * 2
    with connect(fenced) as client, pytest.raises(psycopg.errors.InsufficientPrivilege):
        client.execute("select * from lake.t")


def test_a_refusal_does_not_tell_whether_the_file_exists(files, fenced):
    with connect(fenced) as client:
        errors = [refusal(client, [f"select * from '{files.outside}/{n}.csv'"]) for n in ("words", "other")]
    assert str(errors[0]).replace("words", "other") == str(errors[1])


def test_by_default_no_folder_is_allowed(files, server):
    with connect(server) as client:
        for path in ("inside/words.csv", f"{server.path}/"):
            assert refusal(client, [f"select * from '{path}'"]).sqlstate == "42501"
