"""A model's requirements: those in its config and its requirements.txt, and then those that its files imply."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from emberlet.core.errors import ModelError, brief
from emberlet.core.registry import ENGINES, EXTRAS
from emberlet.model.config import read_text
from emberlet.model.engine_files import engine_of
from emberlet.model.folder import ModelFolder
from emberlet_packager.hooks import engine_hooks, style_hooks
from emberlet_packager.mlflow_folders import is_mlflow, logged_requirements
from emberlet_packager.model_code import engine_file

_MOST_MB = 4
_MOST_FILES = 100
_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")


def parse_requirement(line: str) -> Requirement:
    """uv is given one on each line. So none may hold a line break, or end in a backslash that would join two."""
    try:
        requirement = Requirement(line)
        if str(requirement).isprintable() and not str(requirement).endswith("\\"):
            return Requirement(str(requirement))
    except (ValueError, SyntaxError, RecursionError) as error:
        raise InvalidRequirement(str(error).partition("\n")[0]) from None
    raise InvalidRequirement("it must be one line of plain text")


def requirements_of(model: ModelFolder) -> tuple[str, ...]:
    listed = [(line, "requirements") for line in model.config.requirements]
    in_files = _listed_in_files(model, set())
    listed += logged_requirements(model, in_files) if is_mlflow(model) else in_files
    found, provided = [], ("emberlet", *style_hooks(model.style).provided)
    for line, origin in listed:
        try:
            requirement = parse_requirement(line)
        except InvalidRequirement:
            is_index = "index-url" in line or line.startswith("-i ")
            advice = "name an index with UV_INDEX instead" if is_index else "write it as name==1.2 or name @ URL"
            raise ModelError(f"{origin}: {brief(line, 200)} is not a requirement; {advice}") from None
        # The runtime comes from the installed copy. On an index, that name would be a stranger's package.
        if canonicalize_name(requirement.name) not in provided:
            found.append(str(requirement))
    named = {canonicalize_name(Requirement(line).name) for line in found}
    implied = [Requirement(line) for line in _implied(model, named)]
    pinned = {canonicalize_name(wanted.name) for wanted in implied if wanted.specifier}
    for wanted in implied:
        name = canonicalize_name(wanted.name)
        if name not in named and (wanted.specifier or name not in pinned):
            found.append(str(wanted))
    return tuple(dict.fromkeys(found))


def requirements_files(model: ModelFolder) -> set[Path]:
    """Its requirements.txt, and the files that this includes."""
    read: set[Path] = set()
    with suppress(ModelError):  # `requirements_of` reports it
        _listed_in_files(model, read)
    return {model.path / os.path.relpath(file, model.path) for file in read}


def refuse_credentials(requirements: Iterable[str]) -> None:
    """Anyone who can fetch an archive or a layer could read them."""
    for requirement in map(Requirement, requirements):
        password = urlsplit(requirement.url or "").password
        if password and not password.startswith("${"):
            raise ModelError(
                f"the URL of the requirement {requirement.name} holds a password, which would be stored with the "
                "model; put it in ~/.netrc instead"
            )


def _implied(model: ModelFolder, listed: Collection[str]) -> Iterator[str]:
    yield from style_hooks(model.style).requirements(model)
    if model.config.task and model.task.extra:
        yield from EXTRAS[model.task.extra]
    file = engine_file(model)
    chosen = file and engine_of(file)
    for row in ENGINES:
        yield from engine_hooks(row).requirements(model, file if row is chosen else None, listed)


def _listed_in_files(model: ModelFolder, read: set[Path]) -> list[tuple[str, str]]:
    listed: list[tuple[str, str]] = []
    code_folder = style_hooks(model.style).code_folder(model)
    for folder in () if model.is_bare_file else dict.fromkeys([model.path, code_folder]):
        if (file := folder / "requirements.txt").is_file():
            read.add(file)
            listed += _lines(file, Path(os.path.normpath(model.path)), read)
    return listed


def _lines(file: Path, root: Path, seen: set[Path]) -> Iterator[tuple[str, str]]:
    try:
        text = read_text(file, _MOST_MB)
    except (OSError, ValueError) as error:
        raise ModelError(f"{file.name} cannot be read: {error}") from None
    for raw in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", raw).strip()
        if include := _INCLUDE.fullmatch(line):
            nested = Path(os.path.normpath(file.parent / include[1]))
            if not nested.is_relative_to(root):
                raise ModelError(f"{file.name} includes {brief(include[1])}, which is outside the model's folder")
            if len(seen) > _MOST_FILES:
                raise ModelError(f"requirements.txt includes more than {_MOST_FILES} files")
            if nested not in seen:
                seen.add(nested)
                yield from _lines(nested, root, seen)
        elif line:
            yield line, file.name
