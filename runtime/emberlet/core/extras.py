"""Says what to install when an optional package is missing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from emberlet.core.errors import ModelError
from emberlet.core.paths import BAKED_MODELS
from emberlet.core.registry import EXTRAS

TOO_NEW_FOR_MXNET = sys.version_info >= (3, 13)  # it needs NumPy 1, which an installer would try to compile


@contextmanager
def requires_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an extra's packages. Emberlet is on no index, so the command names the packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = install_advice(*EXTRAS[extra])
        if extra == "mxnet" and TOO_NEW_FOR_MXNET:
            raise ModelError(
                f"{purpose} needs MXNet, which needs Python 3.11 or 3.12, so change that first. {advice}"
            ) from None
        raise ModelError(f"{purpose} needs {error.name}, which is not installed. {advice}") from None


def install_advice(*requirements: str) -> str:
    import shlex

    if in_image():
        return "Build the image with " + " ".join(f"--requirement {shlex.quote(line)}" for line in requirements)
    return f"Run: pip install {shlex.join(requirements)}"


def in_image() -> bool:
    return sys.prefix == str(BAKED_MODELS.parent)
