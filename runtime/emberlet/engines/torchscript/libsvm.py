"""LIBSVM lines, as the tensors that a module for sparse rows takes."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from emberlet.codecs.numbers import is_number
from emberlet.core.errors import InputError, brief

_VALUE = r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)"
_PLAIN = re.compile(rf"()(\d{{1,18}}):{_VALUE}", re.ASCII)
_WITH_FIELD = re.compile(rf"(\d{{1,18}}):(\d{{1,18}}):{_VALUE}", re.ASCII)
_NUMBER = r"[+-]?+\d++(?:\.\d*+)?+(?:[eE][+-]?\d++)?+"
# A line as programs write it, by whether it has fields. The group holds all but its label.
_USUAL_LINES = [re.compile(rf"{_NUMBER}((?: (?:\d{{1,9}}+:){{{n}}}{_NUMBER})++)", re.ASCII) for n in (1, 2)]
_LARGEST = float(np.finfo(np.float32).max)


class Entries(NamedTuple):
    """One item for each feature of each line, in the order written, which a module may depend on."""

    rows: np.ndarray
    features: np.ndarray  # from 0
    values: np.ndarray
    fields: np.ndarray


def parse_lines(lines: Iterable[str], *, has_fields: bool, most_features: int | None, first: int = 1) -> Entries:
    """A line's label is not used, and may be left out. `first` is the index that the first feature is written with."""
    if entries := _plain_entries(lines := list(lines), has_fields, most_features, first):
        return entries
    pattern, form = (_WITH_FIELD, "field:index:value") if has_fields else (_PLAIN, "index:value")
    rows, features, values, fields = [], [], [], []
    for number, line in enumerate(lines):
        if len(line.strip().splitlines()) != 1:
            raise InputError(f"instance {number} is {brief(line)}; expected one line: a label, then {form} pairs")
        words = line.partition("#")[0].split()
        for word in words[1:] if words and is_number(words[0]) else words or [line]:
            if not (match := pattern.fullmatch(word)):
                raise InputError(f"instance {number} has {brief(word)}, which is not {form}")
            index, value = int(match[2]), float(match[3])
            if index < first or (most_features and index >= first + most_features):
                known = f"are {first} to {first + most_features - 1}" if most_features else f"start at {first}"
                raise InputError(f"instance {number} has the index {index}; the model's {known}")
            if abs(value) > _LARGEST:
                raise InputError(f"instance {number} has {brief(word)}, whose value is out of range for float32")
            rows.append(number)
            features.append(index - first)
            values.append(value)
            fields.append(int(match[1] or 0))
    return Entries(
        np.array(rows, np.int64), np.array(features, np.int64), np.array(values, np.float32), np.array(fields, np.int64)
    )


def _plain_entries(lines: list[str], has_fields: bool, most_features: int | None, first: int) -> Entries | None:
    """A quick way for usual lines that are all valid. None for any others."""
    pairs = [match[1] for match in map(_USUAL_LINES[has_fields].fullmatch, lines) if match]
    if not 0 < len(lines) == len(pairs):
        return None
    words = chain.from_iterable(text.replace(":", " ").split() for text in pairs)
    *fields, indices, values = np.fromiter(map(float, words), np.float64).reshape(-1, 2 + has_fields).T
    features = indices.astype(np.int64) - first
    if features.min() < 0 or features.max() >= (most_features or np.inf) or abs(values).max() > _LARGEST:
        return None
    rows = np.arange(len(lines)).repeat([text.count(" ") for text in pairs])
    return Entries(rows, features, values.astype(np.float32), fields[0].astype(np.int64) if fields else 0 * rows)
