"""Runs one of the packager's modules in a Python that has torch, which the user's own need not."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

import emberlet_packager
from emberlet.core.errors import EmberletError
from emberlet.core.scratch import scratch_folder
from emberlet.model.remote.progress import notify
from emberlet_packager import progress
from emberlet_packager.dependencies import UvError, run_uv
from emberlet_packager.samples.environment import Environment, cached_environment
from emberlet_packager.samples.running import run_script

_TORCH = re.compile(r"torch(vision)?\b")


def run_tool(module: str, job: dict[str, Any], requirements: Sequence[str], title: str) -> Any:
    """Calls the module's `main(job)`. Returns or raises as that does."""
    environment = tool_environment(requirements)
    job = job | {"module": module, "packager": emberlet_packager.__file__}
    with scratch_folder() as folder, _step(title):
        crashed = f"{title} crashed, perhaps for lack of memory"
        return run_script(Path(__file__).with_name("tool.py"), job, folder, environment, crashed)


def tool_environment(requirements: Sequence[str]) -> Environment:
    """This Python, if it has them all. Otherwise a cached one, with torch's CPU build where that can be had."""
    if all(_is_installed(Requirement(line)) for line in requirements):
        return Environment(Path(sys.executable))

    @contextmanager
    def installing() -> Iterator[tuple[list[str], list[str]]]:
        builds = _cpu_builds([line for line in requirements if _TORCH.match(line)])
        with _step(
            f"Installing {', '.join(Requirement(line).name for line in requirements)} in Emberlet's cache, once"
        ):
            yield builds

    try:
        return cached_environment(requirements, installing, "tools")
    except UvError as error:
        raise EmberletError(f"{', '.join(requirements)} cannot be installed:\n{error}") from None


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
    notify("torch's CPU build cannot be reached, so this takes the default one, which is several GB")
    return [], []


def _is_installed(requirement: Requirement, *, with_its_own: bool = True) -> bool:
    try:
        package = metadata.distribution(requirement.name)
    except metadata.PackageNotFoundError:
        return False
    own = map(Requirement, package.requires or ()) if with_its_own else ()
    needed = (other for other in own if not other.marker or other.marker.evaluate({"extra": ""}))
    return requirement.specifier.contains(package.version, prereleases=True) and all(
        _is_installed(other, with_its_own=False) for other in needed
    )


def _step(title: str) -> AbstractContextManager[object]:
    """Off a terminal it is one line, in the format of a server's log if there is one."""
    if sys.stderr.isatty():
        return progress.step(title)
    notify(f"{title} ...")
    return nullcontext()
