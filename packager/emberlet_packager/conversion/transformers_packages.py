"""Puts transformers and the ONNX exporter within this process's reach.

They cannot be part of the `torch` extra: transformers needs an older `tokenizers` than the text tasks do, so an
environment that held it could not serve what it had exported.
"""

import importlib
import sys
from importlib import metadata

from packaging.requirements import Requirement

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.atomic import atomic_output
from emberlet_packager.caches import entry_for
from emberlet_packager.dependencies import UvError, installed_versions, resolve, run_uv

_NEEDED = ("onnxscript>=0.7", "transformers>=5,<6")


def provide_packages() -> None:
    """Uses those installed if they fit. Otherwise what is lacking goes, once, into a cached folder."""
    if all(_fits(Requirement(line)) for line in _NEEDED):
        return
    installed = installed_versions()
    folder = entry_for("exporters", [sys.version, *_NEEDED, *installed])
    if not folder.exists():
        python = ["--python", sys.executable]
        with progress.step("Installing transformers for the export"), atomic_output(folder) as draft:
            try:
                lacking = sorted(set(resolve(_NEEDED, python)) - set(installed))
                run_uv(["pip", "install", "--no-deps", *python, "--target", str(draft), "-r", "-"], "\n".join(lacking))
            except UvError as error:
                raise EmberletError(f"{' and '.join(_NEEDED)} cannot be installed:\n{error}") from None
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _fits(requirement: Requirement, *, with_its_own: bool = True) -> bool:
    try:
        package = metadata.distribution(requirement.name)
    except metadata.PackageNotFoundError:
        return False
    own = map(Requirement, package.requires or ()) if with_its_own else ()
    return requirement.specifier.contains(package.version, prereleases=True) and all(
        _fits(other, with_its_own=False) for other in own if not other.marker or other.marker.evaluate({"extra": ""})
    )
