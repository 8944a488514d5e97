"""What was measured: for each measure, contender and set-up, one value a round. It is saved as it grows."""

import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

WARM_UP = -1  # the round that is not counted


class Figure(NamedTuple):
    setup: str
    by_round: dict[str, float]

    @property
    def median(self) -> float:
        return median(self.by_round.values())

    def __str__(self) -> str:
        values = self.by_round.values()
        spread = f" ±{(max(values) - min(values)) / 2 / self.median:.0%}" if len(values) > 1 and self.median else ""
        return rounded(self.median) + spread


class Results:
    def __init__(self, file: Path, *, amend: bool = False) -> None:
        """With `amend` the file's figures stay, but for the measures that are taken again."""
        self.file = file
        saved = json.loads(file.read_text()) if amend else {}
        self.measures: dict[str, dict[str, dict[str, dict[str, float]]]] = saved.get("measures", {})
        self.failures: dict[str, dict[str, str]] = saved.get("failures", {})  # by part, then by what failed
        self._earlier = set(self.measures)
        self._part = "preparing"

    def begin(self, part: str) -> None:
        self._part = part
        self.failures.pop(part, None)

    def add(self, measure: str, contender: str, setup: str, turn: int, value: float) -> None:
        if turn == WARM_UP:
            return
        if measure in self._earlier:
            self._earlier.remove(measure)
            del self.measures[measure]
        self.measures.setdefault(measure, {}).setdefault(contender, {}).setdefault(setup, {})[str(turn)] = value
        print(f"{measure}: {contender} ({setup}) {rounded(value)}", file=sys.stderr, flush=True)
        self._save()

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A failure goes in the report, and the run goes on."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failures.setdefault(self._part, {})[what] = f"{type(error).__name__}: {error}"
            self._save()

    def failed(self, what: str) -> bool:
        return what in self.failures.get(self._part, ())

    def has(self, measure: str, contender: str) -> bool:
        return contender in self.measures.get(measure, ())

    def best(self, measure: str, contender: str) -> Figure:
        """Of its set-ups. The tail and the memory are those of the one with the most throughput."""
        name, _, traffic = measure.partition(" ")
        if name in ("p99", "held"):
            setup = self.best(f"throughput {traffic}", contender).setup
            return Figure(setup, self.measures[measure][contender][setup])
        figures = [Figure(*pair) for pair in self.measures[measure][contender].items()]
        return (max if name == "throughput" else min)(figures, key=lambda figure: figure.median)

    def _save(self) -> None:
        draft = self.file.with_suffix(".draft")
        draft.write_text(json.dumps({"measures": self.measures, "failures": self.failures}))
        draft.replace(self.file)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
