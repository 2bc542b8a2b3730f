"""Turns the values for `%s` placeholders into SQL type names and text, which the core casts."""

import datetime
import math
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal

from slicehouse.errors import DataError, NotSupportedError, ProgrammingError

Parameter = tuple[str | None, str | None]

_MAX_PRECISION = 38
_MAX_SCALE = 37


def encode(parameters: object) -> list[Parameter]:
    if isinstance(parameters, Mapping):
        raise NotSupportedError("named parameters are not supported: use %s with a list or tuple")
    if isinstance(parameters, str | bytes | bytearray) or not isinstance(parameters, Sequence):
        raise ProgrammingError(f"parameters must be a list or tuple, not {type(parameters).__name__}")
    return [_encode(_plain(value), position) for position, value in enumerate(parameters, 1)]


def _plain(value: object) -> object:
    """Unwrap the scalars that come out of arrays and frames."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if numpy and isinstance(value, numpy.generic):
        # In nanoseconds, item() would give a bare integer.
        unit = {"M": "datetime64[us]", "m": "timedelta64[us]"}.get(value.dtype.kind)
        return (value.astype(unit) if unit else value).item()
    return value


def _encode(value: object, position: int) -> Parameter:
    match value:
        case None:
            return None, None
        case str():
            return None, value
        case bool():
            return "boolean", "true" if value else "false"
        case int() if -(2**63) <= value < 2**63:
            return "integer" if -(2**31) <= value < 2**31 else "bigint", str(int(value))
        case int() | Decimal():
            return _decimal(Decimal(value), position)
        case float():
            return "double precision", _float_text(value)
        case datetime.datetime():
            # The base method leaves out the nanoseconds of a pandas Timestamp.
            text = datetime.datetime.isoformat(value, " ")
            return "timestamp" if value.utcoffset() is None else "timestamptz", text
        case datetime.date():
            return "date", value.isoformat()
        case datetime.time():
            return "time" if value.utcoffset() is None else "timetz", value.isoformat()
        case bytes() | bytearray() | memoryview():
            return "varbyte", value.hex()
    raise ProgrammingError(f"parameter {position} is a {type(value).__name__}, which has no SQL type")


def _decimal(value: Decimal, position: int) -> Parameter:
    exponent = value.as_tuple().exponent
    if not isinstance(exponent, int):
        raise DataError(f"parameter {position} is {value}, which a DECIMAL cannot hold")
    scale = max(-exponent, 0)
    precision = max(max(value.adjusted() + 1, 0) + scale, 1)
    if precision > _MAX_PRECISION or scale > _MAX_SCALE:
        raise DataError(
            f"parameter {position} is out of range: a DECIMAL holds {_MAX_PRECISION} digits, "
            f"up to {_MAX_SCALE} of them after the point"
        )
    return f"decimal({precision},{scale})", f"{value:f}"


def _float_text(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return repr(float(value))
