"""gs:// and az://: the settings that reach object_store, and reads and writes on a stand-in server."""

import base64
import json
import os

import pyarrow as pa
import pytest

import slicehouse
from slicehouse.aws import AwsAccess
from slicehouse.storage_options import parse
from support.checks import fails, rows, scalar
from support.folder_cloud import FolderCloud
from support.loopback import Loopback, cut_body, s3_error, slow_down
from support.tables import declare_parquet, parquet_bytes

AZURE_KEY = base64.b64encode(b"hunter2-hunter2").decode()
SERVICE_ACCOUNT = {
    "type": "service_account",
    "private_key": "hunter2",
    "private_key_id": "1",
    "client_email": "a",
}
GCLOUD_USER = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "hunter2"}
UNSIGNED_GOOGLE = {"google_skip_signature": "true", "google_bearer_token": ""}

both_clouds = pytest.mark.parametrize("scheme", ["gs", "az"])


@pytest.fixture
def settings(monkeypatch):
    """Return a function from storage options and variables to object_store's settings. Nothing is opened."""
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")

    def resolve(scheme, options=None, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return AwsAccess(parse(options)).store_options(scheme)

    return resolve


@pytest.fixture
def cloud(folder):
    """Serves the bucket `lake`, whose folder t/ takes three pages to list."""
    for number in range(5):
        folder.write(f"lake/t/day={number}/a b.parquet", parquet_bytes(pa.table({"id": [number]})))
    with Loopback(FolderCloud(folder.path, page_size=2)) as server:
        yield server


def connect(cloud, **options):
    places = {"google_endpoint": cloud.endpoint, "azure_endpoint": cloud.endpoint, "account_name": "company"}
    return slicehouse.connect(storage_options=places | options)


def json_file(path, document):
    path.write_text(json.dumps(document))
    return path


@both_clouds
def test_a_mount_needs_no_account(folder, scheme):
    folder.write("t/a.parquet", parquet_bytes(pa.table({"id": [1, 2]})))
    with slicehouse.connect(mounts={f"{scheme}://lake": folder.path}) as con:
        con.sql(
            f"unload ('select id * 10 as id from ''{scheme}://lake/t/''') to '{scheme}://lake/out/' parquet"
        )
        assert scalar(con, f"select sum(id) from '{scheme}://lake/out/'") == 30
    assert folder.keys("out/")


@both_clouds
def test_paths_tables_and_copy_read_unsigned(cloud, scheme):
    with connect(cloud) as con:
        assert rows(con, f"select id from '{scheme}://lake/t/' where day = 3") == [(3,)]
        table = declare_parquet(con, "t", "id bigint", f"{scheme}://lake/t/")
        assert (
            scalar(con, f'select "$path" from {table} where id = 1') == f"{scheme}://lake/t/day=1/a b.parquet"
        )
        con.sql(f"create table hot (id bigint); copy hot from '{scheme}://lake/t/' parquet")
        assert scalar(con, "select sum(id) from hot") == 10
    assert not any(request.headers.get("authorization") for request in cloud.requests)


@both_clouds
def test_unload_then_copy(cloud, folder, scheme):
    with connect(cloud) as con:
        con.sql(f"unload ('select 7, ''seven''') to '{scheme}://lake/out/' csv parallel off")
        assert [folder.read(key) for key in folder.keys("lake/out/")] == [b"7,seven\n"]
        con.sql(f"create table t (n int, word varchar(9)); copy t from '{scheme}://lake/out/' csv")
        assert rows(con, "select * from t") == [(7, "seven")]


def test_cleanpath_on_google(cloud, folder):
    with connect(cloud) as con:
        con.sql("unload ('select 7') to 'gs://lake/t/' parallel off cleanpath")
    assert folder.keys() == ["lake/t/000"]


@both_clouds
@pytest.mark.parametrize("fault", [slow_down, cut_body])
def test_faults_are_retried_and_counted(cloud, scheme, fault):
    with connect(cloud) as con:
        table = declare_parquet(con, "t", "id bigint", f"{scheme}://lake/t/")
        cloud.take_requests()
        cloud.spoil_first_tries(fault, lambda request: request.method == "GET")
        result = con.sql(f"select sum(id) from {table}")
    assert result.fetchall() == [(10,)]
    assert result.stats.requests == len(cloud.requests)
    assert result.stats.retries == sum(request.spoiled for request in cloud.requests) > 0


@pytest.mark.parametrize(
    ("scheme", "options", "proof"),
    [
        ("gs", {"google_bearer_token": "hunter2"}, "Bearer hunter2"),
        ("az", {"azure_bearer_token": "hunter2"}, "Bearer hunter2"),
        ("az", {"account_key": AZURE_KEY}, "SharedKey company:"),
        ("az", {"sas_token": "?sv=2024&sig=hunter2"}, "sig=hunter2"),
    ],
)
def test_a_credential_is_sent_and_never_shown(cloud, scheme, options, proof):
    def proofs(request):
        return f"{request.target} {request.headers.get('authorization')}"

    with connect(cloud, **options) as con:
        assert scalar(con, f"select sum(id) from '{scheme}://lake/t/'") == 10
        assert all(proof in proofs(request) for request in cloud.requests)
        cloud.answer = lambda request: s3_error(403, "AuthenticationFailed", proofs(request))
        with fails("denied", f"{scheme}://lake", kind=slicehouse.OperationalError) as caught:
            con.sql(f"select sum(id) from '{scheme}://lake/t/'")
    assert "hunter2" not in str(caught.value)


def test_the_emulator_variable_keeps_the_users_login_back(cloud, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", cloud.endpoint.removeprefix("http://"))
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "hunter2")
    with slicehouse.connect() as con:
        assert scalar(con, "select sum(id) from 'gs://lake/t/'") == 10
    assert not any(request.headers.get("authorization") for request in cloud.requests)


def test_a_connection_string_with_the_account_in_its_path(folder, monkeypatch):
    folder.write("company/lake/a.parquet", parquet_bytes(pa.table({"id": [4]})))
    account = FolderCloud(folder.path / "company")

    def answer(request):
        request.target = request.target.removeprefix("/company")
        return account(request)

    with Loopback(answer) as server, slicehouse.connect() as con:
        text = f"AccountName=company;AccountKey={AZURE_KEY};BlobEndpoint={server.endpoint}/company;"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
        assert scalar(con, "select id from 'az://lake/*.parquet'") == 4


def test_google_is_unsigned_unless_the_instances_identity_is_asked_for(settings):
    assert settings("gs") == UNSIGNED_GOOGLE
    assert settings("gs", {"google_use_instance_identity": True}) == {}


def test_google_credentials_in_their_order(settings, tmp_path):
    login = json_file(tmp_path / "application_default_credentials.json", GCLOUD_USER)
    account = json_file(tmp_path / "account.json", SERVICE_ACCOUNT)
    key = json.dumps(SERVICE_ACCOUNT, indent=2)
    assert settings("gs", CLOUDSDK_CONFIG=tmp_path) == {"google_application_credentials": str(login)}
    assert settings("gs", GOOGLE_APPLICATION_CREDENTIALS=account) == {"google_service_account": str(account)}
    assert settings("gs", {"service_account_key": key}) == {"google_service_account_key": key}
    assert settings("gs", {"google_application_credentials": login}) == {
        "google_application_credentials": str(login)
    }
    assert (
        settings("gs", {"anonymous": True}) == settings("gs", {"google_anonymous": True}) == UNSIGNED_GOOGLE
    )
    both = {"anonymous": True, "google_bearer_token": "t"}
    assert settings("gs", both) == {"google_bearer_token": "t"}


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (None, "cannot read"),
        ("hunter2", "not a JSON object"),
        (json.dumps(SERVICE_ACCOUNT | {"client_email": ["hunter2"]}), "client_email"),
        (json.dumps({"type": "external_account", "client_secret": "hunter2"}), "external_account"),
    ],
)
def test_a_bad_google_file_is_named_but_not_quoted(settings, tmp_path, content, word):
    file = tmp_path / "account.json"
    if content:
        file.write_text(content)
    with pytest.raises(slicehouse.Error, match=word) as caught:
        settings("gs", GOOGLE_APPLICATION_CREDENTIALS=file)
    assert "account.json" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_google_key_given_as_a_path_is_not_quoted(settings):
    with fails("cannot read") as caught:
        settings("gs", {"google_service_account": json.dumps(SERVICE_ACCOUNT)})
    assert "hunter2" not in str(caught.value)


