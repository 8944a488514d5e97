"""Says what to install when an optional package is missing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from emberlet.core.errors import ModelError
from emberlet.core.registry import EXTRAS

TOO_NEW_FOR_MXNET = sys.version_info >= (3, 13)  # it needs NumPy 1, which an installer would try to compile


@contextmanager
def requires_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an extra's packages. Emberlet is on no index, so the command names the packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        import shlex

        command = shlex.join(["pip", "install", *EXTRAS[extra]])
        if extra == "mxnet" and TOO_NEW_FOR_MXNET:
            raise ModelError(f"{purpose} needs MXNet, which needs Python 3.11 or 3.12. There, run: {command}") from None
        raise ModelError(f"{purpose} needs {error.name}, which is not installed. Run: {command}") from None
