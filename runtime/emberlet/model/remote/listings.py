"""What the stores that can list a folder have in common."""

import re
from collections import defaultdict
from collections.abc import Sized
from typing import NamedTuple

from emberlet.model.config import CONFIG_FILE
from emberlet.model.engine_files import marks_a_model
from emberlet.model.manifest import MANIFEST_FILE
from emberlet.model.remote.errors import DownloadError
from emberlet.model.remote.transfer import fingerprint
from emberlet.settings import Settings

CHANGED = "it changed during the download"


class Listed(NamedTuple):
    name: str  # below the folder; empty for a file that the URL itself names
    size: int
    stamp: str  # changes when the file is written


def versions_among(files: list[Listed], url: str) -> dict[int, tuple[str, str]]:
    if any(_is_own_file(file.name) for file in files):
        return {}
    folders = defaultdict(list)
    for file in files:
        if match := re.match(r"([0-9]+)/", file.name):
            folders[match[1]].append(file)
    versions: dict[int, tuple[str, str]] = {}
    for folder, held in folders.items():
        location = f"{url.removesuffix('/')}/{folder}/"
        if (number := int(folder)) in versions:
            raise DownloadError(f"{versions[number][0]} and {location} are both version {number}")
        versions[number] = location, fingerprint(held)
    return versions


def check_count(files: Sized, noun: str, settings: Settings) -> None:
    if len(files) > settings.max_archive_files:
        raise DownloadError(f"it has more than {settings.max_archive_files:,} {noun} (--max-archive-files)")


def _is_own_file(name: str) -> bool:
    return ("/" not in name and marks_a_model(name)) or name in (CONFIG_FILE, MANIFEST_FILE, "handler.py")
