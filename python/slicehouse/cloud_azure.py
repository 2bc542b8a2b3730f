"""The object_store settings for `az://container/`, from storage options, variables and `az login`."""

import base64
import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from slicehouse.errors import ProgrammingError
from slicehouse.storage_options import StorageOptions, check_endpoint, from_variables

_ACCOUNT_VARIABLES = {
    "connection_string": ("AZURE_STORAGE_CONNECTION_STRING",),
    "account": ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"),
    "key": ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_KEY"),
    "sas": ("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY"),
    "endpoint": ("AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_SERVICE_ENDPOINT"),
}
_IDENTITY_VARIABLES = {
    "token": ("AZURE_STORAGE_TOKEN",),
    "client_id": ("AZURE_CLIENT_ID",),
    "client_secret": ("AZURE_CLIENT_SECRET",),
    "tenant_id": ("AZURE_TENANT_ID",),
    "token_file": ("AZURE_FEDERATED_TOKEN_FILE",),
    "authority": ("AZURE_AUTHORITY_HOST",),
    "identity_endpoint": ("IDENTITY_ENDPOINT",),
}
_CONFIG_KEYS = {
    "key": "azure_storage_account_key",
    "sas": "azure_storage_sas_key",
    "token": "azure_storage_token",
    "client_id": "azure_storage_client_id",
    "client_secret": "azure_storage_client_secret",
    "tenant_id": "azure_storage_tenant_id",
    "token_file": "azure_federated_token_file",
    "authority": "azure_storage_authority_host",
    "identity_endpoint": "azure_msi_endpoint",
}
# The setting that chooses a way to sign in: object_store's name for it, what it needs, and what it may use.
_SIGN_INS = {
    "key": ("access_key", ("key",), ()),
    "sas": ("sas_token", ("sas",), ()),
    "token": ("bearer_token", ("token",), ()),
    "client_secret": ("client_secret", ("client_secret", "client_id", "tenant_id"), ("authority",)),
    "token_file": ("workload_identity", ("token_file", "client_id", "tenant_id"), ("authority",)),
    "cli": ("azure_cli", (), ()),
    "instance": ("managed_identity", (), ("client_id", "identity_endpoint")),
}
_CONNECTION_FIELDS = {
    "accountname": "account",
    "accountkey": "key",
    "sharedaccesssignature": "sas",
    "blobendpoint": "endpoint",
}


def store_options(options: StorageOptions) -> dict[str, str]:
    given = _expand(options.azure)
    found = _expand(from_variables(_ACCOUNT_VARIABLES))
    # One account's key and endpoint are of no use to another.
    if "account" in given and found.get("account", given["account"]) != given["account"]:
        found = {}
    merged = found | from_variables(_IDENTITY_VARIABLES) | given
    settings = {"azure_storage_account_name": _account(merged)}
    if "endpoint" in merged:
        endpoint = check_endpoint("the az:// endpoint", merged["endpoint"], options.allow_http)
        settings |= {
            "azure_storage_endpoint": endpoint,
            "allow_http": str(endpoint.startswith("http:")).lower(),
        }
    way = None if "anonymous" in given else _first_sign_in(given)
    if way is None and "anonymous" not in given and not options.anonymous:
        way = _first_sign_in(merged) or ("cli" if "endpoint" not in merged and _is_logged_in() else None)
    return settings | (_sign_in(way, merged) if way else {"azure_skip_signature": "true"})


def _expand(settings: Mapping[str, str]) -> dict[str, str]:
    """Add what a connection string holds. Settings given on their own come first."""
    if "connection_string" not in settings:
        return dict(settings)
    parts = (part.partition("=") for part in settings["connection_string"].split(";"))
    fields = {name.strip().lower(): value.strip() for name, _, value in parts}
    held = {setting: fields[name] for name, setting in _CONNECTION_FIELDS.items() if fields.get(name)}
    if "account" not in held and "endpoint" not in held:
        raise ProgrammingError("the Azure connection string has no AccountName or BlobEndpoint")
    if "endpoint" not in held:
        protocol, suffix = fields.get("defaultendpointsprotocol"), fields.get("endpointsuffix")
        held["endpoint"] = f"{protocol or 'https'}://{held['account']}.blob.{suffix or 'core.windows.net'}"
    return held | dict(settings)


def _account(settings: Mapping[str, str]) -> str:
    in_endpoint = re.match(r"\w+://(\w+)\.blob\.", settings.get("endpoint", ""))
    account = settings.get("account") or (in_endpoint and in_endpoint[1])
    if not account:
        raise ProgrammingError(
            "an az:// location needs a storage account: "
            "set the storage option azure_account_name, or AZURE_STORAGE_ACCOUNT_NAME"
        )
    # It becomes part of a host name.
    if not re.fullmatch(r"[A-Za-z0-9-]+", account):
        raise ProgrammingError("the Azure account name must consist of letters and digits")
    return account


def _first_sign_in(settings: Mapping[str, str]) -> str | None:
    return next((way for way in _SIGN_INS if way in settings), None)


def _sign_in(way: str, settings: Mapping[str, str]) -> dict[str, str]:
    credential_type, required, optional = _SIGN_INS[way]
    for name in required:
        if name not in settings:
            raise ProgrammingError(f"the Azure settings hold part of a credential, but no {name}")
    if way == "key":
        try:
            base64.b64decode(settings["key"], validate=True)
        except ValueError:
            raise ProgrammingError("the Azure account key is not valid base64") from None
    # With the type named, object_store does not fall back to the metadata address.
    chosen = {_CONFIG_KEYS[name]: settings[name] for name in (*required, *optional) if name in settings}
    return {"azure_credential_type": credential_type} | chosen


def _is_logged_in() -> bool:
    folder = os.path.expanduser(os.environ.get("AZURE_CONFIG_DIR") or "~/.azure")
    try:
        subscriptions = json.loads(Path(folder, "azureProfile.json").read_bytes())["subscriptions"]
    except (OSError, ValueError, LookupError, TypeError):
        return False
    return bool(subscriptions) and shutil.which("az") is not None
