"""The files that a model is known to open. With no code, it can open no others."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from emberlet.core.errors import ModelError
from emberlet.core.registry import TASK_FILES
from emberlet.model.config import CONFIG_FILE
from emberlet.model.engine_files import side_files
from emberlet.model.folder import ModelFolder
from emberlet.model.script import find_script
from emberlet_packager.frameworks.sagemaker import imported_modules, module_files
from emberlet_packager.frameworks.sklearn_file import modules_named
from emberlet_packager.requirements import requirements_files

_LICENCE_AND_CARD = GitIgnoreSpec.from_lines(
    [
        f"/{stem}{end}"
        for stem in ("licen[sc]e", "licen[sc]e[-_]*", "copying", "notice", "readme", "model[-_]card", "modelcard")
        for end in ("", ".md", ".txt", ".rst")
    ]
    + ["/use_policy.md", "/model[-_]card.json"]
)
_TASK_SIGNS = ("tokenizer.json", "preprocessor_config.json", "synset.txt")  # `serve --task` may be given later


def unused_files(model: ModelFolder, files: Mapping[str, Path]) -> list[str]:
    """Those of its `files` that the model cannot use. Raises ModelError if it has no code and no one model file."""
    if model.has_code:
        return []
    is_pickle = model.model_file().suffix.lower() == ".joblib"
    if is_pickle and any(path.endswith(".py") for path in files):  # it may import them, and they may open anything
        return []
    needed = {*essential_files(model), *(() if is_pickle else companions(model))}
    if any(name in files for name in _TASK_SIGNS):
        needed.update(model.path / name for name in TASK_FILES)
    unused = (path for path, file in files.items() if needed.isdisjoint((file, file.parent)))
    return [path for path in unused if not _LICENCE_AND_CARD.match_file(path.lower())]


def essential_files(model: ModelFolder) -> set[Path]:
    """Those without which it would be another model, or none. Some may not exist."""
    files = {model.path / name for name in (CONFIG_FILE, *(TASK_FILES if model.config.task else ()))}
    if model.config.style == "mlchain":
        files.update(model.path.glob("mlconfig.y*ml"))
    files.update(file for sample in model.config.samples for file in (sample.input, sample.expect) if file)
    files.update(requirements_files(model))
    with suppress(ModelError):  # reported once the files are gathered
        files.update(filter(None, [_entry_file(model)]))
    return files


def companions(model: ModelFolder) -> set[Path]:
    """The model file, and those beside it that its engine or its task reads."""
    file = model.model_file()
    others = _own_modules(file) if file.suffix.lower() == ".joblib" else side_files(file)
    names = TASK_FILES if model.config.task else ("synset.txt",) if file.suffix.lower() == ".params" else ()
    return {path for path in (file, *others, *(model.path / name for name in names)) if path.exists()}


def _own_modules(pickle: Path) -> list[Path]:
    """Those beside it that it imports, directly or not."""
    search = [pickle.parent]
    beside = {entry.stem for entry in pickle.parent.iterdir() if entry.suffix == ".py" or entry.is_dir()}
    named = [file for name in modules_named(pickle, beside) for file in module_files(name, search)]
    return [*named, *(file for own in imported_modules(named, search).values() for file in own)]


def _entry_file(model: ModelFolder) -> Path | None:
    if model.style == "mms":
        from emberlet.compat.mms.layout import entry_point_of

        return entry_point_of(model).file
    if model.style == "mlchain":
        from emberlet.compat.mlchain.project import DEFAULT_ENTRY_FILE

        return model.path / (model.config.handler or DEFAULT_ENTRY_FILE)
    handler = model.handler()
    return handler[0] if handler else (model.has_code and find_script(model.path)) or model.model_file()
