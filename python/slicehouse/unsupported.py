"""Reserved public functions that are not built yet."""

from typing import NoReturn

from slicehouse.errors import NotSupportedError


def refuse(feature: str) -> NoReturn:
    raise NotSupportedError(f"{feature} is not supported yet")


def serve(*args: object, **kwargs: object) -> NoReturn:
    """Not supported yet: a PostgreSQL wire endpoint."""
    refuse("slicehouse.serve()")
