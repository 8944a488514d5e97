"""A Python that has what a model's image will have, and nothing more."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from emberlet.core.errors import EmberletError
from emberlet.core.extras import TOO_NEW_FOR_MXNET
from emberlet_packager import progress
from emberlet_packager.atomic import atomic_output
from emberlet_packager.caches import entry_for
from emberlet_packager.dependencies import (
    UvError,
    chosen_builds,
    resolve,
    run_uv,
    runtime_requirements,
    with_cpu_xgboost,
)

# Surrounds an installation, and gives it more pins and more of uv's options.
Installing = Callable[[], AbstractContextManager[tuple[list[str], list[str]]]]


class Environment(NamedTuple):
    python: Path
    entries: list[Path] | None = None  # what to keep of its site-packages, if it has more than the image will

    @property
    def allowed_packages(self) -> list[str] | None:
        return None if self.entries is None else sorted({entry.name.partition(".")[0] for entry in self.entries})


def environment_for(requirements: Sequence[str]) -> Environment:
    if not requirements:  # needs no download: this Python serves, with its other packages hidden
        runtime = runtime_packages()
        return Environment(Path(sys.executable), sorted({top for found in runtime.values() for top in _tops(found)}))

    if TOO_NEW_FOR_MXNET and any(re.match(r"mxnet\b", line, re.IGNORECASE) for line in requirements):
        # uv would spend minutes on compiling the NumPy that MXNet needs.
        raise EmberletError(
            "MXNet needs Python 3.11 or 3.12: run Emberlet on one of those, or skip the samples with --no-verify"
        )

    @contextmanager
    def installing() -> Iterator[tuple[list[str], list[str]]]:
        with progress.step(f"Installing {', '.join(requirements)} for the samples"):
            yield [], []

    try:
        return cached_environment(requirements, installing)
    except UvError as error:
        raise EmberletError(f"the requirements cannot be installed (--no-verify skips this):\n{error}") from None


def cached_environment(requirements: Sequence[str], installing: Installing, *kind: str) -> Environment:
    """The runtime's packages and these. Raises UvError."""
    requirements = [str(each) for each in with_cpu_xgboost(map(Requirement, requirements))]
    runtime = (f"{name}=={package.version}" for name, package in runtime_packages().items())
    key = [sys.version, sys.base_prefix, *sorted(requirements), *runtime, *chosen_builds(), *kind]
    folder = entry_for("environments", key)
    if not _python_of(folder).exists():
        with installing() as (chosen, options), atomic_output(folder) as draft:
            wanted = [*map(str, runtime_requirements()), *requirements, *chosen]
            pins = "\n".join(resolve(wanted, ["--python", sys.executable, *options]))
            run_uv(["venv", "--no-project", "--relocatable", "--python", sys.executable, str(draft)])
            run_uv(["pip", "install", "--no-deps", "--python", str(_python_of(draft)), *options, "-r", "-"], pins)
    return Environment(_python_of(folder))


def runtime_packages() -> dict[str, metadata.Distribution]:
    """The installed packages that the runtime needs, directly or not."""
    found: dict[str, metadata.Distribution] = {}
    waiting = runtime_requirements()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            found[name] = metadata.distribution(name)
            waiting += map(Requirement, found[name].requires or ())
    return dict(sorted(found.items()))


def _tops(package: metadata.Distribution) -> set[Path]:
    """Its files and folders at the top of site-packages. Reading the list as text is ten times as quick as `files`."""
    lines = (package.read_text("RECORD") or "").splitlines() or map(str, package.files or ())
    names = {line.lstrip('"').partition(",")[0].partition("/")[0] for line in lines}
    return {Path(str(package.locate_file(name))) for name in names - {"", ".."}}


def _python_of(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
