"""Checks the very image that is about to be pushed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from emberlet_packager.check import decoding
from emberlet_packager.check.image import run_image, static_findings, why_not_runnable
from emberlet_packager.check.model import check_models
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Report, warning
from emberlet_packager.check.sandbox import require_posix
from emberlet_packager.image.base_info import programs_in
from emberlet_packager.image.filesystem import Filesystem
from emberlet_packager.image.layout import PYTHON
from emberlet_packager.image.oci import Image
from emberlet_packager.image.store import Store
from emberlet_packager.stage import StagedModel


def check_built(image: Image, models: Sequence[StagedModel], options: CheckOptions, scratch: Path) -> Report:
    """`models` are those in the image, or the one that a multi-model endpoint would mount into it."""
    require_posix()
    store = Store()
    files = Filesystem(image.layers, store)
    if not (reason := why_not_runnable(image) or _why_python_cannot_run(files)):
        subject, mounted = ", ".join(model.name for model in models), options.mode == "multi-model"
        report, runs = run_image(image, f"The image of {subject}", models[0] if mounted else None, (), options, scratch)
        report.findings += (found for model in models for found in decoding.findings(model, runs, report.samples))
        return report

    report = check_models(models, replace(options, default_base=False), scratch, programs_in(image, files))
    message = (
        f"The image itself was not run, because {reason}. The model ran on this machine instead, with only the "
        "programs that the image has, but with this machine's libraries."
    )
    fix = f"To run the image before it is pushed, deploy from {image.platform} with bubblewrap, as in CI."
    report.findings += [warning("not-enforced", message, fix), *static_findings(image, options, store)]
    return report


def _why_python_cannot_run(files: Filesystem) -> str | None:
    is_program = files.read([PYTHON]).get(PYTHON, b"").startswith((b"\x7fELF", b"#!"))
    return None if is_program else "its Python is not a program that this machine can start"
