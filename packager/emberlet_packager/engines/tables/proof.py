"""Holds a compiled graph to its library, on the samples and on rows that are made from the model itself."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from emberlet.codecs.body import Body
from emberlet.core.errors import EmberletError, InputError, brief
from emberlet.engines import Engine
from emberlet.engines.tables.compiled import Slot
from emberlet.engines.tables.refusals import Cells
from emberlet.handlers.graph.inputs import Feeds, InputReader
from emberlet.model.config import Config
from emberlet.serving.samples import sample_request
from emberlet.settings import Settings
from emberlet_packager.engines.tables.features import Features
from emberlet_packager.hooks import CannotCompile

TOLERANCE = 1e-5

_ROWS = 4000  # of each kind
_BLOCK_CELLS = 1 << 22
_MOST_REFUSALS = 60  # each takes a run of its own
_EXTREMES = (0.0, -0.0, 1e-300, 1e-40, 1e-30, 0.5, 1, 2, 999, 1e9, 1e15)
_HUGE = (1e30, 1e39, 1e300, np.inf)  # in a sum these would hide every other column


def sample_rows(library: Engine, config: Config) -> list[Feeds]:
    reader, found = InputReader(library.signature.inputs, config, Settings()), []
    for sample in config.samples:
        with suppress(EmberletError):  # running the samples reports it
            request = sample_request(sample)
            found.append(reader.read(Body(request.body, request.headers.get("content-type", ""), Settings()))[0])
    return found


def prove(
    library: Engine,
    compiled: Engine,
    features: Features,
    landmarks: Mapping[int, np.ndarray],
    samples: list[Feeds],
    *,
    has_trees: bool,
) -> int:
    """Returns how many rows it compared. `landmarks` are inputs that matter: for trees, those where answers jump."""
    rows, count = _Rows(features, landmarks, has_trees), 0
    made = [rows.usual(_ROWS), rows.with_gaps(), rows.extreme(), *rows.each_category()]
    size = max(1, _BLOCK_CELLS // features.count)
    for cells in (*map(features.cells, samples), *made, *(rows.across_edges(compiled) if has_trees else ())):
        count += (length := len(next(iter(cells.values()))))
        for start in range(0, length, size):
            _compare(library, compiled, features.feeds({key: own[start : start + size] for key, own in cells.items()}))
    for cells in rows.refused():
        if features.accepts(cells) or not isinstance(_answers(compiled, features.feeds(cells)), InputError):
            raise CannotCompile(f"the graph and the library do not refuse the same rows, such as {_shown(cells, 0)}")
        count += 1
    return count


def _compare(library: Engine, compiled: Engine, feeds: Feeds) -> None:
    expected, found = _answers(library, feeds), _answers(compiled, feeds)
    if isinstance(expected, InputError) or isinstance(found, InputError):
        if str(expected) != str(found):
            side, error = ("library", expected) if isinstance(expected, InputError) else ("graph", found)
            raise CannotCompile(f"only the {side} refuses a row: {error}")
        return
    for name, theirs in expected.items():
        if (ours := found[name]).shape != theirs.shape or ours.dtype != theirs.dtype:
            raise CannotCompile(f"the library's {name} is {theirs.dtype} of shape {list(theirs.shape[1:])} for a row")
        agrees = ours == theirs
        if name != "label":
            agrees |= (abs(ours - theirs) <= TOLERANCE * np.maximum(1, abs(theirs))) & np.isfinite(theirs)
            agrees |= np.isnan(ours) & np.isnan(theirs)
        if not agrees.all():
            row = int(np.argwhere(~agrees)[0, 0])
            both = f"{brief(ours[row : row + 1].tolist()[0])}, not {brief(theirs[row : row + 1].tolist()[0])}"
            raise CannotCompile(f"the proof failed: for {_shown(feeds, row)} the graph gives the {name} {both}")


def _answers(engine: Engine, feeds: Feeds) -> dict[str, np.ndarray] | InputError:
    try:
        outputs = engine.run(feeds, lambda _: None)
    except InputError as error:
        return error
    return {
        name: output if isinstance(output, np.ndarray) else np.array([list(row.values()) for row in output])
        for name, output in outputs.items()
    }


def _shown(cells: Mapping[Any, np.ndarray], row: int) -> str:
    return brief({key: own[row : row + 1].tolist()[0] for key, own in cells.items()}, 200)


class _Rows:
    def __init__(self, features: Features, landmarks: Mapping[int, np.ndarray], has_trees: bool) -> None:
        self._features, self._landmarks, self._has_trees = features, landmarks, has_trees
        self._random = np.random.default_rng(0)
        self._numbers = {place: features.slots[place] for place in features.numbers}
        self._coded = [slot for slot in features.slots if slot.categories]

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

    def with_gaps(self) -> Cells:
        cells = self.usual(_ROWS)
        for slot in self._features.slots:
            odd = self._cells(slot)[1] if slot.categories else [None] * slot.takes_gap
            for cell in odd:
                cells[slot.column][self._random.random(_ROWS) < 0.15] = cell
        return cells

    def extreme(self) -> Cells:
        """One in each row."""
        cells = self.usual(_ROWS)
        chosen = self._random.integers(max(1, len(self._numbers)), size=_ROWS)
        for number, slot in enumerate(self._numbers.values()):
            sizes = np.array(_EXTREMES + _HUGE * self._has_trees)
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

    def across_edges(self, compiled: Engine) -> Iterator[Cells]:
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

        def answers(indices: np.ndarray) -> np.ndarray:
            if isinstance(found := _answers(compiled, self._features.feeds(at(indices))), InputError):
                raise CannotCompile(f"the graph refuses a row at a threshold: {found}")
            return list(found.values())[-1].reshape(_ROWS, -1)

        low, high = np.sort(self._random.integers([len(sides[place]) for place in chosen], size=(2, _ROWS)), axis=0)
        first = answers(low)
        while (high - low > 1).any():
            middle = (low + high) // 2
            is_same = (answers(middle) == first).all(axis=1)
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
