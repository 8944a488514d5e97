"""A Python that has what a model's image will have, and nothing more."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from emberlet.core.errors import EmberletError
from emberlet.core.extras import TOO_NEW_FOR_MXNET
from emberlet.model.remote.progress import notify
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

_TORCH = ("torch", "torchvision")  # their builds must match


class Environment(NamedTuple):
    python: Path
    entries: list[Path] | None = None  # what to keep of its site-packages, if it has more than the image will
    programs: tuple[str, ...] = ()  # that its packages start, and that a build looks for in the base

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
    # Any other package may be built against one torch.
    is_plain = {Requirement(line).name for line in requirements} <= {"torch", "tokenizers"}
    try:
        title = f"Installing {', '.join(requirements)} for the samples"
        found = cached_environment(requirements, title, cpu_torch=is_plain and not os.path.exists("/dev/nvidiactl"))
    except UvError as error:
        raise EmberletError(f"the requirements cannot be installed (--no-verify skips this):\n{error}") from None
    return found._replace(programs=("java",) * any(Requirement(line).name == "pypmml" for line in requirements))


def cached_environment(requirements: Sequence[str], title: str, *, cpu_torch: bool) -> Environment:
    """The runtime's packages and these. Raises UvError."""
    requirements = [str(each) for each in with_cpu_xgboost(map(Requirement, requirements))]
    runtime = (f"{name}=={package.version}" for name, package in runtime_packages().items())
    torch = [line for line in requirements if cpu_torch and Requirement(line).name in _TORCH]
    key = [sys.version, sys.base_prefix, *sorted(requirements), *runtime, *chosen_builds(), *torch]
    folder = entry_for("environments", key)
    if not _python_of(folder).exists():
        with announced(title), atomic_output(folder) as draft:
            chosen, options = _cpu_builds(torch) if torch else ([], [])
            wanted = [*map(str, runtime_requirements()), *requirements, *chosen]
            pins = "\n".join(resolve(wanted, ["--python", sys.executable, *options]))
            run_uv(["venv", "--no-project", "--relocatable", "--python", sys.executable, str(draft)])
            run_uv(["pip", "install", "--no-deps", "--python", str(_python_of(draft)), *options, "-r", "-"], pins)
    return Environment(_python_of(folder))


def announced(title: str) -> AbstractContextManager[object]:
    """Off a terminal it is one line, in the format of a server's log if there is one."""
    if sys.stderr.isatty():
        return progress.step(title)
    notify(f"{title} ...")
    return nullcontext()


def _cpu_builds(wanted: list[str]) -> tuple[list[str], list[str]]:
    """Their pins, and uv's options for finding them. On Linux, the default index has only CUDA builds."""
    if sys.platform != "linux" or os.environ.get("UV_TORCH_BACKEND"):
        return [], []
    folders = [*os.environ.get("PIP_FIND_LINKS", "").split(), *os.environ.get("UV_FIND_LINKS", "").split(",")]
    links = [f"--find-links={folder}" for folder in folders if folder]
    for options, only in (*([(links, ["--no-index"])] if links else []), (["--torch-backend=cpu"], [])):
        with suppress(UvError):
            arguments = ["pip", "compile", "-", "--no-deps", "--no-header", "--no-annotate", "--python", sys.executable]
            pins = run_uv([*arguments, *options, *only], "\n".join(wanted)).split()
            # Without their dependencies, uv cannot know which torchvision goes with which torch.
            return (pins if only else []), options
    notify("torch's CPU build cannot be had, so this takes the default one, which is several GB")
    return [], []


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
