"""The object_store settings for `gs://`, from storage options, variables and gcloud's files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from slicehouse.errors import NotSupportedError, OperationalError
from slicehouse.storage_options import StorageOptions, check_endpoint, from_variables

_VARIABLES = {
    "token": ("GOOGLE_BEARER_TOKEN",),
    "key": ("GOOGLE_SERVICE_ACCOUNT_KEY",),
    "file": ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_APPLICATION_CREDENTIALS"),
}
_FIELDS = {
    "service_account": ("private_key", "private_key_id", "client_email"),
    "authorized_user": ("client_id", "client_secret", "refresh_token"),
}
# Without a token, object_store reads gcloud's file even for unsigned requests, and fails on some kinds.
_UNSIGNED = {"google_skip_signature": "true", "google_bearer_token": ""}


def store_options(options: StorageOptions) -> dict[str, str]:
    given = options.google
    emulator = None if "endpoint" in given else os.environ.get("STORAGE_EMULATOR_HOST")
    settings = {}
    if endpoint := given.get("endpoint") or emulator:
        url = endpoint if "://" in endpoint else f"http://{endpoint}"
        settings["google_base_url"] = check_endpoint("the gs:// endpoint", url, options.allow_http)
        settings["allow_http"] = str(options.allow_http).lower()
        # Batches belong to the JSON API, which a stand-in for the XML API may lack.
        settings["google_disable_bulk_delete"] = "true"
    if "anonymous" in given:
        return settings | _UNSIGNED
    if credential := _credential(given):
        return settings | credential
    if "instance" in given:
        return settings
    # As in Google's own clients, an emulator is not shown the user's real identity.
    if options.anonymous or emulator:
        return settings | _UNSIGNED
    return settings | (_credential(from_variables(_VARIABLES)) or _gcloud_login() or _UNSIGNED)


def _credential(settings: Mapping[str, str]) -> dict[str, str] | None:
    if "token" in settings:
        return {"google_bearer_token": settings["token"]}
    if "key" in settings:
        if _kind("the Google service account key", settings["key"]) != "service_account":
            raise OperationalError("the Google service account key is not that of a service account")
        return {"google_service_account_key": settings["key"]}
    return _credential_file(Path(settings["file"]).expanduser()) if "file" in settings else None


def _gcloud_login() -> dict[str, str] | None:
    usual = os.path.join(os.environ.get("APPDATA", "") if os.name == "nt" else "~/.config", "gcloud")
    folder = os.path.expanduser(os.environ.get("CLOUDSDK_CONFIG") or usual)
    file = os.path.join(folder, "application_default_credentials.json")
    return _credential_file(Path(file)) if os.path.exists(file) else None


def _credential_file(path: Path) -> dict[str, str]:
    # A key is easily given where its path belongs.
    label = "the Google credentials file" + ("" if "{" in str(path) else f" {path}")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise OperationalError(f"cannot read {label}: {error.strerror}") from None
    is_account = _kind(label, content) == "service_account"
    return {
        "google_service_account" if is_account else "google_application_credentials": str(path.absolute())
    }


def _kind(label: str, content: str | bytes) -> str:
    """Check the document here, because object_store's complaints quote it."""
    try:
        document = json.loads(content)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise OperationalError(f"{label} is not a JSON object")
    kind = str(document.get("type", "service_account"))
    if kind not in _FIELDS:
        raise NotSupportedError(
            f"{label} is of type {kind!r}, which is not supported; pass a token as google_bearer_token"
        )
    for name in _FIELDS[kind]:
        if not isinstance(document.get(name), str):
            raise OperationalError(f"{label} has no {name}")
    return kind
