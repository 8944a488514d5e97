"""Leaves out the parts of installed packages that an image's models cannot use.

Only packages that are known here are touched. What running code could ask for goes only from an image that holds no
code but Emberlet's and its extras', since nothing can tell what other code will import.
"""

import io
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from emberlet.core.registry import ENGINES, EXTRAS
from emberlet_packager.image.files import File, Files
from emberlet_packager.image.layout import Python
from emberlet_packager.image.wheels import by_package, with_true_records
from emberlet_packager.stage import StagedModel
from emberlet_packager.system.conda import Solution

# What the runtime calls, and what botocore may call to get credentials.
AWS_SERVICES = ("cloudwatch", "logs", "s3", "secretsmanager", "signin", "sqs", "ssm", "sso", "sso-oidc", "sts")

_SERVICE = re.compile(r"/boto(?:core|3)/data/([^/]+)/")
# Its tools, and a second library for C programs; Python's has its own.
_NOT_FOR_RUNNING = re.compile(
    r"/onnxruntime/(?:(?:backend|datasets|quantization|tools|transformers)/|capi/libonnxruntime\.so)"
)
_FOR_SCIENCE = ("joblib", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "sympy")
_UNSTRIPPED = ("aiohttp", "frozenlist", "httptools", "multidict", "propcache", "simplejson", "uvloop", "yarl")
_TEST = re.compile(r"/tests/(?:.*/)?(?:test_[^/]*\.py|[^/]*(?<!\.py))$")  # `numpy.testing` imports the tests' helpers
_FOR_COMPILERS = re.compile(r"\.(?:a|c|cc|cpp|cuh|h|hpp|pxd|pxi|pyx|tp)$")
_ENGINES_WITHOUT_CODE = {row.name for row in ENGINES if not row.may_run_code}


class Uses(NamedTuple):
    """All that decides what is left out."""

    runs_code: bool
    has_compiler: bool


def uses_of(
    models: Sequence[StagedModel],
    extra: Sequence[str],
    in_base: Collection[str],
    system: Solution | None,
    *,
    more_code: bool = False,
) -> Uses:
    """`extra` are requirements beside the models', and `in_base` programs. With no model, any may be mounted."""
    listed = [*extra, *(line for model in models for line in model.requirements)]
    has_compiler = bool({"cc", "clang", "gcc"}.intersection(in_base) or (system and system.has_compiler))
    has_other_packages = not _names(listed) <= _names([line for lines in EXTRAS.values() for line in lines])
    return Uses(more_code or has_other_packages or not models or any(map(_may_run_code, models)), has_compiler)


def trim(files: Files, python: Python, uses: Uses) -> Files:
    packages = by_package(files, python)
    if packages.keys() & {"cython", "triton"}:
        uses = uses._replace(has_compiler=True)
    left_out = {path for name, own in packages.items() for path in own if _is_unused(name, path, uses)}
    kept = {path: entry for path, entry in files.items() if path not in left_out}
    stripped = {
        path: File(smaller, file.executable)
        for name in packages.keys() & {*_UNSTRIPPED}
        for path, file in packages[name].items()
        if path.endswith(".so") and (smaller := _without_debug_data(file.read()))
    }
    return with_true_records(kept | stripped, python, stripped)


def _is_unused(package: str, path: str, uses: Uses) -> bool:
    if ".dist-info/" in path:
        return False
    if package == "torch":  # it reads some of its own sources and stubs as it runs
        return "/torch/include/" in path and not uses.has_compiler
    if package in (*_FOR_SCIENCE, *_UNSTRIPPED):
        return bool(
            path.endswith(".pyi") or _TEST.search(path) or (_FOR_COMPILERS.search(path) and not uses.has_compiler)
        )
    if uses.runs_code:
        return False
    if package in ("boto3", "botocore"):
        return (service := _SERVICE.search(path)) is not None and service[1] not in AWS_SERVICES
    return package == "onnxruntime" and bool(_NOT_FOR_RUNNING.search(path))


def _names(requirements: Sequence[str]) -> set[str]:
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def _may_run_code(model: StagedModel) -> bool:
    """A pickle may hold any."""
    return model.engine not in _ENGINES_WITHOUT_CODE or any(model.folder.rglob("*.py"))


def _without_debug_data(library: bytes) -> bytes | None:
    """Cuts it after the last byte that the loader maps, and drops the table of sections, which it never reads."""
    from elftools.elf.elffile import ELFFile

    if not library.startswith(b"\x7fELF\x02"):
        return None
    end = max(segment["p_offset"] + segment["p_filesz"] for segment in ELFFile(io.BytesIO(library)).iter_segments())
    cut = bytearray(library[:end])
    cut[0x28:0x30], cut[0x3C:0x40] = bytes(8), bytes(4)  # e_shoff; e_shnum and e_shstrndx
    return bytes(cut) if end < len(library) * 0.9 else None
