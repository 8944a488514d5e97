"""Opens a model file, folder or archive as a folder on disk, without running any of it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from emberlet.core import registry
from emberlet.core.errors import ModelError, listing
from emberlet.core.registry import ENGINE_BY_SUFFIX
from emberlet.model import remote
from emberlet.model.config import CONFIG_FILE, Config, Overrides, check_name, name_from, path_inside, read_config
from emberlet.model.engine_files import (
    OTHER_FRAMEWORKS,
    SUFFIXES,
    detected_files,
    engine_of,
    find_engine,
    marks_a_model,
)
from emberlet.model.manifest import MANIFEST_FILE, Manifest, read_manifest
from emberlet.model.own_task import admit_download, export_first, with_own_task
from emberlet.model.script import CODE_FOLDER, DEFAULT_PROGRAM, find_script, is_code_folder
from emberlet.model.specs import ModelSpec
from emberlet.model.versions import list_versions, local_path
from emberlet.settings import Settings

DEFAULT_HANDLER_FILE = "handler.py"

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".mar", ".model", ".zip")
_NAME_ENDINGS = (*ARCHIVE_SUFFIXES, *ENGINE_BY_SUFFIX, ".json", ".txt")
_IGNORED = ("__MACOSX", "lost+found")
_TRAINER_STATE = ("optimizer.pt", "scaler.pt", "scheduler.pt")
_HUB_GRAPH = "onnx/model.onnx"  # where Hugging Face repositories keep theirs, beside its variants


class ModelFolder(NamedTuple):
    name: str
    path: Path
    config: Config
    manifest: Manifest | None = None
    is_bare_file: bool = False  # the other files in `path` are then not part of the model
    location: str | None = None  # as the user gave it, since `path` may be a temporary copy
    platform: str | None = None  # from its spec
    is_private: bool = False  # `path` is unpacked, downloaded or copied, so nothing else writes to it
    needs_export: bool = False  # a checkpoint with no code, and no graph that its task can use
    loaded_style: str | None = None  # these two are set by `as_loaded`
    loaded_file: Path | None = None

    @property
    def style(self) -> str:
        """A key of the registry's STYLES. Raises if the folder's code and its config disagree."""
        if self.loaded_style:
            return self.loaded_style
        has_handler = self.config.style or self.handler()
        if has_handler and self.config.task:
            raise ModelError(f"{self.name} has both a handler and the task {self.config.task!r}: remove one")
        if self.config.style:
            return self.config.style
        if has_handler:
            if not self.config.handler and (self.path / CODE_FOLDER / DEFAULT_PROGRAM).is_file():
                raise ModelError(
                    f"{self.name} has both {DEFAULT_HANDLER_FILE} and {CODE_FOLDER}/{DEFAULT_PROGRAM}: "
                    f'remove one, or set handler = "{DEFAULT_HANDLER_FILE}" in {CONFIG_FILE}'
                )
            return "native"
        if self.config.task:
            return "task"
        return "sagemaker" if not self.is_bare_file and find_script(self.path) else "graph"

    @property
    def task(self) -> registry.TaskRow:
        """For a model that has one."""
        return registry.TASKS[self.config.task or ""]

    @property
    def root(self) -> Path:
        """The file or folder that is the model."""
        return self.model_file() if self.is_bare_file else self.path

    @property
    def saved_for(self) -> registry.EngineRow:
        """The engine of the file that the user saved, which a compiled model answers as."""
        name = self.manifest and self.manifest.compiled_from and self.manifest.compiled_from.engine
        return next((row for row in registry.ENGINES if row.name == name), None) or engine_of(self.model_file())

    @property
    def has_code(self) -> bool:
        return registry.STYLES[self.style].has_code

    @property
    def needs_own_thread(self) -> bool:
        """Each of its workers is then loaded and called on one thread, and it shares a process with no other model."""
        return self.has_code or engine_of(self.model_file()).one_thread

    @property
    def is_checkpoint(self) -> bool:
        """Whether it holds what transformers or timm saves."""
        return not self.is_bare_file and (self.path / "config.json").is_file() and any(self.path.glob("*.safetensors"))

    def handler(self) -> tuple[Path, str | None] | None:
        """A native handler's file, and the name of its class if the config gives one."""
        if self.config.style:
            return None
        if self.config.handler is None:
            default = self.path / DEFAULT_HANDLER_FILE
            return (default, None) if not self.is_bare_file and default.is_file() else None
        module, _, attribute = self.config.handler.partition(":")
        file = path_inside(self.path, module if module.endswith(".py") else module.replace(".", "/") + ".py", "handler")
        if not file.is_file():
            raise ModelError(f"{CONFIG_FILE} names the handler {self.config.handler!r}, but {file} does not exist")
        return file, attribute or None

    def entry_file(self) -> Path | None:
        """The Python file that loading it starts from."""
        if find := registry.STYLES[self.style].entry_file:
            file: Path | None = registry.load(find)(self)
            return file
        return handler[0] if (handler := self.handler()) else None

    def as_loaded(self) -> "ModelFolder":
        """Pins its style and model file, so that later writes to its folder cannot change them."""
        return self._replace(loaded_style=self.style, loaded_file=None if self.has_code else self.model_file())

    def model_file(self) -> Path:
        if self.loaded_file:
            return self.loaded_file
        if self.needs_export:
            raise export_first(self.location or str(self.path), self.config.task)
        if self.config.model is not None:
            if not self.config.model.is_file():
                raise ModelError(f"{CONFIG_FILE} names the model file {self.config.model}, which does not exist")
            return self.config.model
        found = self.candidates()
        if len(found) > 1:
            names = listing(file.name for file in found)
            raise ModelError(f'{self.name} has several model files ({names}): set model = "FILE" in {CONFIG_FILE}')
        if not found:
            if self.is_checkpoint:
                raise export_first(self.location or str(self.path), self.config.task, has_code=True)
            deeper = (file for suffix in ENGINE_BY_SUFFIX for file in sorted(self.path.glob(f"*/*{suffix}")))
            if file := next(deeper, None):
                line = f'model = "{file.relative_to(self.path).as_posix()}"'
                raise ModelError(f"{self.name} has no model file at its top: set {line} in {CONFIG_FILE}")
            raise ModelError(
                f"{self.name} has no model file ({SUFFIXES}) and no handler with `predict`. " + OTHER_FRAMEWORKS
            )
        return found[0]

    def candidates(self) -> list[Path]:
        found = [file for file in visible_entries(self.path) if marks_a_model(file.name)]
        graphs = [file for file in found if file.suffix.lower() == ".onnx"]
        if graphs and (self.config.task or self.handler()):  # the other files are then the handler's or the trainer's
            return graphs
        if not graphs and (self.path / _HUB_GRAPH).is_file():
            return [self.path / _HUB_GRAPH]
        if self.is_checkpoint:
            found = [file for file in found if file.name not in _TRAINER_STATE]
        epochs = [re.fullmatch(r"(.+)-(\d+)\.params", file.name) for file in found]
        if found and all(epochs) and len({epoch[1] for epoch in epochs if epoch}) == 1:
            return [self.path / max(filter(None, epochs), key=lambda epoch: int(epoch[2]))[0]]
        if found := found or detected_files(self.path):
            return found
        return [] if self.is_checkpoint else [file for file in visible_entries(self.path) if find_engine(file)]


