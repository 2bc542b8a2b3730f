"""The four queries of Sonra's 2017 experiment on Redshift Spectrum."""

from enum import Enum


class Scenario(Enum):
    PER_USER = 1, "Sum per user"
    JOIN = 2, "Join, sum per category"
    SUM_THEN_JOIN = 3, "Sum per phone, then join"
    EXTERNAL_JOIN = 4, "Join to an external phonebook"

    def __init__(self, number: int, title: str) -> None:
        self.number = number
        self.label = f"{number}. {title}"

    def sql(self, calls: str, phonebook: str, external_phonebook: str, *, small_first: bool = False) -> str:
        """Return the query on these tables. `small_first` suits an engine that hashes a join's left side."""
        if self is Scenario.PER_USER:
            return f"select user_id, sum(duration) as total\nfrom {calls}\ngroup by user_id"
        if self is Scenario.SUM_THEN_JOIN:
            calls = f"(select phone, sum(duration) as duration from {calls} group by phone)"
        if self is Scenario.EXTERNAL_JOIN:
            phonebook = external_phonebook
        left, right = f"{calls} c", f"{phonebook} p"
        if small_first:
            left, right = right, left
        return (
            "select p.category, sum(c.duration) as total\n"
            f"from {left}\n"
            f"join {right} on c.phone = p.phone\n"
            "group by p.category"
        )


def quote(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"
