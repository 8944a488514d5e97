"""The files that a model is known to open. With no code, it can open no others."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from emberlet.core.errors import ModelError
from emberlet.core.registry import TASK_FILES
from emberlet.model.config import CONFIG_FILE
from emberlet.model.engine_files import engine_of
from emberlet.model.folder import ModelFolder
from emberlet.model.mlflow import MLMODEL
from emberlet_packager.hooks import engine_hooks, style_hooks
from emberlet_packager.requirements import requirements_files

_TEXT = ("", ".md", ".txt", ".rst")
_STEMS = (
    *("licen[sc]e", "licen[sc]e[-_]*", "copying", "notice", "readme", "model[-_]card", "modelcard"),
    *("third*party*notice", "third*party*notices", "third*party*licen[sc]es"),
)
_LICENCES = ("agpl", "apache", "bsd", "cc", "gpl", "lesser", "lgpl", "lib", "mit", "mpl")
_LICENCE_AND_CARD = GitIgnoreSpec.from_lines(
    [
        # Only texts, since a folder of this name may also be a data set.
        *("/licen[sc]es/**", "!/licen[sc]es/**/*.[a-z]*", *(f"/licen[sc]es/**/*{end}" for end in _TEXT[1:])),
        *(f"/{stem}{end}" for stem in _STEMS for end in _TEXT),
        *(f"/{stem}.{name}*" for stem in ("licen[sc]e", "copying", "licen[sc]es/licen[sc]e") for name in _LICENCES),
        *("/use_policy.md", "/model[-_]card.json"),
    ]
)
_TASK_SIGNS = ("tokenizer.json", "preprocessor_config.json", "synset.txt")  # `serve --task` may be given later


def unused_files(model: ModelFolder, files: Mapping[str, Path]) -> list[str]:
    """Those of its `files` that the model cannot use. Raises ModelError if it has no code and no one model file."""
    if model.has_code:
        return []
    imports_code = engine_hooks(engine_of(model.model_file())).imports_code
    if imports_code and any(path.endswith(".py") for path in files):  # they may open anything
        return []
    needed = {*essential_files(model), *(() if imports_code else model_and_side_files(model))}
    if any(name in files for name in _TASK_SIGNS):
        needed.update(model.path / name for name in TASK_FILES)
    unused = (path for path, file in files.items() if needed.isdisjoint((file, file.parent)))
    return [path for path in unused if not is_licence_or_card(path)]


def is_licence_or_card(path: str) -> bool:
    return _LICENCE_AND_CARD.match_file(path.lower())


def essential_files(model: ModelFolder) -> set[Path]:
    """Those without which it would be another model, or none. Some may not exist."""
    files = {model.path / name for name in (CONFIG_FILE, MLMODEL, *(TASK_FILES if model.config.task else ()))}
    files.update(file for pattern in style_hooks(model.config.style).config_files for file in model.path.glob(pattern))
    files.update(file for sample in model.config.samples for file in (sample.input, sample.expect) if file)
    files.update(requirements_files(model))
    with suppress(ModelError):  # reported once the files are gathered
        files.update(filter(None, [model.entry_file() if model.has_code else model.model_file()]))
    return files


def model_and_side_files(model: ModelFolder) -> set[Path]:
    """The model file, and those beside it that its engine or its task reads."""
    file = model.model_file()
    others = engine_hooks(engine_of(file)).side_files(model)
    names = TASK_FILES if model.config.task else ()
    return {path for path in (file, *others, *(model.path / name for name in names)) if path.exists()}
