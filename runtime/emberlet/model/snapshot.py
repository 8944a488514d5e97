"""Private copies of weights that someone could overwrite while they are mapped."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from emberlet.core import paths
from emberlet.core.errors import ModelError
from emberlet.core.logs import log
from emberlet.core.machine import on_lambda
from emberlet.core.registry import TASK_FILES
from emberlet.model.config import CONFIG_FILE
from emberlet.model.engine_files import engine_of, side_files
from emberlet.model.folder import DEFAULT_HANDLER_FILE, ModelFolder
from emberlet.model.manifest import MANIFEST_FILE
from emberlet.model.specs import is_multi_model_endpoint
from emberlet.model.versions import files_in, fingerprint, ignored_folders

_LAMBDA_CODE = ("/var/task", "/opt")
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class Snapshot:
    """Fingerprints a model's files, and copies those that the engine goes on reading after the load."""

    def __init__(self, model: ModelFolder) -> None:
        self._model = model
        self._watched: list[Path] = []
        self._to_copy: list[Path] = []
        self._state: list[str] = []
        if not can_change(model):
            return
        settings = () if model.is_bare_file else (CONFIG_FILE, MANIFEST_FILE, DEFAULT_HANDLER_FILE, *TASK_FILES)
        self._watch([model.path / name for name in settings])
        if model.has_code:  # it runs in its own folder, where it may also write
            self._watch([*model.path.glob("*.py"), *model.path.glob("[!.]*/*.py")])
        try:
            engine = engine_of(file := model.model_file())
            self._watch([file, *(others := side_files(file))])
        except ModelError:
            if model.has_code:  # a handler needs no model file
                return
            raise
        if others and engine.maps_side_files:
            self._to_copy = [file, *others]

    def has_changed(self) -> bool:
        """Whether what was read may be a mix of old and new files."""
        return self._state != [fingerprint(path) for path in self._watched]

    @contextmanager
    def open(self) -> Iterator[ModelFolder]:
        """The model to load. If the temp folder cannot take a copy, it is the original."""
        model = self._model
        with ExitStack() as files:
            if self._to_copy:
                file = self._to_copy[0]
                try:
                    copy = files.enter_context(private_copy(file.parent, self._to_copy))
                except ModelError as error:
                    if self.has_changed():
                        raise
                    log.warning("%s is used in place, so do not write to its files. %s", model.name, error)
                else:
                    model = model._replace(config=model.config._replace(model=copy / file.name))
            yield model

    def _watch(self, files: list[Path]) -> None:
        self._watched += files
        self._state += map(fingerprint, files)


@contextmanager
def private_copy(root: Path, entries: Iterable[Path]) -> Iterator[Path]:
    """A temp folder that stands for `root`, with copies of these files and folders of it."""
    import shutil

    from emberlet.core.scratch import scratch_folder

    def copy_file(source: str, target: str) -> None:
        if os.path.isfile(source) and os.access(source, os.R_OK):  # no model reads a socket or a broken link
            shutil.copy2(source, target)

    sizes = {entry: sum(file.st_size for file in files_in(entry).values()) for entry in entries}
    with ExitStack() as files:
        try:
            scratch = files.enter_context(scratch_folder())
            if (size := sum(sizes.values())) > shutil.disk_usage(scratch).free * 0.9:
                raise OSError(f"no room for its {size >> 20} MiB; set TMPDIR to a larger one")
            copy = scratch / (root.name or "model")
            for entry in sizes:
                (target := copy / entry.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                if entry.is_dir():
                    shutil.copytree(entry, target, ignore=ignored_folders, copy_function=copy_file)
                else:
                    copy_file(str(entry), str(target))
        except OSError as error:
            raise ModelError(f"{root} cannot be copied to the temp folder: {error}") from None
        yield copy


def can_change(model: ModelFolder) -> bool:
    """Whether someone may write to its files.

    Permission bits decide, because this process's own access, or a read-only mount, says nothing of other writers.
    Root can always write, but read-only bits are taken as a promise that it will not.
    """
    if model.is_private or _is_deployed(model.path):
        return False
    if model.path.stat().st_mode & _WRITE_BITS:
        return True
    if model.is_bare_file:
        file = model.model_file()
        return any(each.stat().st_mode & _WRITE_BITS for each in (file, *side_files(file)))
    files = files_in(model.path)
    folders = map(os.stat, set(map(os.path.dirname, files)))
    return any(status.st_mode & _WRITE_BITS for status in (*files.values(), *folders))


def _is_deployed(folder: Path) -> bool:
    """Whether it came with the image, or the platform unpacked it for this container."""
    if folder.is_relative_to(paths.BAKED_MODELS):
        return folder.stat().st_dev == paths.BAKED_MODELS.parent.stat().st_dev  # or it is mounted over the image's
    sagemaker = paths.sagemaker_base().absolute()
    if folder.is_relative_to(sagemaker / "model"):
        return not os.access(folder, os.W_OK)  # SageMaker's own is read-only
    if folder.is_relative_to(sagemaker / "models"):
        return is_multi_model_endpoint()
    return on_lambda() and any(map(folder.is_relative_to, _LAMBDA_CODE))
