"""An old server's config file, which goes into an image. That server's `packager` row names a subclass."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from emberlet_packager.image.files import Files


class ServerConfig:
    """This base stands for no file. A subclass is made from the file's path, and has a `HELP` for its flag."""

    def choose_models(self, named: Sequence[str], scratch: Path) -> list[str]:
        """The models to build in, as `[NAME=]MODEL`."""
        return list(named)

    def prepare_deployment(
        self, model: str | None, target: str, timeout_seconds: int | None, scratch: Path
    ) -> tuple[str | None, int | None]:
        """Gives the model to deploy and its timeout."""
        return model, timeout_seconds

    def check_variables(self, given: Mapping[str, str]) -> None:
        """Raises if it needs a variable that a deployment would not set."""

    def write_for_samples(self, folder: Path) -> dict[str, str]:
        """Writes what must hold while samples run on this machine, and gives the variables that apply it."""
        return {}

    def image_contents(self) -> tuple["Files", dict[str, str], Sequence[str]]:
        """The files, relative to HOME, the variables and the requirements that it adds."""
        return {}, {}, ()
