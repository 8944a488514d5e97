"""Stands in for the `mlchain` package while a project runs. It is used even where the real one is installed."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from emberlet.compat.mlchain import VERSION

# What each of ML-Chain's modules holds: all the public names of one of these, or after a colon, those listed.
_SERVING = "serve_model:ServeModel,non_thread batching:batch"
_MODULES = {
    "mlchain": "exceptions config context client:Client",
    "mlchain.base": f"{_SERVING} serializers converter config:logger",
    "mlchain.base.converter": "converter",
    "mlchain.base.exceptions": "exceptions",
    "mlchain.base.log": "config:logger",
    "mlchain.base.serializer": "serializers",
    "mlchain.base.serve_model": _SERVING,
    "mlchain.client": "client",
    "mlchain.config": "config",
    "mlchain.context": "context",
    "mlchain.decorators": "serve_model:except_serving",
    "mlchain.server": "servers responses",
    "mlchain.server.authentication": "servers:Authentication",
    "mlchain.server.base": "servers:MLServer responses",
    "mlchain.server.flask_server": "servers:FlaskServer responses",
    "mlchain.server.starlette_server": "servers:StarletteServer responses",
    "mlchain.workflows": "workflows",
    "mlchain.workflows_sync": "workflows",
}


def install() -> None:
    for name, sources in _MODULES.items():
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(__spec__=ModuleSpec(name, None), __path__=[], __version__=VERSION)
        for source, _, listed in (source.partition(":") for source in sources.split()):
            own = import_module(f"{__name__}.{source}")
            vars(module).update({each: getattr(own, each) for each in (listed.split(",") if listed else own.__all__)})
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
