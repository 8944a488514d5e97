"""Finds what the user's own transformers take, by calling them on one made-up row. They keep no record of it."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain, combinations, islice, product
from typing import Any

import numpy as np
import pandas as pd

from emberlet.core.signature import ColumnKind
from emberlet.engines.tables.columns import Learned, in_pipeline, is_opaque, parts_of, positions, steps_of

_MOST_COLUMNS = 64
_MOST_TRIES = 300
_NUMBER, _ODD, _BIG, _WORD = 2.0, -12345.678, 2**60 + 1, "a"
_DIGITS = "2"
_CODES, _UNSEEN = range(10), 987_654  # what a mapping's keys are likely to be, and not to be
# How Python prints each type that pandas.read_csv gives.
_PRINTED: dict[ColumnKind, tuple[Any, str]] = {
    "boolean": (True, r"True|False"),
    "integer": (2, r"0|-?[1-9]\d*"),
    "number": (2.0, r"-?(0|[1-9]\d*)\.(0|\d*[1-9])|-?\d(\.\d+)?e[+-]\d\d+"),
}
_ISO = "2024-03-15 13:45:30"
_MOMENT, _OTHER_MOMENT = pd.Timestamp(_ISO), pd.Timestamp("2019-11-03 04:10:05")
_ZONED = _MOMENT.tz_localize("+02:00")
_GUESSES = {"category": _WORD, "text": _WORD, "datetime": _MOMENT, "boolean": True, "integer": 2}


def refined(estimator: Any, columns: dict[str, Learned]) -> dict[str, Learned]:
    found = dict(columns)
    for step, later, names, is_flat in _own_steps(estimator, [], list(columns), is_flat=False):
        if len(names) <= _MOST_COLUMNS:
            probe = _Probe(step, {name: found[name] for name in names}, is_flat)
            found |= {name: probe.learn(name, found[name]) for name in names}
            found |= probe.formatted({name: found[name] for name in names}, later)
        elif hasattr(step, "transform"):
            found |= {name: _untried(found[name]) for name in names}
    return found


def columns_taken(step: Any, following: Any) -> tuple[list[str], bool] | None:
    """The columns of a step that kept no record of them, and whether they are in their fitted order.

    They are those that the following step takes, less those that it makes, plus those that its errors ask for.
    """
    wanted = list(getattr(following, "feature_names_in_", ()))
    names = list(wanted)

    def probe(names: Sequence[str]) -> _Probe:
        return _Probe(step, dict.fromkeys(names, Learned("unknown")), is_flat=False)

    while (tried := probe(names)).result is None:
        if not tried.missing or len(names) > len(wanted) + _MOST_COLUMNS:
            return None
        names += tried.missing
    if not wanted:
        fits = np.shape(tried.result)[1:] in ((), (getattr(following, "n_features_in_", None),))
        return (names, False) if names and fits else None
    for name in wanted:
        if name in getattr(tried.without(name), "columns", ()):
            names.remove(name)
    # A step that hands its columns on in the order in which they came shows what that order was.
    forwards, backwards = (list(getattr(probe(order).result, "columns", ())) for order in (names, names[::-1]))
    kept = [name for name in backwards if name in names]
    return (names, kept == names[::-1]) if forwards == wanted else None


def _own_steps(
    step: Any, later: list[Any], names: list[str], *, is_flat: bool
) -> Iterator[tuple[Any, list[Any], list[str], bool]]:
    """Those that get the caller's columns as they are, each with the steps after it. A flat one gets a Series."""
    if hasattr(step, "steps"):
        for first in (steps := steps_of(step))[:1]:
            yield from _own_steps(first, steps[1:] + later, names, is_flat=is_flat)
    elif is_opaque(step):
        if names and step not in ("drop", "passthrough"):
            yield step, later, names, is_flat
    elif hasattr(step, "transformers_"):
        for _, part, chosen in step.transformers_:
            taken = [names[place] for place in positions(step, chosen, len(names))]
            yield from _own_steps(part, [], taken, is_flat=np.isscalar(chosen))
    else:
        for part in parts_of(step):
            if getattr(part, "n_features_in_", len(names)) == len(names):
                yield from _own_steps(part, [], names, is_flat=is_flat)


