"""What a model's column steps make of each input, found by running the library's own steps.

Nothing here repeats their arithmetic. A category's features are looked up, and a tree's threshold is traced back to
the very input at which the library's result crosses it. So no rounding can differ.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np

from emberlet.engines.tables.compiled import UNKNOWN_CODE, Slot
from emberlet.engines.tables.engine import LibraryEngine
from emberlet.engines.tables.refusals import Cells, cells_of, feeds_of
from emberlet_packager.engines.tables.ensembles import Ensemble
from emberlet_packager.engines.tables.steps import encoded_values
from emberlet_packager.hooks import CannotCompile

LARGEST = sys.float_info.max

_NUMERIC = ("number", "integer")
_BLOCK_CELLS = 1 << 23
_ROWS_A_RUN = 256  # which take a pipeline hardly longer than one does
_MOST_CELLS = 1 << 31  # of categories times features

Key = str | int


class Features:
    def __init__(
        self, library: LibraryEngine, steps: Sequence[Any], ensemble: Ensemble | None, narrow: Collection[str]
    ) -> None:
        """`narrow` names the inputs that a request's reader makes float32."""
        self._library, self._table, self._ensemble = library, library.table, ensemble
        self._steps = [step.transform for step in steps] + ([ensemble.prepare] if ensemble else [])
        columns = [column for column in library.signature.inputs[0].table if column.kind != "unused"]
        self.kinds: dict[Key, str] = {
            place if self._table.takes_matrix else column.name: column.kind for place, column in enumerate(columns)
        }
        self._narrow = {key for key in self.kinds if key in narrow or (self._table.takes_matrix and narrow)}
        self._fillers = {key: self._table.filler(key) for key in self.kinds}
        self.slots = [self._slot(key, kind) for key, kind in self.kinds.items()]
        if not self.accepts(self.rows(1)):
            raise CannotCompile("the model refuses a plain made-up row, so a graph could not be proved")
        first = self._transformed(self.rows(1))
        self.is_sparse, self.count = hasattr(first, "toarray"), first.shape[1]
        self.base = self.read(self.rows(1))[0]
        self.source = np.full(self.count, -1)  # each feature's slot, unless it is constant
        self._changes: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by feature: codes, and its values for them

        takes_gap = self._accepted({slot.column: None for slot in self.slots})
        self.slots = [slot._replace(takes_gap=slot.column in takes_gap) for slot in self.slots]
        encoded = encoded_values([*steps, getattr(ensemble and ensemble.prepare, "__self__", None)])
        if self.numbers:
            self._trace_numbers()
        for place in [place for place, slot in enumerate(self.slots) if slot.categories]:
            self._complete(place, encoded)
            self._tabulate(place)
        if self.numbers:
            self._find_ranges()
            self._check_rising(encoded)

    @property
    def numbers(self) -> list[int]:
        return [place for place, slot in enumerate(self.slots) if not slot.categories]

    def rows(self, count: int, changes: Mapping[Key, Any] = {}) -> Cells:
        """Rows that the model takes, as a request's are read, but for the changed columns."""
        cells = {}
        for key, kind in self.kinds.items():
            cells[key] = np.empty(count, object if kind != "number" else np.float32 if key in self._narrow else float)
            value = changes.get(key, self._fillers[key])
            if kind != "number" and isinstance(value, np.ndarray) and value.dtype == float:
                value = np.where(np.isnan(value), np.array(None), value)
            cells[key][:] = value
        return cells

    def feeds(self, cells: Cells) -> dict[str, np.ndarray]:
        return feeds_of(cells, is_matrix=self._table.takes_matrix)

    def cells(self, feeds: Mapping[str, np.ndarray]) -> Cells:
        return cells_of(feeds, is_matrix=self._table.takes_matrix)

    def accepts(self, cells: Cells) -> bool:
        try:
            self._library.estimator.predict(self._table.build(self.feeds(cells)))
        except (ValueError, TypeError):
            return False
        return True

    def read(self, cells: Cells, wanted: np.ndarray | None = None) -> np.ndarray:
        """The features as the last step sees them: all, or those that are `wanted`."""
        count, size = len(next(iter(cells.values()))), max(1, _BLOCK_CELLS // self.count)
        parts = []
        for start in range(0, count, size):
            part = self._transformed({key: column[start : start + size] for key, column in cells.items()})
            part = part.tocsr() if hasattr(part, "toarray") else _as_matrix(part)
            part = part if wanted is None else part[:, wanted]
            parts.append(np.asarray(part.toarray() if hasattr(part, "toarray") else part, float))
        values: np.ndarray = np.concatenate(parts)
        if not self._ensemble:
            return values
        rounded = self._ensemble.rounded(values)
        # A sparse matrix holds a number that only rounds to 0, so that is no gap.
        return (
            np.where(rounded == 0, values, rounded) if self.is_sparse and self._ensemble.skips_sparse_zeros else rounded
        )

    def table(self, feature: int) -> np.ndarray:
        """For a feature of a category: its value for each code."""
        values = np.full(len(self.slots[self.source[feature]].categories or ()) + 2, self.base[feature])
        codes, changed = self._changes[feature]
        values[codes] = changed
        return values

    def is_coded(self, features: np.ndarray) -> np.ndarray:
        return np.isin(self.source[features], [place for place, slot in enumerate(self.slots) if slot.categories])

    def at_gaps(self) -> np.ndarray:
        """Each number's features where it is missing, if it may be."""
        gaps = {slot.column: None for slot in self.slots if slot.takes_gap and not slot.categories}
        return self.read(self.rows(1, gaps))[0]  # type: ignore[no-any-return]

    def at(self, features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Gives a function from an input for each of these features of numbers to that feature's value for it."""
        slots = self.source[features]
        order = np.argsort(slots, kind="stable")
        rows = np.empty(len(slots), int)  # a row tries one input of every column
        rows[order] = np.arange(len(slots)) - np.searchsorted(slots[order], slots[order])
        wanted, columns = np.unique(features, return_inverse=True)
        members = {self.slots[place].column: np.flatnonzero(slots == place) for place in np.unique(slots)}

        def values(inputs: np.ndarray) -> np.ndarray:
            changes = {key: np.resize(inputs[own], rows.max() + 1) for key, own in members.items()}
            return self.read(self.rows(rows.max() + 1, changes), wanted)[rows, columns]

        return values if len(features) else np.copy

    def largest_at_most(self, features: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The largest input for which each feature is within its threshold: NaN if none is, and infinity if all are."""
        low, high = (np.clip(ends[self.source[features]], -LARGEST, LARGEST) for ends in self.ranges())
        tries = max(1, _ROWS_A_RUN // np.bincount(self.source[features], minlength=1).max(initial=1))
        values = self.at(np.tile(features, tries))
        found = _last(lambda inputs: values(inputs.ravel()).reshape(inputs.shape) <= thresholds, low, high, tries)
        return np.where(self.at(features)(low) <= thresholds, np.where(found == high, np.inf, found), np.nan)

    def ranges(self) -> np.ndarray:
        return np.array([[float(slot.low), float(slot.high)] for slot in self.slots]).T

    def unknown(self, slot: Slot, number: int = 0) -> Any:
        """A cell that is none of its categories."""
        known = slot.categories or ()
        if self.kinds[slot.column] == "category":
            return "?" * (max(map(len, known)) + 1 + number)
        return next(value for value in range(7 + 1000 * number, 1 << 62) if value not in set(known))

    def stored_slots(self) -> list[Slot]:
        def stored(end: Any) -> Any:
            return float(end) if np.isfinite(float(end)) else str(end)

        return [slot._replace(low=stored(slot.low), high=stored(slot.high)) for slot in self.slots]

    def _slot(self, key: Key, kind: str) -> Slot:
        known = [False, True] if kind == "boolean" else list(self._table.known_values(key))
        if not (kind in _NUMERIC or (known and kind in ("category", "boolean"))):
            what = {"unknown": "has no known type", "category": "has no list of categories"}.get(kind, f"is {kind}")
            raise CannotCompile(f"column {key!r} {what}")
        return Slot(key, self._fillers[key], known or None, self._table.narrow_dtype(key))

    def _transformed(self, cells: Cells) -> Any:
        """With no check for NaN and infinity, so that one run shows which rows have them."""
        sklearn = sys.modules.get("sklearn")
        with sklearn.config_context(assume_finite=True) if sklearn else nullcontext():
            value = self._table.build(self.feeds(cells))
            for step in self._steps:
                value = step(value)
        return value

    def _accepted(self, cells: dict[Key, Any]) -> set[Key]:
        """The columns whose cell the model takes."""
        if not cells or self.accepts(self.rows(1, cells)):
            return set(cells)
        halves = (dict(list(cells.items())[start::2]) for start in (0, 1)) if len(cells) > 1 else ()
        return set().union(*map(self._accepted, halves))

    def _trace_numbers(self) -> None:
        """A run changes half of the columns, so that a feature's changes spell the number of its own."""
        places = np.array(self.numbers)
        found = np.zeros(self.count, int)
        for bit in range(len(places).bit_length()):
            chosen = [self.slots[place] for place in places[(np.arange(len(places)) + 1) >> bit & 1 == 1]]
            changes = {slot.column: np.array([-1e30, 1e30, np.nan if slot.takes_gap else 0.5]) for slot in chosen}
            found |= _differs(self.read(self.rows(3, changes)), self.base).any(axis=0) << bit
        self.source[found > 0] = places[found[found > 0] - 1]

    def _complete(self, place: int, encoded: list[list[Any]]) -> None:
        """Adds the categories of any encoder that the column reaches by a way that could not be followed."""
        slot = self.slots[place]
        known, is_text = set(slot.categories or ()), self.kinds[slot.column] == "category"
        lists = ([value for value in values if isinstance(value, str) == is_text] for values in encoded)
        lists_left = [values for values in lists if not known.issuperset(values)]
        if self.kinds[slot.column] == "boolean" or not lists_left:
            return
        if self._accepted({slot.column: self.unknown(slot)}):
            others = [value for value in dict.fromkeys(chain(*lists_left)) if value not in known]
            unknown = [self.unknown(slot._replace(categories=[*known, *others]), number) for number in (0, 1)]
            first, second = self.read(self.rows(2, {slot.column: unknown}))
            steady = np.flatnonzero(~_differs(first, second))  # the rest follow the number itself
            values = self.read(self.rows(len(others), {slot.column: others}), steady)
            found = [others[row] for row in np.flatnonzero(_differs(values, first[steady]).any(axis=1))]
        else:
            likely = (values for values in lists_left if slot.filler in values)
            found = list(chain(*(each for each in likely if self.accepts(self.rows(len(each), {slot.column: each})))))
        self.slots[place] = slot._replace(categories=list(dict.fromkeys([*(slot.categories or ()), *found])))

    def _check_rising(self, encoded: list[list[Any]]) -> None:
        """A number that reaches an encoder unseen would have features that jump at its categories and fall back."""
        marks = np.unique([value for value in chain(*encoded) if not isinstance(value, str)]).astype(float)
        if len(marks):
            inputs = np.sort(np.concatenate([marks, marks - 0.5, marks + 0.5]))
            low, high = self.ranges()
            changes = {self.slots[place].column: inputs.clip(low[place], high[place]) for place in self.numbers}
            own = np.flatnonzero(~self.is_coded(np.arange(self.count)))
            values = self.read(self.rows(len(inputs), changes), own)
            falls = (np.diff(values, axis=0) < 0) | np.diff(np.isnan(values), axis=0)
            if (falls | (_differs(values[1:], self.base[own]) & (self.source[own] < 0))).any():
                raise CannotCompile("an encoder takes a column of numbers that could not be followed to it")

    def _tabulate(self, place: int) -> None:
        slot = self.slots[place]
        assert slot.categories
        if len(slot.categories) * self.count > _MOST_CELLS:
            raise CannotCompile(f"column {slot.column!r} has too many categories")
        is_boolean = self.kinds[slot.column] == "boolean"
        takes_unknown = not is_boolean and bool(self._accepted({slot.column: self.unknown(slot)}))
        cells = [self.unknown(slot), *slot.categories, None]
        low, high = UNKNOWN_CODE + (not takes_unknown), len(cells) - 1 - (not slot.takes_gap)
        self.slots[place] = slot._replace(low=low, high=high)

        is_number = np.zeros(self.count, bool)
        if takes_unknown and self.kinds[slot.column] in _NUMERIC:  # another step may read it as the number that it is
            others = np.array([self.unknown(slot), self.unknown(slot, 1), -1e30, 1e30])
            values = self.read(self.rows(len(others), {slot.column: others}))
            is_number |= _differs(values, values[0]).any(axis=0)
            if is_number.any():
                self.source[is_number] = len(self.slots)
                self.slots.append(slot._replace(categories=None))

        features, codes, values = map(np.concatenate, zip(*self._changes_by(slot, cells, low, high), strict=True))
        order = np.argsort(features, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(features[order])) + 1) if len(order) else ():
            if not is_number[feature := int(features[group[0]])]:
                self.source[feature], self._changes[feature] = place, (codes[group], values[group])

    def _changes_by(self, slot: Slot, cells: list[Any], low: int, high: int) -> Iterator[tuple[np.ndarray, ...]]:
        size = max(1, _BLOCK_CELLS // self.count)
        for start in range(low, high + 1, size):
            part = cells[start : min(start + size, high + 1)]
            values = self.read(self.rows(len(part), {slot.column: part}))
            rows, features = np.nonzero(_differs(values, self.base))
            yield features, rows + start, values[rows, features]

    def _find_ranges(self) -> None:
        """How far each number can go before a feature of it is one that the last step refuses."""
        places = self.numbers
        keys = [self.slots[place].column for place in places]
        own = np.flatnonzero(np.isin(self.source, places))
        takes_infinity = bool(self._ensemble and self._ensemble.takes_infinity)

        def are_taken(sign: int, inputs: np.ndarray) -> np.ndarray:
            values = self.read(self.rows(len(inputs), dict(zip(keys, sign * inputs.T, strict=True))), own)
            is_refused = (np.isnan(values) if takes_infinity else ~np.isfinite(values)) & np.isfinite(self.base[own])
            return np.column_stack([~is_refused[:, self.source[own] == place].any(axis=1) for place in places])

        start = np.array([float(self._fillers[key]) for key in keys])
        largest = np.array(
            [_largest("float32" if key in self._narrow else self._table.narrow_dtype(key)) for key in keys]
        )
        for end, sign in (("low", -1), ("high", 1)):
            found = sign * _last(partial(are_taken, sign), sign * start, largest, _ROWS_A_RUN)
            unbounded = dict.fromkeys(compress(keys, abs(found) == largest), sign * np.inf)
            endless = self._accepted(unbounded)
            for place, key, value in zip(places, keys, found.tolist(), strict=True):
                limit: dict[str, Any] = {end: sign * np.inf if key in endless else value}
                self.slots[place] = self.slots[place]._replace(**limit)


def _as_matrix(table: Any) -> np.ndarray:
    """A booster reads a pandas Categorical as its codes."""
    if not hasattr(table, "columns"):
        return np.asarray(table)
    columns = (table.iloc[:, place] for place in range(table.shape[1]))
    coded = (column.cat.codes.replace(-1, np.nan) if hasattr(column, "cat") else column for column in columns)
    return np.column_stack([np.asarray(column, float) for column in coded])


def _largest(dtype: str | None) -> float:
    """The last float64 that a narrower float holds as a finite number."""
    if not dtype:
        return LARGEST
    most = np.finfo(dtype).max
    return float(np.nextafter(float(most) + float(most - np.nextafter(most, -most)) / 2, 0))


def _differs(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    differs: np.ndarray = (values != other) & ~(np.isnan(values) & np.isnan(other))
    return differs


def _last(holds: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray, tries: int) -> np.ndarray:
    """The last float of each range for which `holds` does, given that it does for `low`.

    All are searched at once: `holds` is given a row for each of the `tries` that a round makes.
    """
    top = np.uint64(1 << 63)

    def as_floats(places: np.ndarray) -> np.ndarray:
        return np.where(places >= top, places ^ top, ~places).view(np.float64)

    # Each float's place among all floats.
    good, last = (np.where(bits >= top, ~bits, bits | top) for bits in (low.view(np.uint64), high.view(np.uint64)))
    steps, each, one = np.arange(1, tries + 1, dtype=np.uint64)[:, np.newaxis], np.arange(len(low)), np.uint64(1)
    while (good < last).any():
        tried = np.minimum(good + steps * ((last - good) // np.uint64(tries + 1) + one), last)
        held = np.logical_and.accumulate(holds(as_floats(tried)) | (tried == good)).sum(axis=0)
        good, last = np.vstack([good, tried])[held, each], np.vstack([tried - one, last])[held, each]
    return as_floats(good)
