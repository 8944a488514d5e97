"""All that MXNet needs from outside to work here. Importing this does not import MXNet.

Its last release, 1.9.1, predates NumPy 1.24 and Python 3.12.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from emberlet.core.errors import ModelError

_DEFAULT_VARIABLES = {
    "MXNET_ENGINE_TYPE": "NaiveEngine",  # operators run on the calling thread, and fail in the call that caused it
    "MXNET_USE_OPERATOR_TUNING": "0",  # it times every operator at import
}
# They let NumPy's functions take `mxnet.numpy` arrays, and need distutils, which Python 3.12 dropped.
_NEED_DISTUTILS = ("mxnet.numpy_dispatch_protocol", "mxnet.numpy_op_fallback")


class _BeforeImport:
    """An import hook that finds nothing. It prepares the ground, and leaves MXNet to the finders after it."""

    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname == "mxnet":
            _prepare()
        return None


def install() -> None:
    """Makes a later `import mxnet` work, wherever it happens."""
    if _BeforeImport not in sys.meta_path:
        sys.meta_path.insert(0, _BeforeImport)


def import_mxnet() -> Any:
    install()
    try:
        return import_module("mxnet")
    except OSError as error:
        raise ModelError(
            f"MXNet cannot start: {error}. On x86-64 it needs libgomp and libquadmath (apt install libgomp1 "
            "libquadmath0), and on arm64 Arm's Performance Libraries"
        ) from None


def finish_pending() -> None:
    """Waits for lazy evaluation, if MXNet is in use."""
    if arrays := sys.modules.get("mxnet.ndarray"):
        arrays.waitall()


def _prepare() -> None:
    import numpy as np

    for name, value in _DEFAULT_VARIABLES.items():
        os.environ.setdefault(name, value)
    vars(np).setdefault("bool", bool)
    if sys.version_info >= (3, 12):
        for name in _NEED_DISTUTILS:
            sys.modules.setdefault(name, ModuleType(name))
