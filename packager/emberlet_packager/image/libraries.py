"""Finds the system libraries that wheels need, so that a missing one fails the build and not the first start."""

import posixpath
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet_packager.image.files import File, Files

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


def check_libraries(needed: dict[str, str], present: Collection[str]) -> None:
    missing = [library for library in sorted(needed) if library not in present and not _GPU_DRIVER.match(library)]
    if missing:
        raise EmberletError(
            "the base lacks system libraries that the requirements link to:\n"
            + "".join(f"  {library}, needed by {needed[library]}\n" for library in missing)
            + "Choose a --base that has them, or install them in Dockerfile.cpu or Dockerfile.gpu and build with that. "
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
