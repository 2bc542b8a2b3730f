"""Reserved public functions that are not built yet."""

from typing import NoReturn

from slicehouse.errors import NotSupportedError


def refuse(feature: str) -> NoReturn:
    raise NotSupportedError(f"{feature} is not supported yet")


def select_object(*args: object, **kwargs: object) -> NoReturn:
    """Not supported yet: an S3 Select query on one object."""
    refuse("slicehouse.select_object()")


def serve(*args: object, **kwargs: object) -> NoReturn:
    """Not supported yet: a PostgreSQL wire endpoint."""
    refuse("slicehouse.serve()")
