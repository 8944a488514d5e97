"""Finds what wheels need of the system, Java included, so that a lack fails the build and not the first start."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from emberlet.core.errors import EmberletError
from emberlet.model.hints import HEADLESS_OPENCV, system_package_advice
from emberlet_packager import progress
from emberlet_packager.image.files import File, Files
from emberlet_packager.system.prefix import DEFAULT_PATH

_SHARED_OBJECT = re.compile(r"\.so(\.\d+)*$")
_GPU_DRIVER = re.compile(r"libcuda\.so|libnvidia-")  # the host mounts these when the container starts
_NEVER_LOADED = "/libonnxruntime_providers_tensorrt.so"  # part of onnxruntime-gpu, and needs TensorRT


def needed_libraries(files: Files) -> dict[str, str]:
    """Each library that `files` link to and do not bring along, with one file that links to it."""
    needed: dict[str, str] = {}
    bundled = {posixpath.basename(name) for name in files}
    for name, file in sorted(files.items()):
        if name.endswith(_NEVER_LOADED):
            continue
        if _SHARED_OBJECT.search(name) and isinstance(file, File) and isinstance(file.source, Path):
            for is_own_name, library in _dynamic_names(file.source):
                if is_own_name:
                    bundled.add(library)
                else:
                    needed.setdefault(posixpath.basename(library), name.rpartition("site-packages/")[2])
    return {library: user for library, user in needed.items() if library not in bundled}


def bundled_libraries(files: Files) -> list[str]:
    return sorted({posixpath.basename(name) for name in files if _SHARED_OBJECT.search(name)})


def check_libraries(needed: dict[str, str], present: Collection[str]) -> None:
    missing = [library for library in sorted(needed) if library not in present and not _GPU_DRIVER.match(library)]
    if missing:
        for_opencv = all(needed[library].startswith(("cv2/", "opencv_")) for library in missing)
        advice = HEADLESS_OPENCV if for_opencv else system_package_advice(missing[0])
        raise EmberletError(
            "the base lacks system libraries that the requirements link to:\n"
            + "".join(f"  {library}, needed by {needed[library]}\n" for library in missing)
            + f"{advice} Or choose a --base that has them. "
            "If the model never loads the file that needs one, pass --allow-missing-library NAME."
        )


def _dynamic_names(path: Path) -> Iterator[tuple[bool, str]]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as stream:
        try:
            for segment in ELFFile(stream).iter_segments("PT_DYNAMIC"):
                if isinstance(segment, DynamicSegment):
                    yield from ((True, vars(tag)["soname"]) for tag in segment.iter_tags("DT_SONAME"))
                    yield from ((False, vars(tag)["needed"]) for tag in segment.iter_tags("DT_NEEDED"))
        except ELFError:
            return  # a linker script, or a library for another system


def check_java(
    requirements: Sequence[Requirement],
    environment: Mapping[str, str],
    base_has: Callable[[str], object],
    allowed_missing: Collection[str] = (),
) -> None:
    """No wheel brings it. Looks where the PMML engine will, by the base's own variables."""
    if not any(requirement.name.lower() == "pypmml" for requirement in requirements):
        return
    home = environment.get("JAVA_HOME")
    folders = [f"{home}/bin"] if home else environment.get("PATH", DEFAULT_PATH).split(":")
    if found := next((folder for folder in folders if base_has(f"{folder}/java")), None):
        progress.say(f"PMML models need Java: the image will use {found}/java")
        return
    problem = f"PMML models need Java, but the base has no java in its {'JAVA_HOME' if home else 'PATH'}"
    if "java" not in allowed_missing:
        raise EmberletError(
            f'{problem}. Add system_packages = ["openjdk"] to emberlet.toml, or choose a --base that has a Java '
            "runtime. If Java is added to the image later, pass --allow-missing-library java."
        )
    progress.warn(problem)
