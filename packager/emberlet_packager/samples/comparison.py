"""Compares two answers. Fractions may differ by a tolerance; nothing else may."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.numbers import parse_number
from emberlet.core.errors import InputError, brief
from emberlet.settings import Settings
from emberlet_packager.samples.running import Answer

_SETTINGS = Settings(max_nesting_levels=200)
_RANKED = ({"label", "score"}, {"index", "score"}, {"index", "score", "text"})


class Difference(NamedTuple):
    size: float  # the least tolerance that allows it
    message: str


def first_difference(answer: Answer, expected: bytes, tolerance: float) -> str | None:
    if answer.body == expected:
        return None
    try:
        wanted = _value(Answer(expected, answer.content_type))
    except InputError as error:
        return f"the expected answer is not {answer.content_type}: {error}"
    differences = _differences(_value(answer), wanted, "$")
    return next((difference.message for difference in differences if difference.size > tolerance), None)


def largest_difference(answer: Answer, expected: Answer) -> Difference:
    """Ranked labels and passages are matched by name and by index, since near ties may change places."""
    return max(_differences(_value(answer), _value(expected), "$", by_label=True), default=Difference(0, ""))


def _value(answer: Answer) -> Any:
    body = Body(answer.body, answer.content_type, _SETTINGS)
    value = body.decode()
    if body.format == codecs.CSV:
        table = value.table(allow_missing=True)
        return [[_cell(text) for text in table.row(index)] for index in range(len(table.lines))]
    if body.format == codecs.TEXT:
        return value.rstrip("\r\n")
    return value.tolist() if body.format == codecs.NPY else value


def _cell(text: str) -> Any:
    try:
        return parse_number(text)
    except ValueError:
        return text


def _differences(actual: Any, expected: Any, place: str, *, by_label: bool = False) -> Iterator[Difference]:
    if by_label and (ours := _scores(actual)) and (theirs := _scores(expected)):
        # A label that is not listed scored no more than the last that is.
        actual = dict.fromkeys(theirs, min(ours.values())) | ours
        expected = dict.fromkeys(ours, min(theirs.values())) | theirs
    if isinstance(actual, dict) and isinstance(expected, dict):
        if actual.keys() != expected.keys():
            yield Difference(math.inf, f"{place} has the keys {brief(list(actual))}, not {brief(list(expected))}")
        else:
            for key in actual:
                yield from _differences(actual[key], expected[key], f"{place}.{key}", by_label=by_label)
    elif isinstance(actual, list) and isinstance(expected, list):
        if len(actual) != len(expected):
            yield Difference(math.inf, f"{place} has {len(actual)} items, not {len(expected)}")
        else:
            for index, pair in enumerate(zip(actual, expected, strict=True)):
                yield from _differences(*pair, f"{place}[{index}]", by_label=by_label)
    elif size := _distance(actual, expected):
        yield Difference(size, f"{place} is {brief(actual)}, not {brief(expected)}")


def _scores(value: Any) -> dict[str, float]:
    if type(value) is list and all(type(item) is dict and item.keys() in _RANKED for item in value):
        scores = {str(item.get("label", item.get("index"))): item["score"] for item in value}
        scores = {name: score for name, score in scores.items() if type(score) is float}
        return scores if len(scores) == len(value) else {}
    return {}


def _distance(actual: Any, expected: Any) -> float:
    """Absolute up to 1, and relative beyond."""
    if type(expected) is float and not math.isfinite(expected) and actual is None:  # strict JSON's spelling
        return 0
    if type(actual) is float and type(expected) in (int, float):
        if math.isfinite(actual) and math.isfinite(expected):
            return float(abs(actual - expected) / max(1, abs(actual), abs(expected)))
        if math.isnan(actual) and math.isnan(expected):
            return 0
    return 0 if actual == expected and isinstance(actual, bool) == isinstance(expected, bool) else math.inf