@contextmanager
def open_model(
    spec: ModelSpec,
    settings: Settings,
    overrides: Overrides,
    *,
    may_have_versions: bool = True,
    to_export: bool = False,
) -> Iterator[ModelFolder]:
    """An archive is unpacked into the temp folder, verified, and removed on leaving. Of versions, takes the latest."""
    if may_have_versions and (versions := list_versions(spec.location, settings)):
        spec = spec._replace(location=versions[max(versions)].location, name=spec.name or default_name(spec.location))
    shown = spec.shown_as or remote.public(spec.location)
    with ExitStack() as files:
        if is_private := remote.is_remote(spec.location):
            admit = partial(admit_download, spec, overrides.task)
            download = remote.fetch(spec.location, settings, spec.check_url, to_export=to_export, admit=admit)
            path = files.enter_context(download)
        else:
            path = local_path(spec.location)
        fallback_name = name_from(path.name) if path.is_dir() else default_name(path.name)
        path = _unwrap(path) if path.is_dir() else path
        if path.is_dir():
            model = with_own_task(_read_folder(path, spec, fallback_name, overrides, settings))
        elif not path.is_file():
            raise ModelError(f"there is no model at {spec.location}")
        elif style := next((row.name for row in registry.OLD_SERVERS if row.layout.opens == path.suffix), None):
            entry = overrides._replace(handler=path.name)
            model = _read_folder(path.parent, spec, name_from(path.stem), entry, settings, style)
        elif find_engine(path):
            if overrides.handler:
                raise ModelError(f"{path.name} is a bare model file, so it has no handler to name")
            config = overrides.apply(Config(model=path))
            model = ModelFolder(spec.name or fallback_name, path.parent, config, is_bare_file=True)
        else:
            from emberlet.core.scratch import scratch_folder

            folder = _unpack_verified(path, files.enter_context(scratch_folder()), settings)
            model = with_own_task(_read_folder(folder, spec, fallback_name, overrides, settings), is_archive=True)
            is_private = True
        Overrides().apply(model.config)  # only now is it known whose tables it may have
        yield model._replace(location=None if model.is_bare_file else shown, is_private=is_private)


