"""After a SnapStart restore: resets the state that processes from one snapshot must not share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

restores = 0  # worker processes compare it, to learn that they have been restored too


def reseed_after_restore() -> None:
    """Touches only libraries that are in use. A generator or client that a handler holds is out of reach."""
    global restores
    restores += 1
    for name in ("random", "numpy.random", "torch"):
        if module := sys.modules.get(name):
            module.seed()
    if boto3 := sys.modules.get("boto3"):
        boto3.DEFAULT_SESSION = None  # type: ignore[attr-defined]


class RestoreHooks:
    """The hooks that one handler instance registers with snapshot_restore_py.

    Lambda's runtime would run them on its own thread, and would not see those in a worker process at all.
    """

    def __init__(self) -> None:
        self._hooks: list[Callable[[], object]] = []
        self._restores = restores

    @contextmanager
    def capturing(self) -> Iterator[None]:
        before = len(_registered())
        yield
        self._hooks += (partial(hook, *arguments, **named) for hook, arguments, named in _registered()[before:])
        del _registered()[before:]

    def run_if_restored(self) -> None:
        if self._restores != restores:
            for hook in self._hooks:
                hook()
            self._restores = restores


def _registered() -> list[Any]:
    registry = sys.modules.get("snapshot_restore_py")
    return registry.get_after_restore() if registry else []
