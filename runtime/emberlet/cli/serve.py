import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from emberlet.core.collector import collect_rarely
from emberlet.core.errors import EmberletError, UsageError
from emberlet.core.registry import DIALECTS
from emberlet.settings import FLAGGED, flag_of
from emberlet.settings.parsers import Several, keys, secrets, switch

if TYPE_CHECKING:
    import argparse

    from emberlet.serving.service import Service
    from emberlet.serving.startup import Models

HELP = "Serve models over HTTP"


def configure(parser: "argparse.ArgumentParser") -> None:
    from argparse import BooleanOptionalAction

    parser.usage = "emberlet serve [[NAME=]MODEL ...] [flags]"
    parser.epilog = "Each flag --some-name is also the variable EMBERLET_SOME_NAME. Flags win."
    parser.add_argument("models", nargs="*", metavar="MODEL", help="a model file, folder or archive")
    for setting in FLAGGED:
        flag, parse, meaning = flag_of(setting.name), setting.metadata["parse"], setting.metadata["meaning"]
        if parse is switch:
            parser.add_argument(flag, action=BooleanOptionalAction, help=meaning)
        else:
            meaning += f" ({setting.default})" if setting.default else ""
            action = "append" if isinstance(parse, Several) or parse in (keys, secrets) else "store"
            parser.add_argument(flag, action=action, metavar="X", help=meaning)


def run(args: "argparse.Namespace") -> int:
    flags = vars(args).copy()
    return run_server(flags.pop("models"), flags)


def run_server(
    models: "Models",
    flags: Mapping[str, Any],
    before_loading: Callable[["Service"], None] | None = None,
    when_ready: Callable[[], None] | None = None,
    *,
    warm_up: bool = True,
) -> int:
    """Runs the server for `serve` and the compatibility commands. Returns the exit status, or exits with it."""
    # Process 1 ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    collect_rarely()
    _grow_descriptor_table()
    from emberlet.api.server import serve
    from emberlet.cli.curl import curl_command
    from emberlet.core.logs import log, log_error
    from emberlet.serving.startup import log_ready, prepare

    def on_ready(urls: list[str]) -> None:
        url = None if service.settings.grpc_only else urls[0]
        page = dialect.playground if (dialect := DIALECTS.get(service.settings.dialect)) else "/"
        playground = f"{url}{page}" if url and not url.startswith("unix:") else None
        log_ready(service, url=url, playground=playground)
        if playground and sys.stderr.isatty():  # a terminal's lines leave out the record's keys
            log.info("The playground is at %s", playground)
        if service.settings.management_address:
            log.info("The management API is on %s", urls[-1])
        if when_ready:
            when_ready()
        servables = service.manager.servables() if url else []
        for servable in servables[:3]:
            path = "/invocations" if len(servables) == 1 else f"/predictions/{servable.model.name}"
            try:
                log.info("Try: %s", curl_command(urls[0], path, servable, service.settings))
            except Exception:  # a hint that has no schema is no reason to stop serving
                log.warning("Cannot make an example for %s", servable.model.name, exc_info=True)

    service, specs = prepare(models, flags, warm_up=warm_up)
    if service.settings.output_prefix:
        log.warning("--output-prefix has no effect on a server: it is for Lambda")
    status = 0
    try:
        if before_loading:
            before_loading(service)
        serve(service, specs, on_ready)
    except EmberletError as error:
        log_error(error)
        status = 2 if isinstance(error, UsageError) else 1
    finally:
        service.close()
    if threading.active_count() > 1:
        _exit_without_waiting(status)
    return status


def _grow_descriptor_table() -> None:
    """Done before threads start: Linux stalls a threaded process whenever new connections make this table grow."""
    with suppress(ImportError, OSError):
        import fcntl

        os.close(fcntl.fcntl(2, fcntl.F_DUPFD, 1023))


def _exit_without_waiting(status: int) -> None:
    """A thread that is stuck in a model would block an ordinary exit, or crash it."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)
