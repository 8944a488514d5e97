"""Finds what the user's own transformers take, by calling them on one made-up row. They keep no record of it."""

from collections.abc import Iterator
from itertools import chain, combinations, islice, product
from typing import Any

import numpy as np
import pandas as pd

from emberlet.engines.sklearn.columns import Learned, is_opaque, parts_of, positions, steps_of

_MOST_COLUMNS = 64
_MOST_TRIES = 300
_NUMBER, _ODD, _BIG, _WORD = 2.0, -12345.678, 2**60 + 1, "a"
_ISO = "2024-03-15 13:45:30"
_MOMENT, _OTHER_MOMENT = pd.Timestamp(_ISO), pd.Timestamp("2019-11-03 04:10:05")
_ZONED = _MOMENT.tz_localize("+02:00")
_GUESSES = {"category": _WORD, "text": _WORD, "datetime": _MOMENT, "boolean": True, "integer": 2}


def refined(estimator: Any, columns: dict[str, Learned]) -> dict[str, Learned]:
    found = dict(columns)
    for step, names, is_flat in _own_steps(estimator, list(columns), is_flat=False):
        if len(names) <= _MOST_COLUMNS:
            probe = _Probe(step, {name: found[name] for name in names}, is_flat)
            found |= {name: probe.learn(name, found[name]) for name in names}
    return found


def _own_steps(step: Any, names: list[str], *, is_flat: bool) -> Iterator[tuple[Any, list[str], bool]]:
    """Those that get the caller's columns as they are. A flat one gets a Series."""
    if hasattr(step, "steps"):
        for first in steps_of(step)[:1]:
            yield from _own_steps(first, names, is_flat=is_flat)
    elif is_opaque(step):
        if names and step not in ("drop", "passthrough"):
            yield step, names, is_flat
    elif hasattr(step, "transformers_"):
        for _, part, chosen in step.transformers_:
            taken = [names[place] for place in positions(step, chosen, len(names))]
            yield from _own_steps(part, taken, is_flat=np.isscalar(chosen))
    else:
        for part in parts_of(step):
            if getattr(part, "n_features_in_", len(names)) == len(names):
                yield from _own_steps(part, names, is_flat=is_flat)


class _Probe:
    def __init__(self, step: Any, columns: dict[str, Learned], is_flat: bool) -> None:
        self._call: Any = getattr(step, "transform", None) or getattr(step, "predict", None)
        self._is_flat = is_flat
        guess = {name: _guess(learned) for name, learned in columns.items()}
        doubtful = [name for name, learned in columns.items() if learned.kind == "unknown"] or list(columns)
        others = (_MOMENT, _ISO, _WORD, _ZONED, _NUMBER)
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
        rows = (guess | change for change in islice(changes, _MOST_TRIES))
        self._row = next((row for row in rows if not isinstance(self._run(row), Exception)), None)

    def learn(self, name: str, guess: Learned) -> Learned:
        if self._row is None:
            return guess
        number, word, moment = (self._answer(name, value) for value in (_NUMBER, _WORD, _MOMENT))
        takes_numbers, takes_words = type(number) is str, type(word) is str
        if not takes_words and (date := self._as_date(name, moment, takes_numbers)):
            return date._replace(gaps=guess.gaps)
        if guess.kind in ("category", "text") and type(self._answer(name, _guess(guess))) is str:
            return guess
        if not takes_numbers:
            is_text = isinstance(self._row[name], str)
            return Learned("category", gaps=guess.gaps) if is_text else guess
        if guess.kind != "unknown" and _hands_on(self._run(self._row | {name: _ODD}), name, _ODD):
            return guess
        if takes_words:
            return guess if guess.kind == "datetime" else Learned("unknown", gaps=guess.gaps)
        if guess.kind == "integer":
            return guess
        exact, rounded = self._answer(name, _BIG), self._answer(name, _BIG - 1)
        return Learned("integer" if type(exact) is str and exact != rounded else "number", gaps=guess.gaps)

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
        cells = np.asarray(result.toarray() if hasattr(result, "toarray") else result, object)
        return repr(cells.tolist())

    def _run(self, row: dict[str, Any]) -> Any:
        frame = pd.DataFrame({name: [value] for name, value in row.items()})
        try:
            with np.errstate(all="ignore"):
                return self._call(frame.iloc[:, 0] if self._is_flat else frame)
        except Exception as error:  # the user's code may fail in any way
            return error


def _guess(learned: Learned) -> Any:
    return learned.values[0] if learned.values else _GUESSES.get(learned.kind, _NUMBER)


def _hands_on(result: Any, name: str, value: Any) -> bool:
    is_column = isinstance(result, pd.DataFrame) and list(result.columns).count(name) == 1
    return is_column and repr(result[name].tolist()) == repr([value])
