"""Who signs the requests to S3: profiles, SSO, processes, roles, or nobody."""

import hashlib
import json
import logging
import os
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pyarrow as pa
import pytest
from botocore.awsrequest import AWSResponse
from botocore.httpsession import URLLib3Session

import slicehouse
from slicehouse.aws import AwsAccess
from slicehouse.storage_options import parse
from support.checks import fails, scalar
from support.loopback import Loopback, Response, s3_error
from support.tables import parquet_bytes

ROLE = "arn:aws:iam::123456789012:role/reader"
SECOND_ROLE = "arn:aws:iam::123456789012:role/auditor"
OWN = ("testing", "testing-secret", None)


def access(**options):
    return AwsAccess(parse(options))


def one_file(bucket):
    return bucket.write("t/a.parquet", parquet_bytes(pa.table({"id": [1, 2, 3]})))


def total(url, **options):
    with slicehouse.connect(storage_options=options) as con:
        return scalar(con, f"select sum(id) from '{url}'")


def signers(proxy):
    """The keys that signed for S3 since the last look."""
    return {request.signer for request in proxy.take_requests() if request.path.startswith("/slicehouse-")}


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def profile(name, key, secret="profile-secret"):
    return f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n"


@pytest.fixture
def aws_files(tmp_path, monkeypatch):
    """Return a function that writes the two files of ~/.aws, and takes the keys out of the variables."""

    def write(config="", credentials=""):
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name, raising=False)
        for name, text in (("AWS_CONFIG_FILE", config), ("AWS_SHARED_CREDENTIALS_FILE", credentials)):
            (tmp_path / name).write_text(text)
            monkeypatch.setenv(name, str(tmp_path / name))

    return write


@pytest.fixture
def credential_process(tmp_path, aws_files):
    def install(source):
        script = tmp_path / "vend.py"
        script.write_text(source)
        aws_files(config=f'[default]\ncredential_process = "{sys.executable}" "{script}"\n')

    return install


class Sts:
    """Grants KEY1, KEY2 and so on, or gives its `refusal`."""

    def __init__(self):
        self.lifetime = 3600
        self.refusal = None
        self.asked = []

    def __call__(self, request):
        self.asked.append((request.signer, dict(parse_qsl(request.body.decode())).get("RoleArn")))
        if self.refusal:
            return self.refusal
        keys = (
            f"<AccessKeyId>KEY{len(self.asked)}</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>"
            f"<SessionToken>token</SessionToken><Expiration>{in_seconds(self.lifetime)}</Expiration>"
        )
        result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
        return Response(200, f"<AssumeRoleResponse>{result}</AssumeRoleResponse>".encode())


def sts_error(status, code, message=""):
    return Response(status, b"<ErrorResponse>" + s3_error(status, code, message).body + b"</ErrorResponse>")


@pytest.fixture
def sts(monkeypatch):
    with Loopback(Sts()) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", server.endpoint)
        yield server.answer


@pytest.fixture
def unplugged(monkeypatch):
    """No endpoint is set, and botocore has no transport: requests are noted and refused in the process."""
    aws = SimpleNamespace(urls=[], regions={})

    def send(_, request):
        aws.urls.append(request.url)
        region = next((region for bucket, region in aws.regions.items() if bucket in request.url), None)
        headers = {"x-amz-bucket-region": region} if region else {}
        body = b"" if request.method == "HEAD" else sts_error(403, "AccessDenied").body
        return AWSResponse(request.url, 403, headers, SimpleNamespace(stream=lambda: [body]))

    monkeypatch.setattr(URLLib3Session, "send", send)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    return aws


def test_a_profile_gives_the_keys_and_the_endpoint(s3, aws_files, monkeypatch):
    server = s3.server
    monkeypatch.setenv("AWS_PROFILE", "lake")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    config = f"[profile lake]\nendpoint_url = {server.endpoint}\n"
    aws_files(config, profile("default", "OTHER") + profile("lake", server.access_key, server.secret_key))
    # Checked first, so that a failure cannot send the query elsewhere.
    assert access().location(s3.name)[0] == server.endpoint
    assert total(one_file(s3)) == 6


