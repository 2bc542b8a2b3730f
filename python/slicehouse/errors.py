"""The exceptions of PEP 249. The Rust core looks them up here by name."""

import builtins


class Warning(builtins.Warning):
    """A condition worth reporting that stopped nothing. It goes through Python's `warnings`."""


class Error(Exception):
    """The base of every error that slicehouse raises."""


class InterfaceError(Error):
    """A misuse of the interface, such as a call on a closed connection."""


class DatabaseError(Error):
    """The base of the errors that come from the warehouse."""


class DataError(DatabaseError):
    """A bad value: an overflow, a division by zero, a field that does not parse."""


class OperationalError(DatabaseError):
    """A failure outside the statement: a missing bucket, a refused key, too little memory."""


class IntegrityError(DatabaseError):
    """A violated constraint, such as NOT NULL."""


class InternalError(DatabaseError):
    """A fault in slicehouse itself."""


class ProgrammingError(DatabaseError):
    """A mistake in a statement or an argument: bad syntax, an unknown table, a bad option."""


class NotSupportedError(DatabaseError):
    """A feature that slicehouse does not have."""
