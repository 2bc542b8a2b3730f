"""The value of `Connection.explain`."""


class Plan(str):
    """A query plan in Redshift's text form. Unlike a plain string, it shows unquoted at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)
