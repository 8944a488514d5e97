"""Logs on stderr or in a file: readable on a terminal, one JSON object a line elsewhere."""

import logging
import re
import sys
import time
from contextlib import nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING

import orjson

from emberlet.core.console import write_line
from emberlet.core.errors import EmberletError

if TYPE_CHECKING:
    from emberlet.core.log_file import LogFile
    from emberlet.core.messages import Request

log = logging.getLogger("emberlet")

# The one that this thread's worker is busy with, whose ids a handler's own records get.
current_request: "ContextVar[Request | None]" = ContextVar("current_request", default=None)

PRINTED = "emberlet.printed"  # if this logger has a handler, what worker processes print goes to it

_COLOURS = {"WARNING": "33", "ERROR": "31", "CRITICAL": "31"}
# urllib3 would log signed URLs.
_NOISY_LIBRARIES = ("aws_embedded_metrics", "botocore", "mangum", "urllib3", "uvicorn")


def details(**values: object) -> dict[str, object]:
    """The `extra` of a log call: values that become keys of the JSON line."""
    return {"details": values}


def request_ids(request: "Request") -> dict[str, str]:
    from emberlet.core.tracing import ids_of

    return ids_of(request)


def traceback_of(record: logging.LogRecord) -> str | None:
    if record.exc_info:
        return logging.Formatter().formatException(record.exc_info)
    return getattr(record, "traceback", None)


class CustomFormatHandler(logging.Handler):
    """On the root logger, it takes the place of Emberlet's lines on stderr."""


class _LineHandler(logging.Handler):
    def __init__(self, file: "LogFile | None" = None) -> None:
        super().__init__()
        self.file = file
        self._render = _readable if not file and sys.stderr.isatty() else _json

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._render(record, traceback_of(record))
            if self.file:
                self.file.write(line)
            else:
                write_line(sys.stderr, line)
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        if self.file:
            self.file.flush()


def write_record(record: logging.LogRecord, wait_seconds: float) -> None:
    """Writes it as JSON, whatever the log's level and format. Raises OSError if it may not have been written."""
    line = _json(record, None)
    for handler in logging.getLogger().handlers:
        if isinstance(handler, _LineHandler) and handler.file:
            with handler.lock or nullcontext():
                handler.file.write(line, wait_seconds)
            return
    write_line(sys.stderr, line, wait_seconds)


def _readable(record: logging.LogRecord, traceback: str | None) -> str:
    clock = time.strftime("%H:%M:%S", time.localtime(record.created))
    colour = _COLOURS.get(record.levelname)
    level = f"\033[{colour}m{record.levelname.lower()}:\033[0m " if colour else ""
    text = record.getMessage() + (f"\n{traceback.rstrip()}" if traceback else "")
    return f"\033[2m{clock}\033[0m {level}{escape_controls(text)}"


def escape_controls(text: str) -> str:
    """Text that may quote a caller. It cannot steer a terminal, and no line of it can pass for another record."""
    shown = re.sub(r"[^ -~\n\t]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text)
    return shown.replace("\n", "\n  ")


def _json(record: logging.LogRecord, traceback: str | None) -> str:
    line = {
        "timestamp": time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z",
        "level": record.levelname,
        "logger": record.name,
        "message": record.getMessage(),
        **(request_ids(request) if (request := current_request.get()) else {}),
        **getattr(record, "details", {}),
    }
    if traceback:
        line["traceback"] = traceback
    try:
        return orjson.dumps(line, default=str).decode()
    except TypeError:  # a lone surrogate, as a file's name or an event's id can hold
        return orjson.dumps({key: _encodable(value) for key, value in line.items()}, default=str).decode()


def _encodable(value: object) -> object:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def log_error(error: EmberletError) -> None:
    log.error("%s", error, extra={"traceback": error.traceback})


def configure_logging(
    level: str = "info", file: str | None = None, rotation: tuple[int, str] | None = None, *, whole_process: bool
) -> None:
    """Sends Emberlet's records to stderr or the log file; with `whole_process`, those of handlers and libraries too.

    Raises UsageError if the log file cannot be opened.
    """
    root = logging.getLogger()
    handler: logging.Handler | None = None
    if file:
        from emberlet.core.log_file import LogFile

        handler = _LineHandler(LogFile(file, rotation))
    elif any(isinstance(each, CustomFormatHandler) for each in root.handlers):
        pass
    elif whole_process or not (root.handlers or any(not isinstance(each, _LineHandler) for each in log.handlers)):
        handler = _LineHandler()

    for logger in (root, log) if whole_process else (log,):
        logger.setLevel(level.upper())
        for old in list(logger.handlers):
            if isinstance(old, _LineHandler) or (whole_process and not isinstance(old, CustomFormatHandler)):
                logger.removeHandler(old)
            if isinstance(old, _LineHandler) and old.file:
                old.file.close()
    if handler:
        (root if whole_process else log).addHandler(handler)
    if whole_process:
        logging.captureWarnings(True)
        for library in _NOISY_LIBRARIES:
            logging.getLogger(library).setLevel(max(logging.WARNING, root.level))
    if rotation and not file:
        log.warning("--log-rotation-time has no effect without --log-file")
