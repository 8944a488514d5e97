"""The long-running server: listens at once, loads in the background, and drains on SIGTERM."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from emberlet.api.endpoints import shares_listener
from emberlet.api.http_server import http_server
from emberlet.api.listeners import Listener, check_tls_files
from emberlet.api.router import asgi_app
from emberlet.core.logs import log
from emberlet.core.threads import loading_model
from emberlet.model.specs import ModelSpec
from emberlet.serving.service import Service
from emberlet.settings.parsers import Address

# The event loop gives up the GIL several times for each request. If it had to wait Python's usual 5 ms to get it back
# from a busy handler, it would fall seconds behind just when it should be refusing work and answering /ping.
_SWITCH_INTERVAL_SECONDS = 0.0001


def serve(service: Service, specs: Sequence[ModelSpec], on_ready: Callable[[list[str]], None]) -> None:
    """Returns when a signal has stopped the server, and raises if a model fails to load.

    `on_ready` gets the URL for inference first, and that of the management API last if it has its own.
    """
    settings = service.settings
    check_tls_files(settings)
    first = Address(settings.host, settings.port, settings.scheme)
    addresses = [] if settings.grpc_only else [first, *settings.more_addresses]
    apps = [asgi_app(service)] * len(addresses)
    if settings.management_address and not shares_listener(service):
        addresses.append(settings.management_address)
        apps.append(asgi_app(service, management=True))
    with ExitStack() as stack:
        listeners = [stack.enter_context(closing(Listener(address, settings))) for address in addresses]
        servers = [http_server(app, listener, service) for app, listener in zip(apps, listeners, strict=True)]
        failures: list[BaseException] = []
        stopping = False
        loaded = service.loaded = asyncio.Event()

        def stop(number: int = 0, _: object = None) -> None:
            nonlocal stopping
            for server in servers:
                server.force_exit |= stopping and number == signal.SIGINT  # a second Ctrl-C
                server.should_exit = True
            stopping = True

        def load(loop: asyncio.AbstractEventLoop) -> None:
            try:
                with loading_model():
                    service.manager.start(specs)
                loop.call_soon_threadsafe(loaded.set)
                service.recorder.count("ColdStart")
                on_ready([listener.url for listener in listeners])
            except BaseException as error:
                if not stopping:
                    failures.append(error)
                    stop()

        async def run() -> None:
            draining = [await _serve_grpc(service, lambda: stopping)] if settings.grpc_port else []
            threading.Thread(target=load, args=(asyncio.get_running_loop(),), name="emberlet-load", daemon=True).start()
            pairs = zip(servers, listeners, strict=True)
            await asyncio.gather(*(server.serve([listener.socket]) for server, listener in pairs), *draining)

        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        service.recorder.start_timer()
        with asyncio.Runner(loop_factory=servers[0].config.get_loop_factory() if servers else None) as runner:
            runner.run(run())
    if failures:
        raise failures[0]
    log.info("Stopped")


async def _serve_grpc(service: Service, should_exit: Callable[[], bool]) -> asyncio.Task[None]:
    """Returns once it listens. The task ends once it has drained."""
    from emberlet.api.grpc.server import start_grpc

    server, address = await start_grpc(service)
    log.info("gRPC is on %s", address)

    async def drain() -> None:
        while not should_exit():
            await asyncio.sleep(0.1)  # as uvicorn watches the same flag
        await server.stop(service.settings.drain_seconds)

    return asyncio.create_task(drain())
