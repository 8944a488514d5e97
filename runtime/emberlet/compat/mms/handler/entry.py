"""Imports a handler, with the `mms` modules that it may ask for, and initialises it."""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from emberlet.compat.mms import shim
from emberlet.compat.mms.layout import Archive, EntryPoint, entry_point_of
from emberlet.compat.mms.shim.context import Context
from emberlet.core.errors import ModelError, listing
from emberlet.handlers.importing import run_file, search_first
from emberlet.model.folder import ModelFolder


def start(model: ModelFolder, archive: Archive, context: Context) -> tuple[Callable[..., Any], Any]:
    """The `handle` function, and for a 0.4 archive, its service."""
    entry = entry_point_of(model)
    try:
        module = _import(entry)
    except SyntaxError as error:
        if archive.runtime != "python2":
            raise
        raise ModelError(f"its code is Python 2, and must be ported to Python 3: {error}") from None
    if archive.is_legacy:
        service = _start_service(module, entry, context)
        return service.handle, service
    if function := getattr(module, entry.attribute, None):
        function(None, context)
        return function, None
    classes = _classes_of(module)
    if len(classes) != 1 or not hasattr(classes[0], "handle"):
        found = listing(each.__name__ for each in classes) or "none"
        raise ModelError(
            f"{entry.module} must have a function {entry.attribute!r}, or exactly one class, with a `handle` method "
            f"(its classes: {found})"
        )
    instance = classes[0]()
    if initialize := getattr(instance, "initialize", None):
        initialize(context)
    return instance.handle, None


def _start_service(module: ModuleType, entry: EntryPoint, context: Context) -> Any:
    from emberlet.compat.mms.shim.services import SingleNodeService

    # 0.4's default service file defines this base class too, and it comes first by name.
    classes = (each for each in _classes_of(module) if each.__name__ != "GluonImperativeBaseService")
    service_class = next((each for each in classes if issubclass(each, SingleNodeService)), None)
    if service_class is None:
        raise ModelError(f"{entry.module} defines no subclass of SingleNodeService, which a 0.4 archive needs")
    properties = context.system_properties
    service = service_class(context.model_name, properties["model_dir"], context.manifest, properties["gpu_id"])
    service.initialize(context)
    return service


def _import(entry: EntryPoint) -> ModuleType:
    shim.install()
    search_first(entry.search)
    if (file := entry.file) and entry.module in sys.modules and file.stem == entry.module:
        return run_file(file)
    try:
        return importlib.import_module(entry.module)
    except ModuleNotFoundError as error:
        if not f"{entry.module}.".startswith(f"{error.name}."):
            raise
        raise ModelError(f"the handler's module {entry.module!r} is not in the model, and is not installed") from None


def _classes_of(module: ModuleType) -> list[Any]:
    """Its own, by name."""
    classes = (value for _, value in sorted(vars(module).items()) if isinstance(value, type))
    return list(dict.fromkeys(each for each in classes if each.__module__ == module.__name__))
