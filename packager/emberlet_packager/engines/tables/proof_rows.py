"""Rows that are made from a model itself, to find where a graph could differ from it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from emberlet.engines.tables.compiled import Slot
from emberlet.engines.tables.refusals import Cells
from emberlet_packager.engines.tables.features import Features

_ROWS = 4000  # of each kind
_MOST_REFUSALS = 60  # each takes a run of its own
_EXTREMES = (0.0, -0.0, 1e-300, 1e-40, 1e-30, 0.5, 1, 2, 999, 1e9, 1e15)
_HUGE = (1e30, 1e39, 1e300, np.inf)  # in a sum these would hide every other column


class Rows:
    """`landmarks` are the inputs that matter, by slot: for trees, those where the answer jumps."""

    def __init__(self, features: Features, landmarks: Mapping[int, np.ndarray], *, has_trees: bool) -> None:
        self._features, self._landmarks, self.has_trees = features, landmarks, has_trees
        self._random = np.random.default_rng(0)
        self._numbers = {place: features.slots[place] for place in features.numbers}
        self._coded = [slot for slot in features.slots if slot.categories]

    def accepted(self, answers: Callable[[Cells], np.ndarray]) -> Iterator[Cells]:
        """`answers` gives the graph's numbers for some rows."""
        yield from (self.usual(_ROWS), self.with_gaps(_ROWS), self.extreme(), *self.each_category())
        yield from self.across_edges(answers) if self.has_trees else ()

    def usual(self, count: int) -> Cells:
        """Each number is at a landmark, next to one, between two, or of any size."""
        changes = {slot.column: self._random.choice(self._cells(slot)[0], count) for slot in self._coded}
        cells = self._features.rows(count, changes)
        sizes = 10.0 ** self._random.integers(-2, 4, count)
        for place, slot in self._numbers.items():
            numbers = self._random.normal(size=count) * sizes
            if len(marks := self._landmarks.get(place, np.empty(0))):
                at, other = self._random.choice(marks, (2, count))
                beside = np.nextafter(at, np.inf), np.nextafter(at, -np.inf)
                options = at, at, beside[0], *beside, at / 2 + other / 2, np.round(at), numbers
                numbers = np.choose(self._random.integers(len(options), size=count), options)
            is_number = self._random.random(count) < (0.5 if slot.column in changes else 1)
            cells[slot.column][is_number] = self._within(slot, numbers)[is_number]
        return cells

    def with_gaps(self, count: int) -> Cells:
        cells = self.usual(count)
        for slot in self._features.slots:
            odd = self._cells(slot)[1] if slot.categories else [None] * slot.takes_gap
            for cell in odd:
                cells[slot.column][self._random.random(count) < 0.15] = cell
        return cells

    def extreme(self) -> Cells:
        """One in each row."""
        cells = self.usual(_ROWS)
        chosen = self._random.integers(max(1, len(self._numbers)), size=_ROWS)
        for number, slot in enumerate(self._numbers.values()):
            sizes = np.array(_EXTREMES + _HUGE * self.has_trees)
            values = self._within(slot, self._random.choice(np.append(sizes, -sizes), _ROWS))
            # So near the largest float, a step before the last may overflow, where only the last is checked.
            cells[slot.column][chosen == number] = np.where(np.isfinite(values), values.clip(-1e300, 1e300), values)[
                chosen == number
            ]
        return cells

    def each_category(self) -> Iterator[Cells]:
        if self._coded:
            cells = self.usual(count := max(len(slot.categories or ()) for slot in self._coded) + 2)
            for slot in self._coded:
                cells[slot.column][:] = np.resize(np.concatenate(self._cells(slot)), count)
            yield cells

    def across_edges(self, answers: Callable[[Cells], np.ndarray]) -> Iterator[Cells]:
        """Pairs of rows that differ by the last bit of one number, and yet get different answers from the graph.

        Most thresholds of a deep tree are ones that a random row never reaches.
        """
        places = [place for place, marks in self._landmarks.items() if len(marks)]
        if not places:
            return
        cells, chosen = self.usual(_ROWS), self._random.choice(places, _ROWS)
        sides = {
            place: np.column_stack([marks, np.nextafter(marks, np.inf)]).ravel()
            for place, marks in self._landmarks.items()
        }

        def at(indices: np.ndarray) -> Cells:
            moved = {key: own.copy() for key, own in cells.items()}
            for place in places:
                moved[self._numbers[place].column][chosen == place] = sides[place][indices[chosen == place]]
            return moved

        low, high = np.sort(self._random.integers([len(sides[place]) for place in chosen], size=(2, _ROWS)), axis=0)
        first = answers(at(low))
        while (high - low > 1).any():
            middle = (low + high) // 2
            is_same = (answers(at(middle)) == first).all(axis=1)
            low, high = np.where(is_same, middle, low), np.where(is_same, high, middle)
        yield from (at(low), at(high))

    def refused(self) -> list[Cells]:
        """Rows with one cell that the graph is meant to refuse."""
        odd: list[tuple[str | int, Any]] = []
        for slot in self._features.slots:
            odd += [(slot.column, None)] * (not slot.takes_gap)
            if not slot.categories:
                ends = ((float(slot.low), -np.inf), (float(slot.high), np.inf))
                odd += [(slot.column, np.nextafter(end, way)) for end, way in ends if abs(end) < 1e300]
                odd += [(slot.column, way) for end, way in ends if end != way]
            elif slot.low and self._features.kinds[slot.column] != "boolean":
                odd.append((slot.column, self._features.unknown(slot, 1)))
        chosen = self._random.permutation(len(odd))[:_MOST_REFUSALS]
        return [self._features.rows(1, dict([odd[index]])) for index in chosen]

    def _cells(self, slot: Slot) -> tuple[np.ndarray, np.ndarray]:
        """Its categories, and the other cells that it takes."""
        unknown = [] if slot.low else [self._features.unknown(slot, 1)]
        return np.array(slot.categories, object), np.array(unknown + [None] * slot.takes_gap, object)

    def _within(self, slot: Slot, numbers: np.ndarray) -> np.ndarray:
        low, high = float(slot.low), float(slot.high)
        return np.where(numbers < low, -numbers, numbers).clip(low, high)
