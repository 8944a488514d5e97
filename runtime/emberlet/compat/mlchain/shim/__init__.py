"""Stands in for the `mlchain` package while a project runs."""

from emberlet.handlers.shims import Shim

_SERVING = "shim.serve_model:ServeModel,non_thread shim.batching:batch"
_SERIALIZERS = "handler.serializers:JsonSerializer,MsgpackBloscSerializer,MsgpackSerializer"
_RESPONSES = "handler.results:FileResponse,JsonResponse,MLChainResponse,RawResponse,TemplateResponse"
_MODULES = {
    "mlchain": "shim.exceptions shim.config:__version__,logger,mlchain_context,mlconfig shim.client:Client",
    "mlchain.base": f"{_SERVING} {_SERIALIZERS} shim.converter shim.config:logger",
    "mlchain.base.converter": "shim.converter",
    "mlchain.base.exceptions": "shim.exceptions",
    "mlchain.base.log": "shim.config:logger",
    "mlchain.base.serializer": _SERIALIZERS,
    "mlchain.base.serve_model": _SERVING,
    "mlchain.client": "shim.client:Client,HttpClient shim.config:logger,mlconfig",
    "mlchain.client.http_client": "shim.client:HttpClient",
    "mlchain.config": "shim.config:logger,mlconfig",
    "mlchain.context": "shim.config:mlchain_context",
    "mlchain.decorators": "shim.serve_model:except_serving",
    "mlchain.decorators.except_serving": "shim.serve_model:except_serving",
    "mlchain.server": f"shim.serve_model:FlaskServer,MLServer,StarletteServer {_RESPONSES}",
    "mlchain.server.authentication": "shim.serve_model:Authentication",
    "mlchain.server.base": f"shim.serve_model:MLServer {_RESPONSES}",
    "mlchain.server.flask_server": f"shim.serve_model:FlaskServer {_RESPONSES}",
    "mlchain.server.starlette_server": f"shim.serve_model:StarletteServer {_RESPONSES}",
    "mlchain.utils": "",
    # The manual has the first name for this package, and the last release the second.
    **{
        f"mlchain.{package}{module}": "shim.workflows shim.pipeline"
        for package in ("workflows", "workflows_sync")
        for module in ("", ".background", ".limiter", ".parallel", ".pipeline", ".task")
    },
}

install = Shim("emberlet.compat.mlchain", _MODULES).install
