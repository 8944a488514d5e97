"""MMS's log files and line formats. A thread writes them, so no request waits for a disk."""

import gzip
import logging
import os
import shutil
import sys
import threading
import time
from collections import defaultdict
from queue import SimpleQueue

from emberlet.core.console import write_line
from emberlet.core.errors import UsageError
from emberlet.core.log_file import LogFile
from emberlet.core.logs import PRINTED, CustomFormatHandler, escape_controls, log, traceback_of

HOST_METRICS = "mms.host_metrics"

# By logger: its name in MMS's lines, and the file that it has besides mms_log.log.
_OWN_FILES = {
    "mms.access": ("ACCESS_LOG", "LOG_LOCATION", "access_log"),
    HOST_METRICS: ("MMS_METRICS", "METRICS_LOCATION", "mms_metrics"),
    "mms.model_metrics": ("MODEL_METRICS", "METRICS_LOCATION", "model_metrics"),
}
_LEVELS = {"WARNING": "WARN", "CRITICAL": "FATAL"}
_ROLL_BYTES = 100 << 20
_BACKLOG_CHARACTERS = 16 << 20
_RECORD_CHARACTERS = 500  # what a record weighs beyond its text
_MAX_IN_A_WRITE = 1000
_FLUSH_SECONDS = 2


class RollingFile(LogFile):
    """Rolls at midnight and at 100 MB, to NAME.25-Dec.log.gz."""

    def __init__(self, path: str) -> None:
        super().__init__(path, (1, "MIDNIGHT"))
        self._most_bytes = _ROLL_BYTES

    def _begin(self, now: float) -> None:
        super()._begin(now)
        self._most_bytes = self._size() + _ROLL_BYTES  # a file that could not be rolled is not tried at every line

    def _is_due(self) -> bool:
        return super()._is_due() or self._size() >= self._most_bytes

    def _size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def _rename_old_file(self) -> None:
        stem = f"{self._path.removesuffix('.log')}.{time.strftime('%d-%b', time.localtime(self._began))}"
        old, copies = f"{stem}.log", 0
        while os.path.lexists(old) or os.path.lexists(f"{old}.gz"):
            old = f"{stem}.{(copies := copies + 1)}.log"
        os.rename(self._path, old)
        threading.Thread(target=_compress, args=(old,), name="emberlet-gzip", daemon=True).start()


def _compress(path: str) -> None:
    """The plain file stays until its copy is whole, so an exit meanwhile loses nothing."""
    try:
        with open(path, "rb") as plain, gzip.open(f"{path}.gz.part", "wb", compresslevel=6) as packed:
            shutil.copyfileobj(plain, packed)
        os.rename(f"{path}.gz.part", f"{path}.gz")
        os.unlink(path)
    except OSError as error:
        log.warning("Cannot compress %s: %s", path, error)


class MmsLog(CustomFormatHandler):
    """Every record goes to stdout and to the general files, and that of a logger with its own file there too."""

    def __init__(self) -> None:
        super().__init__()
        self.general: list[LogFile] = []
        self._own: dict[str, LogFile] = {}
        self._waiting: SimpleQueue[tuple[logging.LogRecord, str] | threading.Event] = SimpleQueue()
        # Each is changed by one side only.
        self._accepted = self._written = self._dropped = self._reported = 0
        self.writer = threading.Thread(target=self._keep_writing, name="emberlet-logs", daemon=True)

    def take_over(self) -> None:
        """Records wait until `writer` starts, so that the files get those from before they were opened."""
        logging.basicConfig(level=logging.INFO, handlers=[self], force=True)
        logging.getLogger(PRINTED).addHandler(self)
        logging.getLogger(PRINTED).propagate = False
        for name in _OWN_FILES:
            logging.getLogger(name).setLevel(logging.INFO)

    def open_files(self) -> None:
        try:
            self.general.append(_open("LOG_LOCATION", "mms_log"))
            _open("LOG_LOCATION", "model_log").close()  # always empty, but log shippers look for it
            for logger, (_, variable, name) in _OWN_FILES.items():
                self._own[logger] = _open(variable, name)
        except (OSError, UsageError) as error:
            cause = str(error).removesuffix(" (--log-file)")
            log.warning("Some logs go to stdout only: %s. LOG_LOCATION and METRICS_LOCATION name their folders", cause)

    def emit(self, record: logging.LogRecord) -> None:
        if self._accepted - self._written > _BACKLOG_CHARACTERS:
            self._dropped += 1
            return
        try:
            text = "\n".join(filter(None, (record.getMessage(), traceback_of(record)))).rstrip("\n")
        except Exception:
            self.handleError(record)
        else:
            self._accepted += len(text) + _RECORD_CHARACTERS
            self._waiting.put((record, text))

    def flush(self) -> None:
        self._waiting.put(written := threading.Event())
        if written.wait(_FLUSH_SECONDS):
            for file in (*self.general, *self._own.values()):
                file.flush()

    def _keep_writing(self) -> None:
        while True:
            items = [self._waiting.get()]
            while len(items) < _MAX_IN_A_WRITE and not self._waiting.empty():
                items.append(self._waiting.get())
            if entries := [item for item in items if isinstance(item, tuple)]:
                self._write(entries)
            for item in items:
                if isinstance(item, threading.Event):
                    item.set()

    def _write(self, entries: list[tuple[logging.LogRecord, str]]) -> None:
        general, own = [], defaultdict(list)
        for record, text in entries:
            now = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(record.created)) + f",{int(record.msecs):03}"
            level = _LEVELS.get(record.levelname, record.levelname)
            name = _OWN_FILES[record.name][0] if record.name in _OWN_FILES else record.name
            general.append(escape_controls(f"{now} [{level:5}] {record.threadName} {name} - {text}"))
            if record.name in self._own:
                own[record.name].append(escape_controls(f"{now} - {text}"))
            self._written += len(text) + _RECORD_CHARACTERS
        lines = "\n".join(general)
        write_line(sys.stdout, lines)
        for file in self.general:
            file.write(lines)
        for name, own_lines in own.items():
            self._own[name].write("\n".join(own_lines))
        if (dropped := self._dropped - self._reported) and self._waiting.empty():
            self._reported += dropped
            log.warning("%d log records were dropped, because the log files could not keep up", dropped)


def _open(variable: str, name: str) -> LogFile:
    folder = os.environ.get(variable) or "logs"
    os.makedirs(folder, exist_ok=True)
    return RollingFile(os.path.join(folder, f"{name}.log"))
