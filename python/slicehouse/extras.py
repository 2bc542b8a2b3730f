"""The optional packages."""

import importlib

from slicehouse.errors import InterfaceError

_EXTRAS = {"pandas": "pandas", "polars": "polars", "matplotlib": "plot", "distributed": "dask"}


def require(package: str, feature: str) -> None:
    """Import an optional package, or say how to get it."""
    try:
        importlib.import_module(package)
    except ImportError as error:
        command = f"pip install 'slicehouse[{_EXTRAS[package]}]'"
        raise InterfaceError(f"{feature} needs {package}: {command}") from error
