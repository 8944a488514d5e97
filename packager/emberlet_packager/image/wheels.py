"""Resolves and installs packages for the base's Python, glibc and processor, whatever this machine has."""

import base64
import csv
import hashlib
import io
import posixpath
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.dependencies import UvError, resolve, run_uv
from emberlet_packager.image.files import File, Files, files_under
from emberlet_packager.image.layout import PYTHON, Python

ONNXRUNTIME_VARIANTS = ("onnxruntime-gpu", "onnxruntime-openvino")  # they install the same module as onnxruntime

_MANYLINUX_MINORS = (17, 28, *range(31, 41))  # those that uv can aim at
_NO_WHEEL = re.compile(r"Wheels are required for `([^`]+)`")
_NO_FITTING_WHEEL = re.compile(r"no\s+(?:usable\s+)?wheels|[Bb]uilding\s+source\s+distributions.*disabled")
_HOST_SITE_PACKAGES = re.compile(r"^(?:lib(?:64)?/[^/]+|Lib)/site-packages")
_HOST_SHEBANG = re.compile(rb"\A#!(?:/bin/sh\n'''exec' .*\n' '''|.*python.*)\n")
_ABOUT_THIS_MACHINE = re.compile(  # Scripts holds the launchers that uv makes on Windows
    r"^\.lock$|^[Ii]nclude/|^Scripts/|\.dist-info/(?:direct_url\.json|uv_\w+\.json|REQUESTED)$"
)


@dataclass(frozen=True)
class Target:
    python: Python
    machine: str
    glibc: tuple[int, int]

    @property
    def uv_options(self) -> list[str]:
        manylinux = max((minor for minor in _MANYLINUX_MINORS if minor <= self.glibc[1]), default=_MANYLINUX_MINORS[0])
        return [
            *("--python-version", ".".join(map(str, self.python.version))),
            *("--python-platform", f"{self.machine}-manylinux_2_{manylinux}"),
            *("--only-binary", ":all:"),
        ]

    def __str__(self) -> str:
        return f"Python {self.python.short_version} on {self.machine} with glibc {self.glibc[0]}.{self.glibc[1]}"


def lock(requirements: Sequence[Requirement], uv_options: Sequence[str] = (), leave_out: Sequence[str] = ()) -> str:
    """A requirements file that pins `requirements`, and all that they need, by version and hash."""
    options = ["--python", sys.executable, "--generate-hashes", *uv_options]
    if any(canonicalize_name(requirement.name) in ONNXRUNTIME_VARIANTS for requirement in requirements):
        leave_out = [*leave_out, "onnxruntime"]  # or a package that asks for it would overwrite the variant
    return "\n".join(resolve(map(str, requirements), options, leave_out))


def lock_wheels(requirements: Sequence[Requirement], target: Target, in_base: Mapping[str, str]) -> str:
    """Like `lock`, with wheels only. A package that has none is taken from the base, if the base has it."""
    from_base: list[str] = []
    while True:
        try:
            return lock(requirements, target.uv_options, from_base)
        except UvError as error:
            names = map(canonicalize_name, _NO_WHEEL.findall(str(error)))
            name = next((name for name in names if name not in from_base and _fits(name, requirements, in_base)), None)
            if not name:
                raise _explain(error, target) from None
            progress.say(f"{name} has no wheel, so the base's copy ({in_base[name]}) will serve")
            from_base.append(name)


def pins_in(locked: str) -> list[str]:
    return [line.removesuffix("\\").strip() for line in locked.splitlines() if line[:1].isalnum()]


def install(locked: str, python: Python, scratch: Path, uv_options: Sequence[str] = ()) -> Files:
    """Installs under `scratch`, and gives the files as they belong under HOME, with no trace of this machine."""
    prefix = scratch / "packages"
    arguments = ["pip", "install", "--python", sys.executable, "--prefix", str(prefix), "--link-mode", "hardlink"]
    try:
        run_uv([*arguments, "--no-deps", "--requirements", "-", *uv_options], stdin=locked)
    except UvError as error:
        raise EmberletError(f"cannot install the requirements:\n{error}") from None
    files = {
        _HOST_SITE_PACKAGES.sub(python.site_packages, name): entry
        for name, entry in files_under(prefix).items()
        if isinstance(entry, File) and not _ABOUT_THIS_MACHINE.search(name)
    }
    for name, file in files.items():
        if name.startswith("bin/"):
            files[name] = File(_HOST_SHEBANG.sub(f"#!{PYTHON}\n".encode(), file.read()), executable=True)
    return with_true_records({**files}, python, [name for name in files if name.startswith("bin/")])


def with_true_records(files: Files, python: Python, rewritten: Collection[str]) -> Files:
    """Each package's list of its files loses those that are gone, and gets the hashes of those `rewritten`."""
    plain = {name: file for name, file in files.items() if isinstance(file, File)}
    records = (name for name in plain if name.endswith("-info/RECORD"))
    return files | {name: _true_record(plain[name], plain, python, rewritten) for name in records}


def by_package(files: Files, python: Python) -> dict[str, dict[str, File]]:
    """The installed files that each package lists as its own."""
    packages = {}
    for name, record in files.items():
        folder, dist_info = posixpath.split(name.removesuffix(".dist-info/RECORD"))
        if name.endswith(".dist-info/RECORD") and folder == python.site_packages and isinstance(record, File):
            paths = (posixpath.normpath(f"{folder}/{row[0]}") for row in _rows(record))
            own = {path: file for path in paths if isinstance(file := files.get(path), File)}
            packages[str(canonicalize_name(dist_info.partition("-")[0]))] = own
    return packages


def _rows(record: File) -> list[list[str]]:
    return sorted(filter(None, csv.reader(record.read().decode().splitlines())))


def _fits(name: str, requirements: Sequence[Requirement], in_base: Mapping[str, str]) -> bool:
    asked = (requirement for requirement in requirements if canonicalize_name(requirement.name) == name)
    return name in in_base and all(wanted.specifier.contains(in_base[name], prereleases=True) for wanted in asked)


def _explain(error: UvError, target: Target) -> EmberletError:
    message = f"cannot resolve the requirements for {target}:\n{error}"
    if _NO_FITTING_WHEEL.search(str(error)):
        message += (
            "\n`emberlet build` installs wheels and compiles nothing. Choose a --base that the wheels fit or that "
            "already has the package, or build with Dockerfile.cpu, which can install from source."
        )
    return EmberletError(message)


def _true_record(record: File, files: Mapping[str, File], python: Python, rewritten: Collection[str]) -> File:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in _rows(record):
        name = posixpath.normpath(f"{python.site_packages}/{row[0]}")
        if name in rewritten:
            content = files[name].read()
            checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            writer.writerow([row[0], f"sha256={checksum}", len(content)])
        elif name in files:
            writer.writerow(row)
    return File(text.getvalue().encode())
