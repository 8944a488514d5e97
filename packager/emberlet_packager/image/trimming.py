"""Leaves out the parts of installed packages that an image's models cannot use.

Only packages that are known here are touched. What running code could ask for goes only from a package that Emberlet
alone brought in, so listing that package in `requirements` brings it back.
"""

import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from emberlet.core.registry import ENGINES
from emberlet_packager.image.files import File, Files
from emberlet_packager.image.layout import Python
from emberlet_packager.image.wheels import by_package, with_true_records
from emberlet_packager.stage import StagedModel
from emberlet_packager.system.conda import Solution

# What the runtime calls, and what botocore may call to get credentials.
AWS_SERVICES = ("cloudwatch", "logs", "s3", "secretsmanager", "signin", "sqs", "ssm", "sso", "sso-oidc", "sts")

_SERVICE = re.compile(r"/boto(?:core|3)/data/([^/]+)/")
_ONNXRUNTIME_TOOLS = ("backend", "datasets", "quantization", "tools", "transformers")
_SECOND_ONNXRUNTIME = re.compile(r"/onnxruntime/capi/libonnxruntime\.so")  # for C programs; Python's has its own
_FOR_SCIENCE = ("joblib", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "sympy", "torch")
_UNSTRIPPED = ("aiohttp", "frozenlist", "httptools", "multidict", "propcache", "simplejson", "uvloop", "yarl")
_TEST = re.compile(r"/tests/(?:.*/)?(?:test_[^/]*\.py|[^/]*(?<!\.py))$")  # `numpy.testing` imports the tests' helpers
_FOR_COMPILERS = re.compile(r"\.(?:a|c|cc|cpp|cuh|h|hpp|pxd|pxi|pyx|tp)$")
_NEEDS = re.compile(r"(?m)^Requires-Dist: *([\w.-]+)")
_ENGINES_WITHOUT_CODE = {row.name for row in ENGINES if not row.may_run_code}


class Uses(NamedTuple):
    """All that decides what is left out."""

    listed: list[str]  # the packages that the user, or a model's files, asked for
    runs_code: bool
    onnxruntime_parts: list[str]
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
    runs_code = more_code or not models or any(map(_may_run_code, models))
    files = (file for model in models for file in model.folder.rglob("*.py") if file.is_file())
    sources = (file.read_bytes() for file in files)
    words = {word for text in sources if b"onnxruntime" in text for word in re.findall(rb"\w+", text)}
    # The tools import each other.
    has_tools = more_code or not models or any(tool.encode() in words for tool in _ONNXRUNTIME_TOOLS)
    parts = ["tools"] * has_tools + ["library"] * (b"libonnxruntime" in words)
    return Uses(sorted({canonicalize_name(Requirement(line).name) for line in listed}), runs_code, parts, has_compiler)


def trim(files: Files, python: Python, uses: Uses) -> Files:
    packages = by_package(files, python)
    wanted = _with_dependencies(uses.listed, packages)
    left_out = {path for name, own in packages.items() for path in _unused(name, own, uses, wanted)}
    kept = {path: entry for path, entry in files.items() if path not in left_out}
    stripped = {
        path: File(smaller, file.executable)
        for name in packages.keys() & {*_UNSTRIPPED}
        for path, file in packages[name].items()
        if path.endswith(".so") and (smaller := _without_debug_data(file.read()))
    }
    return with_true_records(kept | stripped, python, stripped)


def _unused(package: str, paths: Collection[str], uses: Uses, wanted: Collection[str]) -> Iterator[str]:
    may_compile = uses.has_compiler or not {"cython", "triton"}.isdisjoint(wanted)
    for path in paths:
        if ".dist-info/" in path:
            continue
        if package in (*_FOR_SCIENCE, *_UNSTRIPPED):
            # torch reads some of its own sources and stubs as it runs.
            is_for_compilers = "/torch/include/" in path if package == "torch" else _FOR_COMPILERS.search(path)
            is_for_developers = package != "torch" and (path.endswith(".pyi") or _TEST.search(path))
            is_unused = bool(is_for_developers or (is_for_compilers and not may_compile))
        elif package in ("boto3", "botocore") and not uses.runs_code and "botocore" not in wanted:
            is_unused = (service := _SERVICE.search(path)) is not None and service[1] not in AWS_SERVICES
        elif package == "onnxruntime" and package not in wanted:
            is_tool = any(f"/onnxruntime/{tool}/" in path for tool in _ONNXRUNTIME_TOOLS)
            part = "tools" if is_tool else "library" if _SECOND_ONNXRUNTIME.search(path) else None
            is_unused = part is not None and part not in uses.onnxruntime_parts
        else:
            return
        if is_unused:
            yield path


def _may_run_code(model: StagedModel) -> bool:
    """A pickle may hold any."""
    return model.engine not in _ENGINES_WITHOUT_CODE or any(model.folder.rglob("*.py"))


def _with_dependencies(listed: Collection[str], packages: Mapping[str, Mapping[str, File]]) -> set[str]:
    """Those of any extra count, since the package may import them if they are there."""
    found, waiting = set(), list(listed)
    while waiting:
        if (name := waiting.pop()) in packages and name not in found:
            found.add(name)
            for file in (file for path, file in packages[name].items() if path.endswith(".dist-info/METADATA")):
                waiting += map(canonicalize_name, _NEEDS.findall(file.read().decode(errors="replace")))
    return found


def _without_debug_data(library: bytes) -> bytes | None:
    """Cuts it after the last byte that the loader maps, and drops the table of sections, which it never reads."""
    from elftools.elf.elffile import ELFFile

    if not library.startswith(b"\x7fELF\x02"):
        return None
    end = max(segment["p_offset"] + segment["p_filesz"] for segment in ELFFile(io.BytesIO(library)).iter_segments())
    cut = bytearray(library[:end])
    cut[0x28:0x30], cut[0x3C:0x40] = bytes(8), bytes(4)  # e_shoff; e_shnum and e_shstrndx
    return bytes(cut) if end < len(library) * 0.9 else None
