"""The flags that every command which builds an image shares."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from emberlet.core.registry import OLD_SERVERS, load_from_packager
from emberlet.settings import flag_of
from emberlet_packager.image.reference import Reference

if TYPE_CHECKING:
    from emberlet_packager.image.files import Files

DEFAULT_BASE = "public.ecr.aws/lambda/python:3.12"
_SERVER_CONFIGS = {row.settings_file.setting: row.packager for row in OLD_SERVERS if row.settings_file and row.packager}


class ServerConfig:
    """An old server's config file, which goes into an image. This base stands for no file.

    That server's `packager` row names a subclass, which is made from the file's path and has a `HELP` for its flag.
    """

    def choose_models(self, named: Sequence[str], scratch: Path) -> list[str]:
        """The models to build in, as `[NAME=]MODEL`."""
        return list(named)

    def prepare_deployment(
        self, named: Sequence[str], target: str, timeout_seconds: int | None, scratch: Path
    ) -> tuple[list[str], int | None]:
        """Gives the models to deploy and their timeout."""
        return list(named), timeout_seconds

    def check_variables(self, given: Mapping[str, str]) -> None:
        """Raises if it needs a variable that a deployment would not set."""

    def write_for_samples(self, folder: Path) -> dict[str, str]:
        """Writes what must hold while samples run on this machine, and gives the variables that apply it."""
        return {}

    def image_contents(self) -> tuple["Files", dict[str, str], Sequence[str]]:
        """The files, relative to HOME, the variables and the requirements that it adds."""
        return {}, {}, ()


@dataclass(frozen=True)
class ImageOptions:
    base: Path | Reference
    platform: str | None = None
    gpu: bool = False
    allowed_missing_libraries: tuple[str, ...] = ()
    server_config: ServerConfig = ServerConfig()


def add_image_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--base", default=DEFAULT_BASE, metavar="REF_OR_TAR", help="an image with Python (default: %(default)s)")
    add("--mirror", metavar="HOST[/PREFIX]", help="pull the base from this registry instead of its own")
    add("--platform", choices=("linux/amd64", "linux/arm64"), help="default: the base's only one, or linux/amd64")
    add("--gpu", action="store_true", help="for NVIDIA GPUs: add CUDA and cuDNN, and refuse to run on the CPU")
    for setting, reference in _SERVER_CONFIGS.items():
        add(flag_of(setting), metavar="FILE", help=load_from_packager(reference).HELP)
    add(
        "--allow-missing-library",
        action="append",
        default=[],
        metavar="NAME",
        help="build even if the base lacks this system library or program; may be repeated",
    )


def server_config_setting(args: argparse.Namespace) -> str | None:
    """The one that was given."""
    return next((setting for setting in _SERVER_CONFIGS if getattr(args, setting)), None)


def image_options(args: argparse.Namespace) -> ImageOptions:
    from emberlet_packager.image.base import locate_base

    base, setting = locate_base(args.base, args.mirror), server_config_setting(args)
    config = load_from_packager(_SERVER_CONFIGS[setting])(getattr(args, setting)) if setting else ServerConfig()
    return ImageOptions(base, args.platform, args.gpu, tuple(args.allow_missing_library), config)
