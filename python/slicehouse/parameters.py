"""Binds Python values to placeholders, as SQL type names and text, which the core casts."""

import datetime
import math
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from slicehouse import sql_text
from slicehouse.errors import DataError, ProgrammingError

Parameters = Sequence[object] | Mapping[str, object]
Parameter = tuple[str | None, str | None]

_MAX_PRECISION = 38
_MAX_SCALE = 37


class Template:
    """SQL with `%s`, `?` or `%(name)s` placeholders, respelled with the core's `%s`."""

    def __init__(self, sql: str) -> None:
        self.sql = sql
        self.names: list[str] = []
        if "%(" in sql or "?" in sql:
            self._respell([token for token in sql_text.tokens(sql) if token.kind == "placeholder"])

    def _respell(self, placeholders: list[sql_text.Token]) -> None:
        self.names = [token.text[2:-2] for token in placeholders if token.text.startswith("%(")]
        if 0 < len(self.names) < len(placeholders):
            raise ProgrammingError("the SQL mixes named and positional parameters")
        pieces, position = [], 0
        for token in placeholders:
            before, after = self.sql[position : token.start], self.sql[token.end : token.end + 1]
            # `7%?` and `?and` must not become `7%%s` and `%sand`.
            pieces += [before, " " * before.endswith("%"), "%s", " " * after.isidentifier()]
            position = token.end
        self.sql = "".join(pieces) + self.sql[position:]

    def encode(self, parameters: object) -> list[Parameter]:
        """Return a parameter for each placeholder, in order."""
        if isinstance(parameters, Mapping):
            return self._encode_named(parameters)
        values = _sequence(parameters)
        if self.names:
            raise ProgrammingError(f"the SQL has %({self.names[0]})s, so its parameters must be a dict")
        return [_encode(value, position) for position, value in enumerate(values, 1)]

    def _encode_named(self, values: Mapping[str, object]) -> list[Parameter]:
        if not self.names and any(token.kind == "placeholder" for token in sql_text.tokens(self.sql)):
            raise ProgrammingError("parameters in a dict need placeholders with names, such as %(day)s")
        try:
            return [_encode(values[name], name) for name in self.names]
        except KeyError as error:
            raise ProgrammingError(f"no value was given for the parameter %({error.args[0]})s") from None


def bind(sql: str, parameters: object) -> tuple[str, list[Parameter] | None]:
    """Return the SQL and the parameters as the core takes them."""
    if parameters is None:
        return sql, None
    template = Template(sql)
    return template.sql, template.encode(parameters)


def _sequence(parameters: Any) -> Sequence[object]:
    if isinstance(parameters, tuple | list):
        return parameters
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(parameters, numpy.ndarray) and parameters.ndim == 1:
        return list(parameters)
    if isinstance(parameters, Sequence) and not isinstance(parameters, str | bytes | bytearray):
        return parameters
    raise ProgrammingError(f"parameters must be a list, tuple or dict, not {type(parameters).__name__}")


def _plain(value: object) -> object:
    """Unwrap the scalars that come out of arrays and frames, and spell out a UUID."""
    pandas, numpy, uuid = map(sys.modules.get, ("pandas", "numpy", "uuid"))
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if numpy and isinstance(value, numpy.generic):
        # In nanoseconds, item() would give a bare integer.
        unit = {"M": "datetime64[us]", "m": "timedelta64[us]"}.get(value.dtype.kind)
        return (value.astype(unit) if unit else value).item()
    return str(value) if uuid and isinstance(value, uuid.UUID) else value


def _encode(value: object, label: int | str) -> Parameter:
    if type(value) not in (int, str, float):
        value = _plain(value)
    match value:
        case str():
            return None, value
        case bool():
            return "boolean", "true" if value else "false"
        case int() if -(2**63) <= value < 2**63:
            return "integer" if -(2**31) <= value < 2**31 else "bigint", str(int(value))
        case float():
            return "double precision", _float_text(value)
        case None:
            return None, None
        case int() | Decimal():
            return _decimal(Decimal(value), label)
        case datetime.datetime():
            # The base method leaves out the nanoseconds of a pandas Timestamp.
            text = datetime.datetime.isoformat(value, " ")
            return "timestamp" if value.utcoffset() is None else "timestamptz", text
        case datetime.date():
            return "date", value.isoformat()
        case datetime.time():
            return "time" if value.utcoffset() is None else "timetz", value.isoformat()
        case datetime.timedelta():
            return "interval", f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
        case bytes() | bytearray() | memoryview():
            return "varbyte", value.hex()
    raise ProgrammingError(f"parameter {label} is a {type(value).__name__}, which has no SQL type")


def _decimal(value: Decimal, label: int | str) -> Parameter:
    exponent = value.as_tuple().exponent
    if not isinstance(exponent, int):
        raise DataError(f"parameter {label} is {value}, which a DECIMAL cannot hold")
    scale = max(-exponent, 0)
    precision = max(max(value.adjusted() + 1, 0) + scale, 1)
    if precision > _MAX_PRECISION or scale > _MAX_SCALE:
        raise DataError(
            f"parameter {label} is out of range: a DECIMAL holds {_MAX_PRECISION} digits, "
            f"up to {_MAX_SCALE} of them after the point"
        )
    return f"decimal({precision},{scale})", f"{value:f}"


def _float_text(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return repr(float(value))
