"""The files of an image's system packages."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from emberlet.model.config import read_config
from emberlet.model.system_packages import EXTRA_LIBRARIES
from emberlet_packager.image.files import Files, files_under, moved_into
from emberlet_packager.image.layout import HOME, SYSTEM
from emberlet_packager.stage import StagedModel
from emberlet_packager.system.conda import Solution
from emberlet_packager.system.prefix import make_prefix


def system_packages_of(models: Sequence[StagedModel]) -> list[str]:
    return [spec for model in models for spec in read_config(model.folder).system_packages]


def system_files(solution: Solution, others: Mapping[str, str], scratch: Path) -> Files:
    """Relative to HOME. `others` are the libraries of the base and the wheels, as `make_prefix` takes them."""
    make_prefix(solution, scratch / SYSTEM, f"{HOME}/{SYSTEM}", others)
    return moved_into(SYSTEM, files_under(scratch / SYSTEM))


def libraries_in(files: Files) -> list[str]:
    start = f"{SYSTEM}/{EXTRA_LIBRARIES}/"
    return sorted(name.removeprefix(start) for name in files if name.startswith(start))


def brings_java(solution: Solution | None) -> bool:
    return bool(solution and "openjdk" in solution.names)
