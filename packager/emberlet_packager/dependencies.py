"""Which packages a model needs at run time, and their versions."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from copy import copy
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from emberlet.core.errors import EmberletError
from emberlet.core.scratch import scratch_folder

PACKAGER_ONLY = frozenset(
    {"httpx", "onnx", "packaging", "pathspec", "py-rattler", "pyelftools", "pyyaml", "rich", "tomlkit", "uv"}
)

# Each installs the same module as the usual build, which would overwrite it if some package asked for that.
_VARIANTS = (
    ("xgboost-cpu", "xgboost"),
    ("opencv-python-headless", "opencv-python"),
    ("opencv-contrib-python-headless", "opencv-contrib-python"),
)
_FIRST_CPU_XGBOOST = Version("2.1.1")


class UvError(EmberletError):
    """uv failed, and the message is its own explanation."""


def runtime_requirements() -> list[Requirement]:
    """What the installed Emberlet declares, less the packager's share and the extras."""
    declared = (Requirement(line) for line in metadata.requires("emberlet") or ())
    return [
        requirement
        for requirement in declared
        if canonicalize_name(requirement.name) not in PACKAGER_ONLY and "extra" not in str(requirement.marker)
    ]


def exact_version(requirement: Requirement) -> Version | None:
    pins = (each.version for each in requirement.specifier if each.operator == "==" and "*" not in each.version)
    return next(map(Version, pins), None)


def with_cpu_xgboost(requirements: Iterable[Requirement], platform: str = sys.platform) -> list[Requirement]:
    """The usual build brings 300 MB of CUDA. On macOS it has none, and is the only one; so it is for old versions."""
    applying = {"sys_platform": platform}
    others = [
        each for each in requirements if not _is_xgboost(each) or not each.marker or each.marker.evaluate(applying)
    ]
    builds = [copy(each) for each in others if _is_xgboost(each)]
    if any(each.url for each in builds):
        return others
    named = [Version(bound.version.removesuffix(".*")) for each in builds for bound in each.specifier]
    candidates = (version for version in (*named, Version("2.1.4"), Version("999")) if version >= _FIRST_CPU_XGBOOST)
    has_cpu_build = any(all(version in each.specifier for each in builds) for version in candidates)
    for each in builds:
        each.name, each.marker = "xgboost-cpu" if has_cpu_build and platform != "darwin" else "xgboost", None
    return [*(each for each in others if not _is_xgboost(each)), *builds]


def _is_xgboost(requirement: Requirement) -> bool:
    return canonicalize_name(requirement.name) in ("xgboost", "xgboost-cpu")


def installed_versions() -> list[str]:
    """`name==version` for all that is installed here, which is what the user has tried their model with."""
    described = (found.metadata for found in metadata.distributions())
    return sorted({f"{canonicalize_name(fields['Name'])}=={fields['Version']}" for fields in described})


def chosen_builds() -> list[str]:
    """uv's settings that change which build a version stands for, so that a cache must tell them apart."""
    return [f"{name}={os.environ[name]}" for name in ("UV_TORCH_BACKEND", "UV_FIND_LINKS") if os.environ.get(name)]


def resolve(requirements: Iterable[str], uv_options: Sequence[str] = (), leave_out: Iterable[str] = ()) -> list[str]:
    """Pins `requirements` and all that they need, keeping the installed versions wherever those fit.

    Whoever asks for them, the packages in `leave_out` are never looked up. Nor is Emberlet, which is on no index.
    """
    requirements = list(requirements)
    names = {canonicalize_name(Requirement(line).name) for line in requirements}
    leave_out = [*leave_out, *(usual for variant, usual in _VARIANTS if variant in names and usual not in names)]
    with scratch_folder() as scratch:
        pins, excluded = scratch / "pins.txt", scratch / "excluded.txt"
        excluded.write_text("\n".join(["emberlet", *leave_out]), encoding="utf-8")
        # uv takes an existing output file as preferences rather than as constraints.
        pins.write_text("\n".join(installed_versions()), encoding="utf-8")
        arguments = ["pip", "compile", "-", "--no-header", "--no-annotate", "--output-file", str(pins), *uv_options]
        run_uv([*arguments, "--excludes", str(excluded)], stdin="\n".join(requirements))
        return pins.read_text(encoding="utf-8").splitlines()


def run_uv(arguments: Sequence[str], stdin: str = "") -> str:
    command = [find_uv_bin(), "--quiet", "--color", "never", *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise UvError(done.stderr.strip())
    return done.stdout
