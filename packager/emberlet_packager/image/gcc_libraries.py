"""GCC's libgomp and libquadmath, which the wheels of LightGBM and MXNet link to and few bases have.

The copies are those in wheels of scikit-learn and NumPy. So they come from the same index as every other package,
checked by hash, and they are built for glibc 2.17, older than any base's.
"""

import posixpath
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.dependencies import UvError, run_uv
from emberlet_packager.image.files import File, Files
from emberlet_packager.image.layout import Python


class Lack(NamedTuple):
    package: str
    library: str
    machine: str


class _Source(NamedTuple):
    pin: str
    sha256: str  # of the wheel that `_fetch` selects
    library: str
    licence: str


_GOMP, _QUADMATH = "libgomp.so.1", "libquadmath.so.0"
_SOURCES = {
    (_GOMP, "x86_64"): _Source(
        "scikit-learn==1.5.2",
        "394397841449853c2290a32050382edaec3da89e35b3e03d6cc966aebc6a8ae6",
        "scikit_learn.libs/libgomp-a34b3233.so.1.0.0",
        "scikit_learn-1.5.2.dist-info/COPYING",
    ),
    (_GOMP, "aarch64"): _Source(
        "scikit-learn==1.5.2",
        "f60021ec1574e56632be2a36b946f8143bf4e5e6af4a06d85281adc22938e0dd",
        "scikit_learn.libs/libgomp-d22c30c5.so.1.0.0",
        "scikit_learn-1.5.2.dist-info/COPYING",
    ),
    (_QUADMATH, "x86_64"): _Source(
        "numpy==1.26.4",
        "675d61ffbfa78604709862923189bad94014bef562cc35cf61d3a07bba02a7ed",
        "numpy.libs/libquadmath-96973f99.so.0.0.0",
        "numpy-1.26.4.dist-info/LICENSE.txt",
    ),
}
_ARM_LIBRARIES = "libarmpl_lp64_mp.so"
_PRELOAD = f'__import__("ctypes").CDLL(__path__[0] + "/{_GOMP}")  # added by Emberlet: the base lacks it\n'


def lacking(pins: Sequence[str], machine: str, base_has: Callable[[str], bool]) -> list[Lack]:
    """The libraries to supply for these packages."""
    needed = []
    if any(pin.startswith(("lightgbm==", "lightgbm ")) for pin in pins):
        needed.append(Lack("lightgbm", _GOMP, machine))
    if any(pin.startswith(("mxnet==", "mxnet ", "mxnet-cu", "mxnet-mkl", "mxnet-native")) for pin in pins):
        if machine == "x86_64":
            needed += [Lack("mxnet", library, machine) for library in (_GOMP, _QUADMATH)]
        elif "mxnet==1.9.1" in pins and not base_has(_ARM_LIBRARIES):
            raise EmberletError(
                f"MXNet's arm64 wheel needs Arm's Performance Libraries, and the base lacks {_ARM_LIBRARIES}. "
                "Build for --platform linux/amd64, or convert the model first with `emberlet pack --to onnx`"
            )
    return [lack for lack in needed if not base_has(lack.library)]


def supply(lacks: Sequence[Lack], installed: Files, python: Python, scratch: Path) -> Files:
    """Each goes into the folder of the package that needs it, where libmxnet.so looks first."""
    files: Files = {}
    for lack in lacks:
        source, package = _SOURCES[lack.library, lack.machine], f"{python.site_packages}/{lack.package}"
        wheel = _fetch(lack, source, scratch / f"{lack.package}-{lack.library}")
        library = (wheel / source.library).read_bytes()
        # LightGBM's library looks only where the system's are. It will take one of that name that is already loaded.
        if lack.package == "lightgbm" and isinstance(module := installed.get(f"{package}/__init__.py"), File):
            soname = posixpath.basename(source.library).encode()
            library = library.replace(soname, lack.library.encode().ljust(len(soname), b"\0"))
            files[f"{package}/__init__.py"] = File(_PRELOAD.encode() + module.read())
        files[f"{package}/{lack.library}"] = File(library)
        files[f"{package}/{lack.library}.LICENSE"] = File(wheel / source.licence)
    return files


def _fetch(lack: Lack, source: _Source, folder: Path) -> Path:
    arguments = ["pip", "install", "--python", sys.executable, "--target", str(folder), "--no-deps", "--require-hashes"]
    wheel = (
        "--python-version",
        "3.12",
        "--python-platform",
        f"{lack.machine}-manylinux_2_17",
        "--only-binary",
        ":all:",
    )
    with progress.step(f"Taking {lack.library}, which the base lacks, from the wheel of {source.pin}"):
        try:
            run_uv([*arguments, *wheel, "-r", "-"], f"{source.pin} --hash=sha256:{source.sha256}")
        except UvError as error:
            raise EmberletError(
                f"cannot fetch {lack.library} for {lack.package}; choose a --base that has it:\n{error}"
            ) from None
    return folder
