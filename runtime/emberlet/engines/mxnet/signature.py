"""signature.json, which gives the input shapes that a checkpoint lacks."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from emberlet.core.errors import ModelError, brief
from emberlet.core.text import decode_text

SIGNATURE_FILE = "signature.json"


class Declared(NamedTuple):
    inputs: dict[str, tuple[int, ...]]  # the first axis is the batch, and 0 is any size
    outputs: list[str]


def read_declared(folder: Path, graph_inputs: Sequence[str]) -> Declared:
    file = folder / SIGNATURE_FILE
    if not file.is_file():
        example = {"inputs": [{"data_name": name, "data_shape": [0, 3, 224, 224]} for name in graph_inputs[:4]]}
        raise ModelError(
            f"a checkpoint needs {SIGNATURE_FILE} beside it. Write this, with the real shapes (0 is any size): "
            f"{json.dumps(example)}"
        )
    try:
        document = json.loads(decode_text(file.read_bytes()))
        if type(document) is not dict or not document.get("inputs"):
            raise ValueError('it must be an object with a list of "inputs"')
        inputs = {entry["data_name"]: _shape(entry) for entry in _entries(document, "inputs")}
        return Declared(inputs, [entry["data_name"] for entry in _entries(document, "outputs")])
    except ValueError as error:
        raise ModelError(f"{SIGNATURE_FILE} cannot be read: {error}") from None


def _entries(document: dict[str, Any], side: str) -> list[dict[str, Any]]:
    entries = document.get(side, [])
    if type(entries) is not list or not all(type(e) is dict and type(e.get("data_name")) is str for e in entries):
        raise ValueError(f'"{side}" must be a list of objects that each have a "data_name"')
    if len({entry["data_name"] for entry in entries}) < len(entries):
        raise ValueError(f'"{side}" holds the same name twice')
    return entries


def _shape(entry: dict[str, Any]) -> tuple[int, ...]:
    shape = entry.get("data_shape", entry.get("shape"))
    if type(shape) is not list or not shape or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f'the "data_shape" of {entry["data_name"]!r} must be a list of sizes, not {brief(shape)}')
    return tuple(shape)
