"""A worker process: loads one model, then answers the server until the server has gone."""

import faulthandler
import json
import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial

from emberlet.core.errors import EmberletError
from emberlet.core.logs import current_request, request_ids
from emberlet.core.messages import Description, Reply, Request
from emberlet.serving import snapshot_restore
from emberlet.serving.workers.building import Builder, Loaded, Phases, WorkerConfig
from emberlet.serving.workers.channel import ACK, LOG_MARK, RESTORED, Channel, Chunk

_PR_SET_PDEATHSIG = 1


def main() -> None:
    descriptor, server = int(sys.argv[1]), int(sys.argv[2])
    del sys.argv[1:]
    _die_with(server)
    faulthandler.enable()  # a segfault leaves its Python stack in the log
    os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=descriptor))
    with suppress(OSError):
        _serve(channel, channel.receive())


def _serve(channel: Channel, config: WorkerConfig) -> None:
    logging.basicConfig(level=config.settings.log_level.upper(), handlers=[_ToServer()])
    logging.captureWarnings(True)
    phases = Phases()
    try:
        worker = Builder(config, phases).build(config.resources.gpu)
    except EmberletError as error:
        channel.send(error)
        return
    try:
        description = worker.describe()
    except Exception:
        logging.getLogger("emberlet").warning("Cannot describe %s", config.model.name, exc_info=True)
        description = Description()
    channel.send(Loaded(description, worker.batching, worker.load_metrics, dict(phases), worker.gpu))
    while True:
        if (message := channel.receive()) == RESTORED:
            snapshot_restore.reseed_after_restore()
            continue
        requests = [Request(*fields[:-1]) for fields in message]
        for index, can_stream in enumerate(fields[-1] for fields in message):
            requests[index].send_chunk = partial(_send_chunk, channel, index) if can_stream else None
        channel.socket.sendall(ACK)
        channel.send(worker.run(requests))
        del requests, message


def _send_chunk(channel: Channel, index: int, chunk: Reply) -> bool:
    channel.send(Chunk(index, chunk))
    return bool(channel.receive())


class _ToServer(logging.Handler):
    """The server owns the log's format and file."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {name: getattr(record, name) for name in ("name", "levelno", "levelname", "created", "msecs")}
            traceback = logging.Formatter().formatException(record.exc_info) if record.exc_info else None
            fields |= {"msg": record.getMessage(), "traceback": traceback}
            fields["details"] = request_ids(request) if (request := current_request.get()) else {}
            sys.stderr.write(f"{LOG_MARK}{json.dumps(fields)}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def _die_with(server: int) -> None:
    """Even if the server is killed outright while this process is stuck in a call."""

    def watch() -> None:
        while os.getppid() == server:
            time.sleep(0.5)
        os._exit(1)

    if sys.platform == "linux":
        import ctypes

        if ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0) == 0 and os.getppid() == server:
            return
    threading.Thread(target=watch, daemon=True).start()  # needs the GIL, so it is second best