APPLICATION = {"AZURE_CLIENT_ID": "c", "AZURE_TENANT_ID": "t"}


@pytest.mark.parametrize(
    ("options", "variables", "want"),
    [
        ({}, {}, None),
        ({}, APPLICATION, None),
        ({}, {"AZURE_STORAGE_KEY": AZURE_KEY}, "access_key"),
        ({}, {"AZURE_STORAGE_SAS_TOKEN": "sig=1"}, "sas_token"),
        ({}, APPLICATION | {"AZURE_CLIENT_SECRET": "s"}, "client_secret"),
        ({}, APPLICATION | {"AZURE_FEDERATED_TOKEN_FILE": "token"}, "workload_identity"),
        ({"client_secret": "s"}, APPLICATION, "client_secret"),
        ({"sas_token": "sig=1"}, {"AZURE_STORAGE_KEY": AZURE_KEY}, "sas_token"),
        ({"use_azure_cli": True}, {}, "azure_cli"),
        ({"azure_use_instance_identity": True}, {}, "managed_identity"),
        ({"azure_use_instance_identity": False}, {}, None),
        ({"anonymous": True}, {"AZURE_STORAGE_KEY": AZURE_KEY}, None),
        ({"azure_anonymous": True}, {"AZURE_STORAGE_KEY": AZURE_KEY}, None),
        ({"account_name": "another"}, {"AZURE_STORAGE_KEY": AZURE_KEY}, None),
    ],
)
def test_azure_names_one_way_to_sign_in_or_goes_unsigned(settings, options, variables, want):
    found = settings("az", options, AZURE_STORAGE_ACCOUNT="company", **variables)
    assert found.get("azure_credential_type") == want
    assert ("azure_skip_signature" in found) == (want is None)