class _Probe:
    def __init__(self, step: Any, columns: dict[str, Learned], is_flat: bool) -> None:
        self._call: Any = getattr(step, "transform", None) or getattr(step, "predict", None)
        self._is_flat = is_flat
        self._is_transformer = hasattr(step, "transform")
        self.missing: dict[str, None] = {}  # the columns that its errors asked for
        guess = {name: _guess(learned) for name, learned in columns.items()}
        doubtful = [name for name, learned in columns.items() if learned.kind == "unknown"] or list(columns)
        others = (_MOMENT, _ISO, _WORD, _ZONED, _NUMBER, _DIGITS, True)
        changes = chain(
            [{}],
            (dict.fromkeys(doubtful, value) for value in others),
            ({name: value} for value in others for name in columns),
            (
                dict(zip(names, values, strict=True))
                for count in (2, 3, 4)
                for names in combinations(doubtful, count)
                for values in product(others[:2], repeat=count)
            ),
        )
        self._row, self.result = None, None
        for change in islice(changes, _MOST_TRIES):
            row = guess | change
            if not isinstance(result := self._run(row), Exception):
                self._row, self.result = row, result
                break
            self.missing = dict.fromkeys(name for name in _asked_for(result) if name not in row)
            if self.missing and not hasattr(step, "n_features_in_"):
                break

    def without(self, name: str) -> Any:
        """Its result, or its error, when that column is left out."""
        return self._run({key: value for key, value in (self._row or {}).items() if key != name})

    def learn(self, name: str, guess: Learned) -> Learned:
        if self._row is None:
            return _untried(guess) if self._is_transformer else guess
        number, word, moment = (self._answer(name, value) for value in (_NUMBER, _WORD, _MOMENT))
        takes_numbers, takes_words = type(number) is str, type(word) is str
        if not takes_words and (date := self._as_date(name, moment, takes_numbers)):
            return date._replace(gaps=guess.gaps)
        unknown, text = Learned("unknown", gaps=guess.gaps), Learned("category", gaps=guess.gaps)
        if guess.kind in ("category", "text") and type(self._answer(name, _guess(guess))) is str:
            if not takes_numbers:  # what it makes of the text need not be the text
                return guess if guess.kind == "text" or self._keeps(name, _guess(guess)) else text
            return self._as_category(name, guess) or (text if self._maps_digits(name) else unknown)
        if not takes_numbers:
            if isinstance(self._row[name], str):
                return text
            return unknown if guess.kind == "number" else guess  # booleans, or integers
        # The step may parse text such as "5.5%", and leave alone what is a number already.
        parses_text = (
            self._is_transformer and type(self._answer(name, _DIGITS)) is str and not self._keeps(name, _DIGITS)
        )
        if guess.kind != "unknown" and not parses_text and _hands_on(self._run(self._row | {name: _ODD}), name, _ODD):
            return guess
        if takes_words or parses_text:
            return guess if guess.kind == "datetime" else text if self._maps_digits(name) else unknown
        if guess.kind == "integer":
            return guess
        exact, rounded = self._answer(name, _BIG), self._answer(name, _BIG - 1)
        return Learned("integer" if type(exact) is str and exact != rounded else "number", gaps=guess.gaps)

    def formatted(self, columns: dict[str, Learned], later: list[Any]) -> dict[str, Learned]:
        """The numbers that it puts into text, each in the type whose text is most like the categories that follow."""
        row, found = dict(self._row or {}), {}
        for name, learned in columns.items():
            if row and learned.kind in ("number", "unknown") and not learned.is_formatted:
                as_int, as_float = (_cells_of(self._run(row | {name: value})) for value in (2, 2.0))
                if as_int and as_float and as_int != as_float:
                    lead = _likeness(as_float, later) - _likeness(as_int, later)
                    row[name] = 2.0 if lead > 0 else 2
                    dtype = np.dtype(type(row[name]) if lead else object)  # in doubt, each stays as it was written
                    found[name] = Learned("unknown", dtype=dtype, gaps=learned.gaps, is_formatted=True)
        return found

    def _as_category(self, name: str, guess: Learned) -> Learned | None:
        """For a step that takes numbers too, before an encoder that knows text. None if it recodes the column."""
        texts = [str(value) for value in guess.values if value != "nan"]
        for kind, (sample, pattern) in _PRINTED.items():
            is_printed = texts and all(re.fullmatch(pattern, text) for text in texts)
            if is_printed and self._cells_with(name, sample) == self._cells_with(name, str(sample)):
                gaps = guess.gaps or (np.nan,) * ("nan" in guess.values)
                return Learned(kind, dtype=np.dtype(type(sample)), gaps=gaps, is_formatted=True)
        if guess.kind == "text":
            return guess

        def known(value: Any) -> int:
            return sum(cell in texts for cell in self._cells_with(name, value))

        recodes_numbers = any(known(code) > known(str(code)) for code in _CODES)
        return guess if self._keeps(name, _guess(guess)) and not recodes_numbers else None

    def _maps_digits(self, name: str) -> bool:
        """Whether it knows some digits as text, as in {"1": 1, "3+": 3}, and none as numbers."""

        def knows(form: type) -> bool:
            unseen = self._answer(name, form(_UNSEEN))
            answers = (self._answer(name, form(code)) for code in _CODES)
            return any(type(answer) is str and answer != unseen for answer in answers)

        return knows(str) and not knows(int)

    def _keeps(self, name: str, value: Any) -> bool:
        """Whether the value is among its outputs, and of the same type."""
        return any(type(cell) is type(value) and cell == value for cell in self._cells_with(name, value))

    def _cells_with(self, name: str, value: Any) -> list[Any]:
        result = self._run((self._row or {}) | {name: value})
        is_column = isinstance(result, pd.DataFrame) and list(result.columns).count(name) == 1
        return _cells_of(result[[name]] if is_column else result)

    def _as_date(self, name: str, moment: str | Exception, takes_numbers: bool) -> Learned | None:
        text, zoned = self._answer(name, _ISO), self._answer(name, _ZONED)
        if text == moment != self._answer(name, _OTHER_MOMENT):
            # A number that it takes in another unit than pandas' default is what it was fitted on.
            return Learned("date text") if not takes_numbers or self._answer(name, _MOMENT.value) == moment else None
        if takes_numbers or type(text) is str or not (type(moment) is str or type(zoned) is str):
            return None
        if isinstance(text, ValueError):  # it parses text, in a format of its own
            return Learned("unknown")
        return Learned("datetime", time_zone="UTC" if type(zoned) is str and zoned != moment else None)

    def _answer(self, name: str, value: Any) -> str | Exception:
        """What the step makes of the value, in a form that can be compared."""
        result = self._run((self._row or {}) | {name: value})
        if isinstance(result, Exception):
            return result
        if _hands_on(result, name, value):
            result = result.drop(columns=name)
        return repr(_cells_of(result))

    def _run(self, row: dict[str, Any]) -> Any:
        frame = pd.DataFrame({name: [value] for name, value in row.items()})
        try:
            with np.errstate(all="ignore"):
                return self._call(frame.iloc[:, 0] if self._is_flat else frame)
        except Exception as error:  # the user's code may fail in any way
            return error


