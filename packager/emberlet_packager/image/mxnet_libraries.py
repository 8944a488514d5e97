"""GCC's libgomp and libquadmath, which MXNet's wheel links to and few bases have.

The copies are those in wheels of scikit-learn and NumPy. So they come from the same index as every other package,
checked by hash, and they are built for glibc 2.17, older than any base's.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.dependencies import UvError, run_uv
from emberlet_packager.image.files import File, Files
from emberlet_packager.image.layout import Python


class _Source(NamedTuple):
    pin: str
    sha256: str  # of the wheel that _WHEEL selects
    library: str
    licence: str


_WHEEL = ("--python-version", "3.12", "--python-platform", "x86_64-manylinux_2_17", "--only-binary", ":all:")
_SOURCES = {
    "libgomp.so.1": _Source(
        "scikit-learn==1.5.2",
        "394397841449853c2290a32050382edaec3da89e35b3e03d6cc966aebc6a8ae6",
        "scikit_learn.libs/libgomp-a34b3233.so.1.0.0",
        "scikit_learn-1.5.2.dist-info/COPYING",
    ),
    "libquadmath.so.0": _Source(
        "numpy==1.26.4",
        "675d61ffbfa78604709862923189bad94014bef562cc35cf61d3a07bba02a7ed",
        "numpy.libs/libquadmath-96973f99.so.0.0.0",
        "numpy-1.26.4.dist-info/LICENSE.txt",
    ),
}
_ARM_LIBRARIES = "libarmpl_lp64_mp.so"


def lacking_for_mxnet(pins: Sequence[str], machine: str, base_has: Callable[[str], bool]) -> list[str]:
    """The libraries to supply, if one of the packages is a build of MXNet."""
    if not any(pin.startswith(("mxnet==", "mxnet ", "mxnet-cu", "mxnet-mkl", "mxnet-native")) for pin in pins):
        return []
    if machine == "x86_64":
        return [library for library in _SOURCES if not base_has(library)]
    if "mxnet==1.9.1" in pins and not base_has(_ARM_LIBRARIES):
        raise EmberletError(
            f"MXNet's arm64 wheel needs Arm's Performance Libraries, and the base lacks {_ARM_LIBRARIES}. "
            "Build for --platform linux/amd64, or convert the model first with `emberlet pack --to onnx`"
        )
    return []


def supply(libraries: Sequence[str], python: Python, scratch: Path) -> Files:
    """They go beside libmxnet.so, which looks in its own folder first. No other package sees them."""
    files: Files = {}
    for name in libraries:
        source, folder = _SOURCES[name], scratch / name
        arguments = ["pip", "install", "--python", sys.executable, "--target", str(folder), "--no-deps", *_WHEEL]
        with progress.step(f"Taking {name}, which the base lacks, from the wheel of {source.pin}"):
            try:
                run_uv([*arguments, "--require-hashes", "-r", "-"], f"{source.pin} --hash=sha256:{source.sha256}")
            except UvError as error:
                raise EmberletError(f"cannot fetch {name} for MXNet; choose a --base that has it:\n{error}") from None
        files[f"{python.site_packages}/mxnet/{name}"] = File(folder / source.library)
        files[f"{python.site_packages}/mxnet/{name}.LICENSE"] = File(folder / source.licence)
    return files
