"""Tells the boosters' files from other JSON and text, with no library."""

import re
from pathlib import Path

from emberlet.core.text import decode_lossy


def is_xgboost(file: Path) -> bool:
    return bool(re.match(r'\s*\{\s*"learner"\s*:\s*\{\s*"attributes"', _start(file)))


def is_lightgbm(file: Path) -> bool:
    return bool(re.match(r"tree\s+version=v\d", _start(file)))


def _start(file: Path) -> str:
    if not file.is_file():
        return ""
    with file.open("rb") as stream:
        return decode_lossy(stream.read(256))