def test_a_profile_option_comes_before_the_variables(moto, proxy, aws_files, monkeypatch):
    aws_files(credentials=profile("lake", "FROM_PROFILE"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "FROM_VARIABLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    assert total(one_file(moto), profile="lake") == 6
    assert signers(proxy) == {"FROM_PROFILE"}


def test_an_unknown_profile_is_named(moto):
    with fails("nobody", kind=slicehouse.OperationalError):
        total(one_file(moto), profile="nobody")


def test_a_profile_may_assume_a_role(moto, proxy, sts, aws_files):
    aws_files(f"[profile lake]\nrole_arn = {ROLE}\nsource_profile = base\n", profile("base", "BASE"))
    assert total(one_file(moto), profile="lake") == 6
    assert sts.asked == [("BASE", ROLE)]
    assert signers(proxy) == {"KEY1"}


def test_an_sso_profile(moto, proxy, aws_files, tmp_path):
    aws_files(
        "[default]\nsso_session = work\nsso_account_id = 123456789012\nsso_role_name = Reader\n"
        f"[sso-session work]\nsso_region = us-east-1\nsso_start_url = {proxy.endpoint}/start\n"
    )
    token = tmp_path / ".aws/sso/cache" / f"{hashlib.sha1(b'work').hexdigest()}.json"
    token.parent.mkdir(parents=True)
    token.write_text(json.dumps({"accessToken": "signed-in", "expiresAt": in_seconds(7200)}))
    granted = {"accessKeyId": "SSO", "secretAccessKey": "s", "sessionToken": "t"}
    reply = json.dumps({"roleCredentials": granted | {"expiration": int(time.time() + 3600) * 1000}})
    program = (
        f"import slicehouse; print(slicehouse.sql(\"select sum(id) from '{one_file(moto)}'\").fetchone())"
    )
    with Loopback(lambda request: Response(200, reply.encode())) as portal:
        # botocore fixes the place of the token cache when it is imported.
        variables = os.environ | {"HOME": str(tmp_path), "AWS_ENDPOINT_URL_SSO": portal.endpoint}
        printed = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert printed == "(6,)\n"
    assert [request.headers["x-amz-sso_bearer_token"] for request in portal.requests] == ["signed-in"]
    assert signers(proxy) == {"SSO"}


def test_a_credential_process_runs_again_as_its_keys_expire(moto, proxy, credential_process):
    keys = {"Version": 1, "SecretAccessKey": "s", "SessionToken": "t", "Expiration": in_seconds(120)}
    credential_process(f"import json, os; print(json.dumps({keys} | {{'AccessKeyId': f'P{{os.getpid()}}'}}))")
    aws = access()
    assert aws.credentials(None)[0] != aws.credentials(None)[0]
    assert total(one_file(moto)) == 6
    assert {key[0] for key in signers(proxy)} == {"P"}


@pytest.mark.parametrize("source", ["raise SystemExit('hunter2')", "print('hunter2')"])
def test_a_failing_credential_process_is_not_quoted(moto, credential_process, source):
    credential_process(source)
    with fails("credentials", kind=slicehouse.OperationalError) as caught:
        total(one_file(moto))
    assert "hunter2" not in str(caught.value)


def test_a_rewritten_credentials_file_is_read_again(aws_files):
    aws_files(credentials=profile("default", "MORNING"))
    aws = access()
    assert aws.credentials(None)[0] == "MORNING"
    aws_files(credentials=profile("default", "EVENING"))
    assert aws.credentials(None)[0] == "EVENING"


def test_a_newline_in_a_variable_is_reported_without_the_value(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2\n")
    with fails("control character") as caught:
        access().credentials(None)
    assert "hunter2" not in str(caught.value)


def test_a_wrong_secret_is_not_shown(s3):
    if s3.server.access_key == "testing":
        pytest.skip("moto checks no signature")
    with fails("denied", kind=slicehouse.OperationalError) as caught:
        total(one_file(s3), **s3.server.storage_options() | {"secret": "hunter2"})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("asked", [True, False], ids=["anonymous", "no credentials"])
def test_a_public_bucket_is_read_unsigned(s3, proxy, aws_files, asked):
    arn = f"arn:aws:s3:::{s3.name}"
    grants = [
        {"Effect": "Allow", "Principal": "*", "Action": action, "Resource": resource}
        for action, resource in (("s3:GetObject", f"{arn}/*"), ("s3:ListBucket", arn))
    ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": grants})
    s3.server.client.put_bucket_policy(Bucket=s3.name, Policy=policy)
    one_file(s3)
    if not asked:
        aws_files()
    assert total(s3.url("t/"), anonymous=asked) == 6
    assert signers(proxy) == {None}


def test_a_private_bucket_refuses_unsigned_reads(s3):
    with fails("denied", s3.name, kind=slicehouse.OperationalError):
        total(one_file(s3), anonymous=True)


@pytest.mark.parametrize("options", [{}, {"region": "us-west-2"}])
def test_each_bucket_is_asked_once_for_its_region(unplugged, options):
    unplugged.regions = {"in-paris": "eu-west-3", "in-tokyo": "ap-northeast-1"}
    aws = access(**options)
    for _ in range(2):
        assert aws.location("in-paris") == (None, "eu-west-3")
        assert aws.location("in-tokyo") == (None, "ap-northeast-1")
    assert len(unplugged.urls) == 2


def test_china_has_its_own_domain(unplugged):
    place = access(region="cn-north-1").location("lake")
    assert place == ("https://s3.cn-north-1.amazonaws.com.cn", "cn-north-1")


def test_a_custom_endpoint_is_not_asked_for_a_region(unplugged):
    aws = access(endpoint_url="http://127.0.0.1:9/", region="eu-west-3")
    assert aws.location("lake") == ("http://127.0.0.1:9", "eu-west-3")
    assert unplugged.urls == []


STATEMENTS = {
    "copy": "create table t (id bigint); copy t from '{url}t/' iam_role '{role}' parquet",
    "unload": "unload ('select 1') to '{url}out/' iam_role '{role}'",
    "external schema": (
        "create external schema s from data catalog database 'd' iam_role '{role}' "
        "create external database if not exists;"
        "create external table s.t (id bigint) stored as parquet location '{url}t/'; select * from s.t"
    ),
}


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_role_signs_for_its_statement_only(con, moto, proxy, sts, statement):
    url = one_file(moto)
    con.sql(STATEMENTS[statement].format(url=moto.url(), role=ROLE))
    assert sts.asked == [("testing", ROLE)]
    assert signers(proxy) == {"KEY1"}
    assert scalar(con, f"select sum(id) from '{url}'") == 6
    assert signers(proxy) == {"testing"}


@pytest.mark.parametrize("role", [ROLE, f"{ROLE},{SECOND_ROLE}"], ids=["one", "chain"])
def test_roles_work_with_the_servers_own_sts(con, s3, role):
    one_file(s3)
    con.sql(STATEMENTS["copy"].format(url=s3.url(), role=role))
    assert scalar(con, "select sum(id) from t") == 6


def test_each_role_of_a_chain_assumes_the_next(sts):
    assert access().credentials(f"{ROLE}, {SECOND_ROLE}") == ("KEY2", "secret", "token")
    assert sts.asked == [("testing", ROLE), ("KEY1", SECOND_ROLE)]


@pytest.mark.parametrize("role", [None, "default", "SESSION"])
def test_the_default_role_is_the_user(sts, role):
    assert access().credentials(role) == OWN
    assert sts.asked == []


def test_nobody_assumes_no_role(sts):
    assert access(anonymous=True).credentials(ROLE) is None
    assert sts.asked == []


@pytest.mark.parametrize(("lifetime", "second"), [(3600, "KEY1"), (300, "KEY2")])
def test_a_role_is_renewed_only_near_its_end(sts, lifetime, second):
    sts.lifetime = lifetime
    aws = access()
    assert [aws.credentials(ROLE)[0] for _ in range(2)] == ["KEY1", second]


def test_a_failed_renewal_keeps_the_keys_while_they_last(sts):
    sts.lifetime = 300
    aws = access()
    first = aws.credentials(ROLE)
    sts.refusal = sts_error(403, "AccessDenied")
    assert aws.credentials(ROLE) == first


def test_an_expired_role_does_not_turn_into_the_user(sts):
    sts.lifetime = 30
    aws = access()
    aws.credentials(ROLE)
    sts.refusal = sts_error(403, "SignatureDoesNotMatch", "x-amz-security-token:hunter2")
    with fails(ROLE, "SignatureDoesNotMatch", kind=slicehouse.OperationalError) as caught:
        aws.credentials(ROLE)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "refusal",
    [
        sts_error(403, "AccessDenied"),
        s3_error(405, "MethodNotAllowed"),
        Response(404, b"no such page"),
        Response(200, b"<html>Welcome</html>"),
        Response(200),
    ],
    ids=["trusts only Redshift", "S3 only", "not XML", "a web page", "nothing"],
)
def test_a_role_that_cannot_be_assumed_leaves_the_user_to_sign(sts, refusal, caplog):
    sts.refusal = refusal
    aws = access()
    with caplog.at_level(logging.INFO, "slicehouse"):
        assert [aws.credentials(ROLE) for _ in range(2)] == [OWN, OWN]
    assert len(sts.asked) == 1
    assert ROLE in caplog.text


def test_an_sts_out_of_reach_leaves_the_user_to_sign():
    assert access().credentials(ROLE) == OWN


def test_a_throttled_sts_is_an_error(sts):
    sts.refusal = sts_error(400, "Throttling")
    with fails(ROLE, "Throttling", kind=slicehouse.OperationalError):
        access().credentials(ROLE)


@pytest.mark.parametrize("source", ["storage option", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])
@pytest.mark.parametrize("named_by", ["IAM_ROLE", "profile"])
def test_sts_follows_a_custom_s3_endpoint(unplugged, aws_files, monkeypatch, source, named_by):
    endpoint = "http://127.0.0.1:9"
    options = {"endpoint_url": endpoint} if source == "storage option" else {}
    if not options:
        monkeypatch.setenv(source, endpoint)
    if named_by == "IAM_ROLE":
        assert access(**options).credentials(ROLE) == OWN
    else:
        aws_files(f"[default]\nrole_arn = {ROLE}\nsource_profile = base\n", profile("base", "BASE"))
        with fails("AccessDenied"):
            access(**options).credentials(None)
    assert unplugged.urls == [f"{endpoint}/"]


def test_a_web_identity_token_is_not_sent_to_the_s3_server(unplugged, aws_files, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("a-token-for-aws")
    aws_files(f"[default]\nrole_arn = {ROLE}\nweb_identity_token_file = {tmp_path / 'token'}\n")
    with fails("AWS_ENDPOINT_URL_STS"):
        access(endpoint_url="http://127.0.0.1:9").credentials(None)
    assert unplugged.urls == []
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", "http://127.0.0.1:7")
    with fails("AccessDenied"):
        access(endpoint_url="http://127.0.0.1:9").credentials(None)
    assert unplugged.urls == ["http://127.0.0.1:7/"]


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"secret_acess_key": "hunter2"}, "did you mean 'secret_access_key'"),
        ({"password": "hunter2"}, "unknown storage option"),
        ({"bearer_token": "hunter2"}, "google_ or azure_"),
        ({"secret": "hunter2"}, "aws_access_key_id"),
        ({"key": "a", "secret": "hunter2\n"}, "control character"),
        ({"key": "a", "aws_access_key_id": "hunter2", "secret": "b"}, "contradicts"),
        ({"anonymous": True, "skip_signature": False}, "contradicts"),
        ({"anonymous": "hunter2"}, "true or false"),
        ({"endpoint_url": "http://user:hunter2@127.0.0.1:9"}, "password"),
        ({"azure_endpoint": "http://127.0.0.1:9/?sig=hunter2"}, "query"),
        ({"google_endpoint": "http://127.0.0.1:9", "allow_http": False}, "allow_http"),
    ],
)
def test_a_bad_storage_option_is_refused_without_its_value(options, word):
    with fails(word, kind=slicehouse.ProgrammingError) as caught:
        slicehouse.connect(storage_options=options)
    assert "hunter2" not in str(caught.value)
