"""Runs the server that an old command line describes, in this process."""

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emberlet.cli.serve import run_server
from emberlet.compat.mms.arguments import OLD_NAME, Arguments
from emberlet.compat.mms.choices import choose, rotation_of
from emberlet.compat.mms.instance import Instance, Launch
from emberlet.compat.mms.log_files import MmsLog
from emberlet.compat.mms.pid_file import AlreadyRunning
from emberlet.core.console import share_streams
from emberlet.core.errors import EmberletError, UsageError
from emberlet.core.log_file import LogFile
from emberlet.core.logs import log

if TYPE_CHECKING:
    from emberlet.serving.service import Service

_API_FILE = "build/openapi.json"
_CHECKSUM = "x-emberlet-sha256"  # of the rest of that file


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
        logs.start()

    def before_loading(service: "Service") -> None:
        from emberlet.compat.mms.host_metrics import report_host_metrics

        if not arguments.is_04:
            report_host_metrics(service)

    return run_server(models, flags, before_loading, instance.announce_ready)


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
        logs.add_file(LogFile(arguments.log_file or "mms_app.log", rotation_of(arguments)))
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
