"""Reads the files that publishers put beside a model."""

import json
from pathlib import Path
from typing import Any, Protocol

from emberlet.core.errors import ModelError, brief
from emberlet.core.registry import TASK_FILES
from emberlet.core.text import decode_text


class Folder(Protocol):
    @property
    def path(self) -> Path: ...


def read_text(model: Folder, name: str) -> str | None:
    assert name in TASK_FILES, "a file that is not listed would be missing after a download or a pack"
    try:
        return decode_text((model.path / name).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise ModelError(f"{name} cannot be read: {error}") from None


def read_json(model: Folder, name: str, kind: type) -> Any:
    if (text := read_text(model, name)) is None:
        return None
    try:
        value = json.loads(text)  # Python's own, since transformers writes Infinity and very large integers
    except ValueError as error:
        raise ModelError(f"{name} is not valid JSON: {error}") from None
    if type(value) is not kind:
        raise ModelError(f"{name} must hold a JSON {'object' if kind is dict else 'array'}")
    return value


class SideFile:
    """A JSON object. It is empty if the file is absent, and a null is an absent key."""

    def __init__(self, model: Folder, name: str) -> None:
        self.name = name
        values = read_json(model, name, dict) or {}
        self.values: dict[str, Any] = {key: value for key, value in values.items() if value is not None}

    def get(self, key: str, *kinds: type) -> Any:
        value = self.values.get(key)
        if value is not None and type(value) not in kinds:
            raise ModelError(f"{self.name}: {key} cannot be {brief(value)}")
        return value