def _cells_of(result: Any) -> list[Any]:
    """Empty for an error."""
    if isinstance(result, Exception):
        return []
    cells = np.asarray(result.toarray() if hasattr(result, "toarray") else result, object).ravel()
    return [None if pd.isna(cell) is True else cell for cell in cells]


def _likeness(cells: list[Any], later: list[Any]) -> float:
    """How much the texts among a step's outputs look like the categories that the later steps learned of them."""

    def form(text: str) -> str:
        return re.sub(r"[1-9]\d*|(?<![.\d])0", "1", text)

    if getattr(later[0] if later else None, "n_features_in_", None) != len(cells):
        return 0
    return sum(
        max((SequenceMatcher(None, form(cell), known).ratio() for known in {form(str(v)) for v in values}), default=0)
        for cell, (_, values, *_) in zip(cells, in_pipeline(later, len(cells)), strict=True)
        if isinstance(cell, str)
    )


def _untried(guess: Learned) -> Learned:
    """What a later step takes says little of what the user's step was given."""
    has_digits = any(re.fullmatch(r"[\d.]+", str(value)) for value in guess.values)
    is_doubtful = guess.kind == "number" or (guess.kind == "category" and not has_digits)
    return Learned("unknown", gaps=guess.gaps) if is_doubtful else guess


def _asked_for(error: Exception) -> list[str]:
    """The columns that pandas says are not there."""
    if isinstance(error, AttributeError):
        return [error.name] if isinstance(error.obj, pd.DataFrame) and error.name else []
    if not (isinstance(error, KeyError) and error.args and isinstance(text := error.args[0], str)):
        return []
    listed = re.search(r"(?s)\[('.*')\](?:,\s+dtype=| not in index| not found in axis)", text)
    return re.findall(r"'([^']*)'", listed[1]) if listed else [text]


def _guess(learned: Learned) -> Any:
    return learned.values[0] if learned.values else _GUESSES.get(learned.kind, _NUMBER)


def _hands_on(result: Any, name: str, value: Any) -> bool:
    is_column = isinstance(result, pd.DataFrame) and list(result.columns).count(name) == 1
    return is_column and repr(result[name].tolist()) == repr([value])
