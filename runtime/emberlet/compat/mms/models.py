"""The models that `load_models` or `--models` names."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet.core.logs import log
from emberlet.model import remote
from emberlet.model.config import CONFIG_FILE, check_name
from emberlet.model.folder import visible_entries
from emberlet.model.specs import ModelSpec

_ARCHIVES = (".mar", ".model")
_NAMING_FILES = ("MANIFEST.json", CONFIG_FILE)


def start_up_models(entries: Iterable[str], store: str | None) -> list[ModelSpec]:
    """Each entry is `[NAME=]URL`, `[NAME=]PATH` within the store, or `ALL`."""
    specs = []
    for entry in filter(None, map(str.strip, entries)):
        if entry.upper() != "ALL":
            specs.append(_spec(entry, store))
        elif store:
            found = (each for each in visible_entries(Path(store)) if each.is_dir() or each.suffix in _ARCHIVES)
            specs += [ModelSpec(str(path), _file_name(path), path.name) for path in found]
        else:
            log.warning("ALL loads nothing, because there is no model store")
    return specs


def _spec(entry: str, store: str | None) -> ModelSpec:
    named = re.fullmatch(r"([^=/:]*)=(.*)", entry)  # a URL may have an = of its own
    name, url = (named[1].strip(), named[2].strip()) if named else ("", entry)
    if not url:
        raise EmberletError(f"{entry!r} names no model")
    if name:
        check_name(name)
    if remote.is_remote(url):
        return ModelSpec(url, name or None)
    if not store:
        raise EmberletError("--model-store is required to load model locally.")
    path = Path(store, url.lstrip("/"))  # for MMS, even an absolute path was inside the store
    if os.path.isabs(url) and not os.path.exists(path):
        path = Path(url)
    return ModelSpec(str(path), name or _file_name(path), url)


def _file_name(path: Path) -> str | None:
    """The name that MMS made from a file's, for a model that does not name itself."""
    import zipfile

    if os.path.isdir(path):
        files = [file.name for pattern in ("*", "*/*.json", "*/MAR-INF/*") for file in path.glob(pattern)]
    else:
        try:
            with zipfile.ZipFile(path) as archive:
                files = archive.namelist()
        except (OSError, zipfile.BadZipFile):  # its load will tell what it is
            return None
    if any(file.endswith(_NAMING_FILES) for file in files):
        return None
    stem = path.stem if path.suffix in _ARCHIVES else path.name
    return re.sub(r"\W", "_", stem, flags=re.ASCII).lstrip("_") or None
