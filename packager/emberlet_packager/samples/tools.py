"""Runs one of the packager's modules in a Python that has torch, which the user's own need not."""

import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from emberlet.core.errors import EmberletError
from emberlet.core.scratch import scratch_folder
from emberlet_packager.dependencies import UvError
from emberlet_packager.samples.environment import Environment, announced, cached_environment
from emberlet_packager.samples.running import run_script

ONNX_EXPORTER = "onnxscript>=0.7"


def run_tool(module: str, job: dict[str, Any], requirements: Sequence[str], title: str) -> Any:
    """Calls the module's `main(job)`. Returns or raises as that does."""
    environment = tool_environment(requirements)
    job = job | {"module": module}
    with scratch_folder() as folder, announced(title):
        crashed = f"{title} crashed, perhaps for lack of memory"
        return run_script(Path(__file__).with_name("tool.py"), job, folder, environment, crashed)


def tool_environment(requirements: Sequence[str]) -> Environment:
    """This Python, if it has them all. Otherwise a cached one, with torch's CPU build where that can be had."""
    if all(_is_installed(Requirement(line)) for line in requirements):
        return Environment(Path(sys.executable))
    names = ", ".join(Requirement(line).name for line in requirements)
    try:
        return cached_environment(requirements, f"Installing {names} in Emberlet's cache, once", cpu_torch=True)
    except UvError as error:
        raise EmberletError(f"{', '.join(requirements)} cannot be installed:\n{error}") from None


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
