"""What a request may choose, and the type of each choice. A task's row lists those that it takes."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from emberlet.core.errors import InputError, brief, unknown_name
from emberlet.handlers.base import Schema, array_of

ALL = sys.maxsize


class Options(NamedTuple):
    """None leaves the choice to the model."""

    truncate: bool = True
    truncation_direction: str | None = None
    top_k: int | None = None
    raw_scores: bool | None = None
    function_to_apply: str | None = None
    return_text: bool = False
    normalize: bool | None = None
    dimensions: int | None = None
    prompt_name: str | None = None
    candidate_labels: Sequence[str] = ()
    hypothesis_template: str = "This example is {}."
    multi_label: bool = False
    aggregation_strategy: str = "simple"
    ignore_labels: Sequence[str] = ("O",)
    stride: int | None = None
    max_answer_len: int = 15
    handle_impossible_answer: bool = False
    align_to_words: bool = True
    max_seq_len: int | None = None
    doc_stride: int | None = None


class _Type(NamedTuple):
    expected: str
    schema: Schema
    read: Callable[[Any], Any]  # gives None for a value that does not fit


def _number(least: int) -> _Type:
    schema = {"type": "integer", "minimum": least}
    return _Type(f"a whole number from {least} up", schema, lambda x: x if type(x) is int and x >= least else None)


def _choice(*names: str) -> _Type:
    def read(value: Any) -> str | None:
        return value.lower() if type(value) is str and value.lower() in names else None

    return _Type(" or ".join(f'"{name}"' for name in names), {"type": "string", "enum": list(names)}, read)


def _labels(value: Any) -> list[str] | None:
    if type(value) is str:
        return [label for part in value.split(",") if (label := part.strip())]
    return value if type(value) is list and all(type(label) is str for label in value) else None


_STRING: Schema = {"type": "string"}
_COUNT = _number(1)
_FLAG = _Type("true or false", {"type": "boolean"}, lambda x: x if type(x) is bool else None)
_TEXT = _Type("a string", _STRING, lambda x: x if type(x) is str else None)
_TEMPLATE = _Type("a string with one {}", _STRING, lambda x: x if type(x) is str and x.count("{}") == 1 else None)
_LABELS = _Type("a list of strings, or one with commas between them", {"anyOf": [array_of(_STRING), _STRING]}, _labels)
_OVERLAP = _number(0), "How many tokens neighbouring windows share"
_OPTIONS: dict[str, tuple[_Type, str]] = {
    "truncate": (_FLAG, "If false, a text that would be cut is an error"),
    "truncation_direction": (_choice("right", "left"), "The side of a long text that is cut"),
    "top_k": (_COUNT._replace(schema={"type": ["integer", "null"], "minimum": 1}), "How many of the best; null is all"),
    "raw_scores": (_FLAG, "True gives logits, and false scores from 0 to 1; by default, the model's own"),
    "function_to_apply": (_choice("softmax", "sigmoid", "none"), "In place of the model's own activation"),
    "return_text": (_FLAG, "Whether each score comes with its text"),
    "normalize": (_FLAG, "Whether vectors have a length of 1; by default, as the model's files say"),
    "dimensions": (_COUNT, "Keeps a vector's first numbers, before it is normalised"),
    "prompt_name": (_TEXT, "One of the model's prompts, which goes before each text"),
    "candidate_labels": (_LABELS, "The labels to choose among"),
    "hypothesis_template": (_TEMPLATE, "The sentence that a label is put into"),
    "multi_label": (_FLAG, "Whether each label is scored by itself"),
    "aggregation_strategy": (_choice("simple", "first", "average", "max"), "How a word's tokens agree on a label"),
    "ignore_labels": (_LABELS, "The groups that are left out"),
    "stride": _OVERLAP,
    "max_answer_len": (_COUNT, "The most tokens in an answer"),
    "handle_impossible_answer": (_FLAG, "Whether the answer may be empty"),
    "align_to_words": (_FLAG, "Whether an answer is widened to whole words"),
    "max_seq_len": (_COUNT, "The tokens in a window, with the question's"),
    "doc_stride": _OVERLAP,
}
_WORDS = {"true": True, "false": False, "null": None}


def read_options(given: Mapping[str, Any], names: Collection[str]) -> Options:
    values = {}
    for name, value in given.items():
        if name not in names:
            raise InputError(unknown_name("key", name, ["inputs", *names]))
        if value is not None:
            values[name] = read_option(name, value)
        elif name == "top_k":
            values[name] = ALL
    return Options(**values)


def read_option(name: str, value: Any) -> Any:
    kind, _ = _OPTIONS[name]
    if (read := kind.read(value)) is None:
        raise InputError(f"{name} must be {kind.expected}, not {brief(value)}")
    return read


def from_fields(name: str, fields: Sequence[bytes]) -> Any:
    """An option's value from a query or a form, where all is text and a list may repeat its name."""
    kind = _OPTIONS[name][0] if name in _OPTIONS else _TEXT
    *others, text = (field.decode(errors="replace") for field in fields)
    if kind in (_TEXT, _TEMPLATE, _LABELS):
        return [*others, text] if others and kind is _LABELS else text
    return int(text) if fields[-1].isdigit() and len(text) < 10 else _WORDS.get(text.lower(), text)


def schemas(names: Collection[str]) -> dict[str, Schema]:
    return {name: _OPTIONS[name][0].schema | {"description": _OPTIONS[name][1]} for name in names}
