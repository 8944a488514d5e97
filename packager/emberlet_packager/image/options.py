"""The flags that every command which builds an image shares."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from emberlet_packager.image.reference import Reference

if TYPE_CHECKING:
    from emberlet_packager.compat.mms.config import MmsConfig

DEFAULT_BASE = "public.ecr.aws/lambda/python:3.12"


@dataclass(frozen=True)
class ImageOptions:
    base: Path | Reference
    platform: str | None = None
    gpu: bool = False
    allowed_missing_libraries: tuple[str, ...] = ()
    mms_config: "MmsConfig | None" = None


def add_image_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--base", default=DEFAULT_BASE, metavar="REF_OR_TAR", help="an image with Python (default: %(default)s)")
    add("--mirror", metavar="HOST[/PREFIX]", help="pull the base from this registry instead of its own")
    add("--platform", choices=("linux/amd64", "linux/arm64"), help="default: the base's only one, or linux/amd64")
    add("--gpu", action="store_true", help="for NVIDIA GPUs: add CUDA and cuDNN, and refuse to run on the CPU")
    add("--mms-config", metavar="FILE", help="apply Multi Model Server's config.properties wherever the image runs")
    add(
        "--allow-missing-library",
        action="append",
        default=[],
        metavar="NAME",
        help="build even if the base lacks this system library; may be repeated",
    )


def image_options(args: argparse.Namespace) -> ImageOptions:
    from emberlet_packager.compat.mms.config import MmsConfig
    from emberlet_packager.image.base import locate_base

    base, mms_config = locate_base(args.base, args.mirror), MmsConfig(args.mms_config) if args.mms_config else None
    return ImageOptions(base, args.platform, args.gpu, tuple(args.allow_missing_library), mms_config)
