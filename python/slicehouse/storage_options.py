"""Reads `storage_options`. Any value may be a secret, so no message shows one."""

from collections.abc import Mapping
from dataclasses import dataclass

from slicehouse.errors import ProgrammingError

# The spellings of boto3, fsspec and object_store. Each may also start with "aws_".
_SPELLINGS = {
    "key": ("access_key_id", "key"),
    "secret": ("secret_access_key", "secret"),
    "token": ("session_token", "token"),
    "endpoint": ("endpoint_url", "endpoint"),
    "region": ("region", "region_name", "default_region"),
    "profile": ("profile", "profile_name"),
    "anonymous": ("anonymous", "anon", "skip_signature"),
    "allow_http": ("allow_http",),
}
_FIELDS = {spelling: field for field, spellings in _SPELLINGS.items() for spelling in spellings}
_FLAGS = ("anonymous", "allow_http")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True, repr=False)
class StorageOptions:
    key: str | None = None
    secret: str | None = None
    token: str | None = None
    endpoint: str | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    allow_http: bool = True


def parse(options: object) -> StorageOptions:
    if options is None:
        return StorageOptions()
    if not isinstance(options, Mapping):
        raise ProgrammingError(f"storage_options must be a mapping, not a {type(options).__name__}")
    texts: dict[str, str] = {}
    flags: dict[str, bool] = {}
    for name, value in options.items():
        field = _field(name)
        if value is None or value == "":
            continue
        if field in _FLAGS:
            agrees = flags.setdefault(field, truth := _flag(name, value)) == truth
        else:
            agrees = texts.setdefault(field, text := _text(name, value)) == text
        if not agrees:
            raise ProgrammingError(f"storage option {name!r} contradicts another spelling of the same option")
    parsed = StorageOptions(
        **texts, anonymous=flags.get("anonymous", False), allow_http=flags.get("allow_http", True)
    )
    _check_credentials(parsed)
    if parsed.endpoint:
        check_endpoint(parsed.endpoint, parsed.allow_http)
    return parsed


def check_endpoint(url: str, allow_http: bool) -> None:
    scheme, _, rest = url.partition("://")
    host = rest.partition("/")[0]
    if scheme.lower() not in ("http", "https") or not host or " " in url:
        raise ProgrammingError("the S3 endpoint_url must be a URL that starts with https:// or http://")
    if "@" in rest:
        raise ProgrammingError("the S3 endpoint_url must not hold a user name or password")
    if scheme.lower() == "http" and not allow_http:
        raise ProgrammingError("the S3 endpoint_url starts with http://, but allow_http is false")


def _field(name: object) -> str:
    field = _FIELDS.get(str(name).lower().removeprefix("aws_"))
    if field is None:
        known = ", ".join(spellings[0] for spellings in _SPELLINGS.values())
        raise ProgrammingError(f"unknown storage option {name!r}; the options are {known}")
    return field


def _flag(name: object, value: object) -> bool:
    truth = _TRUTH.get(str(value).lower())
    if truth is None:
        raise ProgrammingError(f"storage option {name!r} must be true or false")
    return truth


def _text(name: object, value: object) -> str:
    if not isinstance(value, str):
        raise ProgrammingError(f"storage option {name!r} must be a string, not {type(value).__name__}")
    # These values go into HTTP headers, where a stray newline would fail far from its cause.
    if not value.isprintable():
        raise ProgrammingError(f"storage option {name!r} holds a control character, such as a newline")
    return value


def _check_credentials(options: StorageOptions) -> None:
    if (options.key or options.secret or options.token) and not (options.key and options.secret):
        missing = "aws_secret_access_key" if options.key else "aws_access_key_id"
        raise ProgrammingError(f"storage_options holds part of a credential, but no {missing}")