def test_azure_uses_the_command_lines_login(settings, tmp_path):
    (tmp_path / "azureProfile.json").write_text('{"subscriptions": [{}]}', encoding="utf-8-sig")
    (tmp_path / "az").touch(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    found = settings("az", {"account_name": "company"}, AZURE_CONFIG_DIR=tmp_path, PATH=path)
    assert found["azure_credential_type"] == "azure_cli"
    assert "azure_skip_signature" in settings(
        "az", {"account_name": "a", "azure_endpoint": "http://127.0.0.1:9"}
    )


def test_an_azure_connection_string(settings):
    text = f"DefaultEndpointsProtocol=https;AccountName=company;AccountKey={AZURE_KEY};EndpointSuffix=example"
    assert settings("az", {"connection_string": text}) == {
        "azure_storage_account_name": "company",
        "azure_storage_endpoint": "https://company.blob.example",
        "allow_http": "false",
        "azure_credential_type": "access_key",
        "azure_storage_account_key": AZURE_KEY,
    }


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({}, "azure_account_name"),
        ({"account_name": "hunter2/x"}, "letters and digits"),
        ({"account_name": "a", "account_key": "hunter2!"}, "base64"),
        ({"account_name": "a", "client_secret": "hunter2"}, "client_id"),
        ({"connection_string": "hunter2"}, "AccountName"),
    ],
)
def test_bad_azure_settings_are_explained(settings, options, word):
    with fails(word, kind=slicehouse.ProgrammingError) as caught:
        settings("az", options)
    assert "hunter2" not in str(caught.value)
