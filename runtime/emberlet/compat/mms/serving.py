"""Runs the server that an old command line describes, in this process."""

import logging
import os
import shlex
import socket
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emberlet.cli.serve import run_server
from emberlet.compat.mms.arguments import OLD_NAME, Arguments
from emberlet.compat.mms.choices import choose, rotation_of
from emberlet.compat.mms.instance import Instance, Launch
from emberlet.compat.mms.log_files import HOST_METRICS, MmsLog
from emberlet.compat.mms.pid_file import AlreadyRunning
from emberlet.core.console import share_streams
from emberlet.core.errors import EmberletError, UsageError
from emberlet.core.log_file import LogFile
from emberlet.core.logs import log
from emberlet.core.machine import Machine

if TYPE_CHECKING:
    from emberlet.serving.service import Service

_API_FILE = "build/openapi.json"
_CHECKSUM = "x-emberlet-sha256"  # of the rest of that file
_FIRST_WORKER_PORT = 9000  # MMS gave each model one, and named the model's workers by it
_FIRST_SAMPLE_SECONDS = 0.5  # CPU use is measured over a span


def serve(arguments: Arguments, launch: Launch) -> int:
    instance = Instance(launch)
    share_streams()
    logs = MmsLog()
    logs.take_over()
    try:
        models, flags = choose(arguments)
        _claim(instance, arguments)
        if not arguments.is_04:
            logs.open_files()
        if arguments.command == OLD_NAME:
            _add_app_log(logs, arguments)
    finally:
        logs.writer.start()

    return run_server(models, flags, None if arguments.is_04 else _report_host_metrics, instance.announce_ready)


def write_api(arguments: Arguments) -> int:
    """`--gen-api`. The models are loaded, since only then are their inputs known."""
    from emberlet.compat.mms.description import document
    from emberlet.serving.startup import prepare

    file = Path(_API_FILE).absolute()  # a handler may change directory
    models, flags = choose(arguments)
    service, specs = prepare(models, flags | {"metrics_write_to": "none"}, warm_up=False)
    try:
        service.manager.start(specs)
        description = document(service)
    finally:
        service.close()
    _write_description(file, description)
    print(f"Wrote {_API_FILE}. This makes a client from it:", file=sys.stderr)
    print(shlex.join(["openapi-generator-cli", "generate", "-i", _API_FILE, "-g", arguments.gen_api, "-o", "build"]))
    return 0


def _claim(instance: Instance, arguments: Arguments) -> None:
    try:
        instance.claim()
    except AlreadyRunning:
        if not arguments.port or arguments.action:  # 0.4 could run once on each port
            raise
        log.warning("Another server has the PID file, so --stop and --restart will not reach this one")


def _add_app_log(logs: MmsLog, arguments: Arguments) -> None:
    try:
        logs.general.append(LogFile(arguments.log_file or "mms_app.log", rotation_of(arguments)))
    except UsageError as error:
        if arguments.log_file:
            raise
        log.warning("Going on with no log file: %s", error)  # it is only a default, and the folder may be read-only


def _write_description(file: Path, description: dict[str, Any]) -> None:
    """Replaces only the same description, or an earlier one that nobody has edited."""
    import hashlib
    import json

    def signed(document: dict[str, Any]) -> dict[str, Any]:
        rest = {key: value for key, value in document.items() if key != _CHECKSUM}
        return rest | {_CHECKSUM: hashlib.sha256(json.dumps(rest).encode()).hexdigest()}

    if os.path.lexists(file):
        try:
            earlier = json.loads(file.read_bytes())
        except ValueError:
            earlier = None
        if not (isinstance(earlier, dict) and earlier in (description, signed(earlier))):
            raise EmberletError(f"{_API_FILE} is not as Emberlet wrote it, so it is left alone: move or remove it")
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(signed(description), indent=2) + "\n", encoding="utf-8")


def _report_host_metrics(service: "Service") -> None:
    """The lines of mms_metrics.log that no request causes."""
    from emberlet.metrics.system import SystemSampler

    ports: dict[str, int] = {}

    def report_worker(model: str, seconds: float) -> None:
        port = ports.setdefault(model, _FIRST_WORKER_PORT + len(ports))
        _report(f"W-{port}-{model}", "ms", round(seconds * 1000))

    def report_usage() -> None:
        sampler = SystemSampler(Machine(service.settings.cpus))
        time.sleep(_FIRST_SAMPLE_SECONDS)
        while True:
            for name, (unit, [value]) in sorted(sampler.sample().as_series().items()):
                _report(name.replace("DiskUsed", "DiskUsage"), unit, value)
            time.sleep(service.settings.metrics_interval_seconds)

    service.loader.worker_observers.append(report_worker)
    if service.settings.compat["mms_properties"].get("metric_time_interval") != "0":
        threading.Thread(target=report_usage, name="emberlet-host-metrics", daemon=True).start()


def _report(name: str, unit: str, value: float) -> None:
    line = "%s.%s:%s|#Level:Host|#hostname:%s,timestamp:%d"
    logging.getLogger(HOST_METRICS).info(line, name, unit, value, socket.gethostname(), time.time())
