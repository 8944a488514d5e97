"""Multi Model Server's archives: with a 1.0 manifest, with a 0.4 one, or with none."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from emberlet.core.errors import ModelError
from emberlet.core.text import decode_lossy, decode_text
from emberlet.model.config import CONFIG_FILE, read_config
from emberlet.model.folder import DEFAULT_HANDLER_FILE, ModelFolder, visible_entries
from emberlet.model.manifest import MANIFEST_FILE, InvalidManifest
from emberlet.model.script import CODE_FOLDER
from emberlet.settings import Settings
from emberlet.settings.sagemaker import warn_once

LEGACY_MANIFEST_FILE = "MANIFEST.json"
KEPT_MANIFEST_FILE = "MAR-INF/MMS.json"  # where `pack` keeps a 1.0 manifest, since it writes its own
RUNTIMES = ("python", "python2", "python3")

_LEGACY_KEYS = re.compile(r'"Model(-Archive-Version)?"\s*:')
_TORCHSERVE_KEYS = {"archiverVersion", "createdOn", "serializedFile"}


class InvalidModel(ModelError):
    """Its message starts with Multi Model Server's own words."""


class Archive(NamedTuple):
    """What the manifest says."""

    name: str | None = None
    handler: str | None = None
    runtime: str | None = None
    version: str | None = None
    engine: str | None = None
    is_legacy: bool = False
    document: dict[str, Any] | None = None


class EntryPoint(NamedTuple):
    """A handler string, taken apart."""

    module: str
    attribute: str
    search: tuple[Path, ...]  # folders to import from, in order

    @property
    def file(self) -> Path | None:
        """None for a module that is installed, or missing."""
        stems = (folder.joinpath(*self.module.split(".")) for folder in self.search)
        forms = (form for stem in stems for form in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))
        return next(filter(os.path.isfile, forms), None)


def entry_point_of(model: ModelFolder) -> EntryPoint:
    location, _, attribute = (model.config.handler or "").strip().partition(":")
    folder, slash, module = location.removesuffix(".py").rpartition("/")
    if not all(module.split(".")):
        raise ModelError(f"the handler {model.config.handler!r} names no module: write it as FILE.py:FUNCTION")
    search = dict.fromkeys([model.path / (folder + slash), model.path])
    return EntryPoint(module, attribute or "handle", tuple(search))


def adopt(model: ModelFolder, settings: Settings) -> ModelFolder:
    in_dialect = settings.dialect.startswith("mms")
    if not model.manifest and (folder := _legacy_folder(model.path)) not in (None, model.path):
        model = model._replace(path=folder, config=model.config if model.config.handler else read_config(folder))
    archive = read_archive(model.path)
    if archive.document is None and model.config.style != "mms":
        if not in_dialect or model.config.style or model.config.task or (model.path / CONFIG_FILE).exists():
            return model
        if not (model.config.handler or settings.compat.get("mms_default_handler")) and _runs_without(model.path):
            return model

    def invalid(words: str, advice: str) -> InvalidModel:
        return InvalidModel(words if in_dialect else f"{words} {advice}")

    if archive.document is not None and archive.runtime not in RUNTIMES:
        raise invalid("Runtime is not defined or invalid.", f"In {MANIFEST_FILE} it must be python or python3.")
    if archive.runtime == "python2":
        warn_once(f"{model.name} was written for Python 2, and is tried on Python 3")
    handler = settings.compat.get("mms_service") or model.config.handler or archive.handler
    if not handler and archive.is_legacy:
        raise invalid(f"Missing Service entry in {LEGACY_MANIFEST_FILE}", "(under Model).")
    if not (handler := handler or settings.compat.get("mms_default_handler")):
        raise invalid("Model handler is not defined.", f'Set handler = "FILE.py:FUNCTION" in {CONFIG_FILE}.')
    name = (model.config.name or archive.name or model.name) if not model.manifest else model.name
    return model._replace(name=name, config=model.config._replace(style="mms", handler=handler))


def manifest_file(folder: Path) -> Path | None:
    """The manifest that was written for Multi Model Server."""
    if (kept := folder / KEPT_MANIFEST_FILE).is_file():
        return kept
    if (current := folder / MANIFEST_FILE).is_file() and "emberlet" not in _parse(current):
        return current
    return folder / LEGACY_MANIFEST_FILE if _is_legacy(folder) else None


def read_archive(folder: Path) -> Archive:
    if not (file := manifest_file(folder)):
        return Archive()
    document = _parse(file)
    if file.parent == folder:
        model, engines = _table(document, "Model"), _table(document, "Engine")
        engine = "MXNet" if type(engines.get("MXNet")) in (int, float) else None
        return Archive(
            _text(model, "Model-Name"), _text(model, "Service"), "python", "snapshot", engine, True, document
        )
    model = _table(document, "model")
    if _TORCHSERVE_KEYS & {*document, *model}:
        raise InvalidModel(
            "This is a TorchServe archive, which Emberlet does not run. Serve its TorchScript file directly, "
            f"or load its weights in a {DEFAULT_HANDLER_FILE}"
        )
    runtime = _text(document, "runtime") if "runtime" in document else "python"
    name, handler, version = (_text(model, key) for key in ("modelName", "handler", "modelVersion"))
    return Archive(name, handler, runtime, version, _text(_table(document, "engine"), "engineName"), False, document)


def _legacy_folder(folder: Path) -> Path | None:
    if _is_legacy(folder):
        return folder
    if (folder / CONFIG_FILE).exists() or (folder / DEFAULT_HANDLER_FILE).exists():
        return None  # a model of Emberlet's, which merely keeps an old one
    return next(filter(_is_legacy, visible_entries(folder)), None)


def _is_legacy(folder: Path) -> bool:
    """Other tools also have files called MANIFEST.json."""
    file = folder / LEGACY_MANIFEST_FILE
    return file.is_file() and _LEGACY_KEYS.search(decode_lossy(file.read_bytes())) is not None


def _runs_without(folder: Path) -> bool:
    """Whether a folder that names no handler is a model of another style."""
    if (native := folder / DEFAULT_HANDLER_FILE).is_file():
        return not re.search(rb"\bdef +handle\b", native.read_bytes())
    return (folder / CODE_FOLDER).is_dir() or not any(folder.glob("*.py"))


def _parse(file: Path) -> dict[str, Any]:
    try:
        document = orjson.loads(decode_text(file.read_bytes()))
    except ValueError as error:
        raise InvalidManifest(f"{file.name} cannot be read: {error}") from None
    if type(document) is not dict:
        raise InvalidManifest(f"{file.name} must hold a JSON object")
    return document


def _table(document: dict[str, Any], key: str) -> dict[str, Any]:
    return value if type(value := document.get(key)) is dict else {}


def _text(table: dict[str, Any], key: str) -> str | None:
    """Multi Model Server takes a number for a string."""
    return str(value) if type(value := table.get(key)) in (str, int, float) else None


def entry_file(model: ModelFolder) -> Path | None:
    return entry_point_of(model).file


def declared(folder: Path) -> tuple[str | None, str | None, str | None]:
    archive = read_archive(folder)
    return archive.version, archive.engine, archive.runtime


def package_behind(parts: list[str]) -> str:
    """The package that importing this dotted name needs. SingleNodeService needs none, wherever it is taken from."""
    needs_mxnet = parts[-1] != "SingleNodeService" and any(part.startswith(("mxnet", "gluon")) for part in parts)
    return "mxnet" if parts[0] == "mms" and needs_mxnet else parts[0]
