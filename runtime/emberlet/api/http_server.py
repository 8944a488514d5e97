"""uvicorn, set up for one listener."""

import sys
from contextlib import nullcontext
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

from emberlet.api.exchange import Asgi
from emberlet.api.listeners import Listener
from emberlet.serving.service import Service

if TYPE_CHECKING:
    from uvicorn import Server


def http_server(app: Asgi, listener: Listener, service: Service) -> "Server":
    _defer_command_line()
    from uvicorn.config import Config
    from uvicorn.server import Server

    from emberlet.api.connection import Connection

    vars(sys.modules["uvicorn"]).setdefault("Config", Config)  # its lifespan modules look there
    settings = service.settings
    stall = max(settings.keep_alive_seconds, settings.timeout_or_default)
    config = Config(
        app,
        http=type("Connection", (Connection,), {"stall_seconds": stall, "admission": service.manager.admission}),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=settings.keep_alive_seconds,
        timeout_graceful_shutdown=settings.drain_seconds,
        ssl_certfile=settings.tls_certificate_file if listener.uses_tls else None,
        ssl_keyfile=settings.tls_key_file if listener.uses_tls else None,
    )
    config.load()
    server = Server(config)
    # Its own handlers would stop one listener only, and raise the signal again once it has drained.
    server.capture_signals = nullcontext  # type: ignore[assignment, method-assign]
    return server


def _defer_command_line() -> None:
    """uvicorn's __init__ imports click and multiprocessing, which are slow. It runs once a name is asked for."""
    if "uvicorn" in sys.modules or not (spec := find_spec("uvicorn")):
        return
    package = module_from_spec(spec)

    def finish_import(name: str) -> Any:
        if vars(package).pop("__getattr__", None) and spec.loader:
            spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = finish_import
    sys.modules.setdefault("uvicorn", package)
