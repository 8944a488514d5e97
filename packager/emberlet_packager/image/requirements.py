"""Which packages an image needs for its models."""

import re
from collections.abc import Sequence
from copy import copy
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from emberlet.core.errors import UsageError
from emberlet.core.registry import ENGINES
from emberlet_packager.dependencies import runtime_requirements, with_cpu_xgboost
from emberlet_packager.image.wheels import ONNXRUNTIME_VARIANTS
from emberlet_packager.requirements import parse_requirement
from emberlet_packager.stage import StagedModel

_SWAPPED = ("onnxruntime", "onnxruntime-gpu")
_GRAPH_SUFFIXES = {".ort", *(suffix for row in ENGINES if row.needs_onnxruntime for suffix in row.suffixes)}
_IMPORTS_ONNXRUNTIME = re.compile(rb"\b(?:import|from)\b[^\n]*\bonnxruntime\b")


def image_requirements(models: Sequence[StagedModel], extra: Sequence[str], *, gpu: bool) -> list[Requirement]:
    """With no model, the image must be ready for whichever is mounted into it."""
    own = [_parse(line) for line in (*extra, *(line for model in models for line in model.requirements))]
    unneeded = set()
    if models and not any(_uses_onnxruntime(model.folder) for model in models):
        unneeded.add("onnxruntime")
    if any(_name(requirement) in ONNXRUNTIME_VARIANTS for requirement in own):
        unneeded.add("onnxruntime")
    if models and not any(model.may_read_images for model in models):
        unneeded.add("pillow")
    runtime = [needed for needed in runtime_requirements() if _name(needed) not in unneeded]
    return sorted(_for_gpu(runtime, own) if gpu else {*runtime, *with_cpu_xgboost(own, "linux")}, key=str)


def _for_gpu(runtime: list[Requirement], own: list[Requirement]) -> set[Requirement]:
    """Swaps onnxruntime for its GPU build, whose extras name the CUDA and cuDNN that it was built with."""
    if any(_name(requirement) == "onnxruntime-openvino" for requirement in own):
        raise UsageError("--gpu needs onnxruntime-gpu, which cannot be installed beside onnxruntime-openvino")
    # Unless the user chooses, it is the release that optimised the graphs and ran the samples.
    chosen = any(_name(wanted) in _SWAPPED and (wanted.specifier or wanted.url) for wanted in own)
    release = "~={}.{}.0".format(*metadata.version("onnxruntime").split("."))
    requirements = set()
    for requirement in (*runtime, *own):
        if _name(requirement) == "onnxruntime" and requirement.url:
            raise UsageError(f"--gpu needs onnxruntime-gpu, which cannot be installed beside {requirement}")
        if _name(requirement) in _SWAPPED:
            requirement = copy(requirement)
            requirement.name, requirement.extras = "onnxruntime-gpu", {*requirement.extras, "cuda", "cudnn"}
            requirement.specifier = requirement.specifier if chosen else SpecifierSet(release)
        requirements.add(requirement)
    return requirements


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _parse(line: str) -> Requirement:
    try:
        return parse_requirement(line)
    except InvalidRequirement as error:
        raise UsageError(f"{line!r} is not a requirement: {error}") from None


def _uses_onnxruntime(folder: Path) -> bool:
    return any(
        path.suffix.lower() in _GRAPH_SUFFIXES
        or (path.suffix == ".py" and _IMPORTS_ONNXRUNTIME.search(path.read_bytes()))
        for path in folder.rglob("*")
        if path.is_file()
    )
