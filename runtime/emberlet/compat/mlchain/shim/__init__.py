"""Stands in for the `mlchain` package while a project runs."""

from emberlet.handlers.shims import Shim

_SERVING = "serve_model:ServeModel,non_thread batching:batch"
_MODULES = {
    "mlchain": "exceptions config config:__version__ context client:Client",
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

install = Shim(__name__, _MODULES).install
