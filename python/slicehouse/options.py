"""Checks on users' arguments, which turn each into the form the core takes."""

import operator
import os
import re
from collections.abc import Iterable, Mapping
from typing import SupportsIndex

from slicehouse.errors import ProgrammingError

_MAX_COUNT = 2**16 - 1
_MAX_PORT = 2**16 - 1
_MAX_BYTES = 2**63 - 1
_MOUNT_SCHEMES = ("s3", "gs", "az")
_UNITS = {
    "": 1,
    "b": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "tb": 10**12,
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
    "tib": 2**40,
}


def count(name: str, value: object) -> int | None:
    if value is None:
        return None
    number = _integer(value)
    if number is None or not 1 <= number <= _MAX_COUNT:
        raise ProgrammingError(f"{name} must be an integer from 1 to {_MAX_COUNT}, not {value!r}")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ProgrammingError(f"{name} must be True or False, not {value!r}")
    return value


def size(name: str, value: object, *, least: int = 0) -> int:
    number = _integer(value)
    if number is None or number < least:
        raise ProgrammingError(f"{name} must be an integer of {least} or more, not {value!r}")
    return number


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise ProgrammingError(f"{name} must be a string, not {type(value).__name__}")
    return value


def location(name: str, value: object) -> str:
    """Return a URL or a path as text."""
    place = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(place, str) or not place:
        raise ProgrammingError(f"{name} must be a URL or a path, not {value!r}")
    return os.path.expanduser(place)


def byte_size(name: str, value: object) -> int | None:
    if value is None:
        return None
    number = _parse_size(value) if isinstance(value, str) else _integer(value)
    if number is None or not 1 <= number <= _MAX_BYTES:
        raise ProgrammingError(
            f"{name} must be a positive number of bytes or a size such as '4GB' or '512MiB', not {value!r}"
        )
    return number


def folder(name: str, value: object) -> str:
    """Return an absolute path, so that a later change of directory does not move it."""
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path or "://" in path:
        raise ProgrammingError(f"{name} must be the path of a local folder, not {value!r}")
    return os.path.abspath(os.path.expanduser(path))


def folders(value: object) -> list[str]:
    # A lone path would be taken letter by letter, and "/" is one of the letters.
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ProgrammingError(f"folders must be a list of folders, not {value!r}")
    return [folder("each of folders", path) for path in value]


def host(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w.:%-]+", value, re.ASCII):
        raise ProgrammingError(f"host must be an IP address or a host name, not {value!r}")
    return value


def port(value: object) -> int:
    number = _integer(value)
    if number is None or not 0 <= number <= _MAX_PORT:
        raise ProgrammingError(f"port must be an integer from 0 to {_MAX_PORT}, not {value!r}")
    return number


def password(value: object) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ProgrammingError("the password must be a string of one or more printable characters")
    return value


def mounts(value: object) -> dict[str, str]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ProgrammingError(f"mounts must map URLs to local folders, not be a {type(value).__name__}")
    return {_mount_point(url): folder(f"mounts[{url!r}]", path) for url, path in value.items()}


def _mount_point(url: object) -> str:
    scheme, separator, rest = str(url).partition("://")
    if scheme.lower() not in _MOUNT_SCHEMES or not separator or rest.startswith("/"):
        raise ProgrammingError(f"a key of mounts must be a URL such as 's3://bucket', not {url!r}")
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def _integer(value: object) -> int | None:
    return operator.index(value) if isinstance(value, SupportsIndex) and not isinstance(value, bool) else None


def _parse_size(text: str) -> int | None:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*([a-z]*)", text.strip().lower())
    if match is None or match[2] not in _UNITS:
        return None
    return round(float(match[1]) * _UNITS[match[2]])
