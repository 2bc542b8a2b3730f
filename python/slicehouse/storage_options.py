"""Reads `storage_options`. Any value may be a secret, so no message shows one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from slicehouse.errors import ProgrammingError

# The spellings of boto3, fsspec and object_store. Each may also start with "aws_".
_AWS = {
    "key": ("access_key_id", "key"),
    "secret": ("secret_access_key", "secret"),
    "token": ("session_token", "token"),
    "endpoint": ("endpoint_url", "endpoint"),
    "region": ("region", "region_name", "default_region"),
    "profile": ("profile", "profile_name"),
    "anonymous": ("anonymous", "anon", "skip_signature"),
    "allow_http": ("allow_http",),
}
# Each may start with "google_", and must if another cloud has the same spelling.
_GOOGLE = {
    "file": ("application_credentials", "service_account", "service_account_path"),
    "key": ("service_account_key",),
    "token": ("bearer_token",),
    "endpoint": ("endpoint", "endpoint_url", "base_url"),
    "anonymous": ("anonymous", "skip_signature"),
    "instance": ("use_instance_identity",),
}
# Likewise with "azure_" or "azure_storage_".
_AZURE = {
    "connection_string": ("connection_string",),
    "account": ("account_name",),
    "key": ("account_key",),
    "sas": ("sas_token", "sas_key"),
    "token": ("bearer_token", "token"),
    "client_id": ("client_id",),
    "client_secret": ("client_secret",),
    "tenant_id": ("tenant_id",),
    "token_file": ("federated_token_file",),
    "authority": ("authority_host",),
    "endpoint": ("endpoint", "endpoint_url"),
    "anonymous": ("anonymous", "skip_signature"),
    "cli": ("use_azure_cli",),
    "instance": ("use_instance_identity",),
}
_FLAGS = ("anonymous", "allow_http", "cli", "instance")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _spell(cloud: str, settings: Mapping[str, tuple[str, ...]], *prefixes: str) -> dict[str, tuple[str, str]]:
    return {
        prefix + spelling: (cloud, setting)
        for setting, spellings in settings.items()
        for spelling in spellings
        for prefix in prefixes
    }


_SHARED = _spell("google", _GOOGLE, "").keys() & _spell("azure", _AZURE, "").keys()
_OTHER_CLOUDS = _spell("google", _GOOGLE, "", "google_") | _spell(
    "azure", _AZURE, "", "azure_", "azure_storage_"
)
_SETTINGS = {name: meaning for name, meaning in _OTHER_CLOUDS.items() if name not in _SHARED}
_SETTINGS |= _spell("aws", _AWS, "", "aws_")


@dataclass(frozen=True, repr=False)
class StorageOptions:
    """The settings for S3, and those for the other clouds. There, a flag is present only if it is true."""

    key: str | None = None
    secret: str | None = None
    token: str | None = None
    endpoint: str | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    allow_http: bool = True
    google: Mapping[str, str] = field(default_factory=dict)
    azure: Mapping[str, str] = field(default_factory=dict)


def parse(options: object) -> StorageOptions:
    if options is None:
        return StorageOptions()
    if not isinstance(options, Mapping):
        raise ProgrammingError(f"storage_options must be a mapping, not a {type(options).__name__}")
    clouds: dict[str, dict[str, str]] = {"aws": {}, "google": {}, "azure": {}}
    for name, value in options.items():
        cloud, setting = _setting(name)
        if value is None or value == "":
            continue
        text = _flag(name, value) if setting in _FLAGS else _text(name, value, (cloud, setting))
        if clouds[cloud].setdefault(setting, text) != text:
            raise ProgrammingError(f"storage option {name!r} contradicts another spelling of the same option")
    aws = clouds["aws"]
    anonymous, allow_http = bool(aws.pop("anonymous", "")), bool(aws.pop("allow_http", "true"))
    for cloud, label in (
        ("aws", "the S3 endpoint_url"),
        ("google", "google_endpoint"),
        ("azure", "azure_endpoint"),
    ):
        if endpoint := clouds[cloud].get("endpoint"):
            check_endpoint(label, endpoint, allow_http)
    google, azure = (
        {key: text for key, text in clouds[cloud].items() if text} for cloud in ("google", "azure")
    )
    parsed = StorageOptions(**aws, anonymous=anonymous, allow_http=allow_http, google=google, azure=azure)
    _check_credentials(parsed)
    return parsed


def check_endpoint(label: str, url: str, allow_http: bool) -> str:
    """Return the URL without its last slash."""
    scheme, _, rest = url.partition("://")
    host = rest.partition("/")[0]
    if scheme.lower() not in ("http", "https") or not host or " " in url:
        raise ProgrammingError(f"{label} must be a URL that starts with https:// or http://")
    if "@" in rest or "?" in rest:
        raise ProgrammingError(f"{label} must not hold a user name or password, or a query")
    if scheme.lower() == "http" and not allow_http:
        raise ProgrammingError(f"{label} starts with http://, but allow_http is false")
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def from_variables(variables: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Give each setting the value of the first of its environment variables that has one."""
    values = {
        setting: next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
        for setting, names in variables.items()
    }
    return {setting: value for setting, value in values.items() if value}


def _setting(name: object) -> tuple[str, str]:
    spelling = str(name).lower()
    if spelling in _SETTINGS:
        return _SETTINGS[spelling]
    if spelling in _SHARED:
        raise ProgrammingError(f"storage option {name!r} must start with google_ or azure_")
    import difflib

    if near := difflib.get_close_matches(spelling, _SETTINGS, n=1, cutoff=0.8):
        raise ProgrammingError(f"unknown storage option {name!r}; did you mean {near[0]!r}?")
    known = ", ".join(spellings[0] for spellings in _AWS.values())
    raise ProgrammingError(
        f"unknown storage option {name!r}; the options are {known}, google_... and azure_..."
    )


def _flag(name: object, value: object) -> str:
    truth = _TRUTH.get(str(value).lower())
    if truth is None:
        raise ProgrammingError(f"storage option {name!r} must be true or false")
    return "true" if truth else ""


def _text(name: object, value: object, meaning: tuple[str, str]) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise ProgrammingError(f"storage option {name!r} must be a string, not {type(value).__name__}")
    # Google's key is JSON. The rest go into HTTP headers, where a newline fails far from its cause.
    if meaning != ("google", "key") and not text.isprintable():
        raise ProgrammingError(f"storage option {name!r} holds a control character, such as a newline")
    return text


def _check_credentials(options: StorageOptions) -> None:
    if (options.key or options.secret or options.token) and not (options.key and options.secret):
        missing = "aws_secret_access_key" if options.key else "aws_access_key_id"
        raise ProgrammingError(f"storage_options holds part of a credential, but no {missing}")
