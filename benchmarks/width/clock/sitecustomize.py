"""Adds up the CPU time inside models' own libraries, in every process that has this folder on its PYTHONPATH."""

import mmap
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import reduce, wraps
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

# By module. PMML's evaluator is a Java process, whose time is not counted at all.
_CALLS = {
    "onnxruntime": ["InferenceSession.run"],
    "sklearn.pipeline": ["Pipeline.predict", "Pipeline.predict_proba"],
    "xgboost": ["Booster.inplace_predict"],
    "lightgbm": ["Booster.predict"],
    "catboost": ["CatBoost.predict"],
    "torch": ["nn.Module.__call__", "_C.ScriptMethod.__call__"],
    "mxnet": ["nd.CachedOp.__call__", "nd.NDArray.asnumpy"],
    "emberlet.compat.angel.engine.layers": ["Network.run"],
}

with open(os.environ["WIDTH_CLOCK"], "r+b") as _file:
    _seconds = memoryview(mmap.mmap(_file.fileno(), 8)).cast("d")
_lock, _running = threading.Lock(), 0


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Handlers put it on their own work."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        _count(1)
        try:
            return function(*arguments, **options)
        finally:
            _count(-1)

    return call


def _count(change: int) -> None:
    """Calls may nest or overlap, so the clock runs from the first one's start to the last one's end."""
    global _running
    with _lock:
        if 0 in (_running, _running + change):
            _seconds[0] -= change * time.process_time()
        _running += change


class _Finder:
    """Patches a library once it is imported, so that no process imports one that it would not have."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _CALLS or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            for call in _CALLS[name]:
                *owners, method = call.split(".")
                owner = reduce(getattr, owners, module)
                setattr(owner, method, timed(getattr(owner, method)))

        spec.loader.exec_module = exec_module
        return spec


sys.meta_path.insert(0, _Finder())
