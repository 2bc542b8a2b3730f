"""The four offload scenarios, on data small enough for a test."""

import random
from datetime import datetime, timedelta

from support.tables import Table

CALL_COUNT = 40_000
USER_COUNT = 300
PHONE_COUNT = 400
PHONEBOOK_SIZE = 231

SCENARIOS = {
    "per_user": "select user_id, sum(duration) from {calls} group by user_id",
    "join": """
        select p.category, sum(c.duration)
        from {calls} c join {phonebook} p on c.phone = p.phone
        group by p.category""",
    "join_rewritten": """
        select p.category, sum(c.total)
        from (select phone, sum(duration) as total from {calls} group by phone) c
        join {phonebook} p on c.phone = p.phone
        group by p.category""",
    "join_external": """
        select p.category, sum(c.duration)
        from {calls} c join {external_phonebook} p on c.phone = p.phone
        group by p.category""",
}


def _tables():
    rng = random.Random(0)
    phones = [f"+353-1-{number}" for number in rng.sample(range(1_000_000, 9_999_999), PHONE_COUNT)]
    popularity = [1 / rank for rank in range(1, PHONE_COUNT + 1)]
    calls = Table.of(
        "calls",
        user_id=("int", rng.choices(range(USER_COUNT), k=CALL_COUNT)),
        date_time=("timestamp", [datetime(2017, 1, 1) + timedelta(minutes=n) for n in range(CALL_COUNT)]),
        phone=("varchar(20)", rng.choices(phones, popularity, k=CALL_COUNT)),
        duration=("int", rng.choices(range(3600), k=CALL_COUNT)),
    )
    categories = ["bank", "doctor", "family", "pizza", "taxi", "work"]
    phonebook = Table.of(
        "phonebook",
        phone=("varchar(20)", rng.sample(phones, PHONEBOOK_SIZE)),
        category=("varchar(20)", rng.choices(categories, k=PHONEBOOK_SIZE)),
    )
    return calls, phonebook


CALLS, PHONEBOOK = _tables()
