"""Imports a handler's file and finds the handler in it."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from emberlet.core.errors import ModelError, nearest, unknown_name
from emberlet.core.logs import log
from emberlet.engines import mxnet_shim

STEPS = ("load", "preprocess", "predict", "postprocess")

_search_folders: list[str] = []  # those of the model that was imported last


def import_handler(folder: Path, file: Path, attribute: str | None) -> Callable[[], Any]:
    """Returns what makes one handler instance."""
    module = import_file(folder, file)
    classes = [
        name
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__ and _has_steps(value)
    ]
    if attribute is None:
        if len(classes) != 1:
            found = f"several handler classes ({', '.join(classes)})" if classes else "no handler class"
            raise ModelError(f'{file.name} has {found}: set handler = "{file.name}:NAME" in emberlet.toml')
        [attribute] = classes
    if not hasattr(module, attribute):
        raise ModelError(f"{file.name}: {unknown_name('handler', attribute, classes)}")
    handler = getattr(module, attribute)
    if isinstance(handler, type) and _has_steps(handler):
        for step in (step for step in STEPS if not hasattr(handler, step)):
            if similar := nearest(step, (name for name in vars(handler) if not name.startswith("_")), cutoff=0.9):
                log.warning("%s has %s but no %s, which is the name that Emberlet calls", attribute, similar, step)
        return handler
    if isinstance(handler, type) or not callable(handler):
        raise ModelError(f"{file.name}:{attribute} must be a function, or a class with any of {', '.join(STEPS)}")
    return lambda: SimpleNamespace(predict=handler)


def _has_steps(candidate: type) -> bool:
    return any(callable(getattr(candidate, step, None)) for step in STEPS)


def search_first(folders: Iterable[Path]) -> None:
    """Prepares this interpreter for one model's code, which is in these folders."""
    _keep_metrics_library_local()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for one that imports onnxruntime itself
    mxnet_shim.install()
    _forget_previous_model()
    _search_folders.extend(dict.fromkeys(map(str, folders)))
    sys.path[:0] = _search_folders
    importlib.invalidate_caches()


def import_file(folder: Path, file: Path, libraries: Iterable[Path] = ()) -> ModuleType:
    """A model's own code, of any style."""
    in_package = file.parent != folder and (file.parent / "__init__.py").exists()
    search_first([folder, *libraries] if in_package else [file.parent, *libraries, folder])
    if in_package:
        return importlib.import_module(".".join(file.relative_to(folder).with_suffix("").parts))
    return run_file(file)


def run_file(file: Path, name: str | None = None) -> ModuleType:
    """By default it takes its own name, or another if a module of that name is already imported."""
    name = name or (file.stem if file.stem not in sys.modules else f"emberlet_handler_{file.stem}")
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _forget_previous_model() -> None:
    """Frees the module names of a model that this interpreter held before."""
    for name, module in list(sys.modules.items()) if _search_folders else ():
        top = name.partition(".")[0].removeprefix("emberlet_handler_")
        where = getattr(module, "__dict__", {})
        location = where.get("__file__") or (name == top and next(iter(where.get("__path__", ())), None))
        # The name must match too: a virtual environment inside the folder holds modules that are not the model's.
        roots = [os.path.join(folder, top) for folder in _search_folders]
        if isinstance(location, str) and any(
            location in (root, root + ".py") or location.startswith(root + os.sep) for root in roots
        ):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if entry not in _search_folders]
    _search_folders.clear()


def _keep_metrics_library_local() -> None:
    """Unless told where it runs, aws-embedded-metrics asks the EC2 metadata address."""
    if not os.environ.get("AWS_EMF_ENVIRONMENT"):
        os.environ["AWS_EMF_ENVIRONMENT"] = "local"
    if "aws_embedded_metrics" in sys.modules:
        importlib.import_module("aws_embedded_metrics")  # waits, if the agent sink's thread is importing it
        config = importlib.import_module("aws_embedded_metrics.config")
        config.get_config().environment = config.get_config().environment or "local"
