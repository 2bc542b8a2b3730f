"""The method: compare answers first, then take the median of warm runs, alternating engines."""

import statistics
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field

from benchmarks.engines import Setup
from benchmarks.scenarios import Scenario
from benchmarks.worker import Answer, Worker


@dataclass
class Measurement:
    """One engine's seconds for each scenario, and its peak memory over them all."""

    first: dict[Scenario, float] = field(default_factory=dict)
    warm: dict[Scenario, float] = field(default_factory=dict)
    peak_memory: int = 0


def measure(setups: dict[str, Setup], scenarios: list[Scenario], runs: int) -> dict[str, Measurement]:
    measured = {name: Measurement() for name in setups}
    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(setup)) for name, setup in setups.items()}
        for worker in workers.values():
            worker.open()
        for scenario in scenarios:
            answers = {}
            for name, worker in workers.items():
                measured[name].first[scenario], answers[name] = worker.time_and_answer(scenario)
            _compare(scenario, answers)
        for scenario in scenarios:
            rounds = [{name: worker.time(scenario) for name, worker in workers.items()} for _ in range(runs)]
            for name in workers:
                measured[name].warm[scenario] = statistics.median(times[name] for times in rounds)
        for name, worker in workers.items():
            measured[name].peak_memory = worker.peak_memory()
    return measured


def _compare(scenario: Scenario, answers: dict[str, Answer]) -> None:
    reference = min(answers, key=lambda name: name == "polars")
    for name, answer in answers.items():
        rows = answers[reference]
        if name == "polars":
            # Where SQL sums nothing but NULLs to NULL, Polars gives 0.
            rows = [(key, total or 0) for key, total in rows]
        got, expected = Counter(answer), Counter(rows)
        if got != expected:
            raise SystemExit(
                f"{scenario.label}: the answers differ. Only {name} has {list(got - expected)[:3]}; "
                f"only {reference} has {list(expected - got)[:3]}."
            )
