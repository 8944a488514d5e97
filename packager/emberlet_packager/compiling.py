"""Puts a graph in the place of a model's file, where its engine can make one that is proved to answer alike."""

from collections.abc import Collection

from packaging.utils import canonicalize_name

from emberlet.core.registry import EXTRAS, SERVER_EXTRAS, TASK_FILES, load_from_packager
from emberlet.model.config import CONFIG_FILE
from emberlet.model.engine_files import engine_of, side_files
from emberlet.model.folder import ModelFolder
from emberlet.model.manifest import CompiledFrom
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import editing
from emberlet_packager.archive.files import files_in
from emberlet_packager.archive.needed_files import is_licence_or_card
from emberlet_packager.hooks import CannotCompile
from emberlet_packager.model_code import engine_file
from emberlet_packager.requirements import parse_requirement, requirements_of

_FOR_THE_SERVER = {parse_requirement(line).name for extra in SERVER_EXTRAS for line in EXTRAS[extra]}


def compile_in_place(model: ModelFolder, included: Collection[str]) -> CompiledFrom | None:
    """Rewrites a scratch copy of the folder. None if the model keeps its library. `included` files stay."""
    if not (file := engine_file(model)) or not (row := engine_of(file)).compiler:
        return None
    requirements = requirements_of(model)
    try:
        if model.has_code:
            raise CannotCompile("it has a handler, which may need the library or the file itself")
        graph = load_from_packager(row.compiler)(model)
    except CannotCompile as obstacle:
        progress.say(f"Keeping the library for {model.name}: {obstacle}")
        return None
    progress.say(f"Compiled {file.name} to a graph that needs no library")
    kept = {model.path / CONFIG_FILE, graph, *side_files(graph)}
    kept.update(model.path / name for name in TASK_FILES if model.config.task)
    kept.update(path for sample in model.config.samples for path in (sample.input, sample.expect) if path)
    for relative, path in files_in(model.path).items():
        if path not in kept and relative not in included and not is_licence_or_card(relative):
            path.unlink()
    with editing(model.path) as config:
        config["model"] = graph.relative_to(model.path).as_posix()
        config.pop("requirements", None)
        if own := [line for line in requirements if canonicalize_name(parse_requirement(line).name) in _FOR_THE_SERVER]:
            config["requirements"] = own
    return CompiledFrom(file.relative_to(model.path).as_posix(), row.name)