def default_name(location: str) -> str:
    """The last part of a path or a URL, less a model's or an archive's suffix."""
    last = remote.public(location).rstrip("/").rpartition("/")[2]
    last = last if remote.is_remote(location) else local_path(location).name
    suffix = next((end for end in _NAME_ENDINGS if last.lower().endswith(end)), "")
    return name_from(last[: len(last) - len(suffix)])


def verify_checksums(model: ModelFolder, shown_as: str) -> None:
    """For a packed folder that may be only partly copied."""
    if model.manifest:
        import hashlib

        found = {}
        for relative in model.manifest.checksums:
            with suppress(OSError), path_inside(model.path, relative, "a listed file").open("rb") as file:
                found[model.path / relative] = hashlib.file_digest(file, "sha256").hexdigest()
        _compare_checksums(model.manifest, model.path, found, shown_as)


def check_complete(model: ModelFolder) -> None:
    """A cheaper check than the checksums: that all that its manifest lists has arrived."""
    for relative in model.manifest.checksums if model.manifest else ():
        if not path_inside(model.path, relative, "a listed file").is_file():
            raise ModelError(f"{model.location} is incomplete: {relative} is missing, though listed in {MANIFEST_FILE}")


def visible_entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".") and entry.name not in _IGNORED)


def _unwrap(folder: Path) -> Path:
    """Steps into the single top folder that many archives have, or to an archive that is alone in its folder."""
    entries = visible_entries(folder)
    if len(entries) == 1 and (entries[0].is_dir() or entries[0].name.lower().endswith(ARCHIVE_SUFFIXES)):
        return folder if is_code_folder(entries[0]) or (folder / MANIFEST_FILE).is_file() else entries[0]
    return folder


def _read_folder(
    folder: Path,
    spec: ModelSpec,
    fallback_name: str,
    overrides: Overrides,
    settings: Settings,
    style: str | None = None,
) -> ModelFolder:
    folder = folder.absolute()  # a handler may change the working directory
    manifest = read_manifest(folder)
    own = read_config(folder)
    config = overrides.apply(own._replace(task_tables={}))
    config = config._replace(style=style or config.style, task_tables=own.task_tables)
    name = config.name or (manifest and manifest.name) or fallback_name
    model = ModelFolder(name, folder, config, manifest, platform=spec.platform)
    is_ours = bool(manifest and manifest.is_ours)
    if not is_ours and (folder / registry.MLFLOW.marks[0]).is_file():
        model = registry.load(registry.MLFLOW.adopt)(model, settings)
    # Layouts that find a handler go before those that only pick a model file.
    for server in sorted(registry.OLD_SERVERS, key=lambda server: server.layout.by_platform):
        is_requested = server.name == config.style or (server.layout.by_platform and spec.platform)
        is_marked = (any(folder.glob(mark)) for mark in server.layout.marks)
        if is_requested or (not is_ours and (settings.dialect in server.dialects or any(is_marked))):
            model = registry.load(server.layout.adopt)(model, settings)
    return model._replace(name=spec.name or check_name(model.name))


def _unpack_verified(archive: Path, scratch: Path, settings: Settings) -> Path:
    from emberlet.model.unpack import unpack

    with archive.open("rb") as file:
        start = file.read(262)
    if not archive.name.lower().endswith(ARCHIVE_SUFFIXES) and not start.startswith((b"PK", b"\x1f\x8b")):
        raise ModelError(
            f"{archive} is not a model file ({SUFFIXES}), a folder, or a ZIP or tar archive. " + OTHER_FRAMEWORKS
        )
    written_at = archive.stat().st_mtime_ns
    found = unpack(archive, scratch, settings)
    if archive.stat().st_mtime_ns != written_at:  # a plain tar has no checksum to show it
        raise ModelError(f"{archive} changed while it was being unpacked")
    folder = inner if (inner := _unwrap(scratch)).is_dir() else scratch
    if manifest := read_manifest(folder):
        _compare_checksums(manifest, folder, found, str(archive))
        listed = {folder / path for path in (*manifest.checksums, MANIFEST_FILE)}
        for path in sorted(found.keys() - listed) if manifest.is_ours else ():
            if not path.name.startswith("."):  # macOS adds such files to any archive
                raise ModelError(f"{archive} was edited: {path.relative_to(scratch)} is not in {MANIFEST_FILE}")
    return folder


def _compare_checksums(manifest: Manifest, folder: Path, found: dict[Path, str], shown_as: str) -> None:
    for relative, expected in manifest.checksums.items():
        if found.get(folder / relative) != expected:
            problem = "does not match its checksum" if folder / relative in found else "is missing, though listed"
            raise ModelError(f"{shown_as} is damaged or was edited: {relative} {problem} in {MANIFEST_FILE}")
