"""hdfs-native's client, with Hadoop's options, a timeout on each call, and readable errors."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from emberlet.core.extras import requires_extra
from emberlet.model.remote.errors import DownloadError, timeout_error
from emberlet.settings import Settings

_DEFAULT_PORT = 8020
_SITE_FILES = ("core-site.xml", "hdfs-site.xml")
# Each of a name service's NameNodes is tried at once. The library's own pauses would multiply our retries.
_FAILOVER = {
    "dfs.client.failover.max.attempts": "4",
    "dfs.client.failover.sleep.base.millis": "1",
    "dfs.client.failover.sleep.max.millis": "1",
}
_JAVA_ERROR = re.compile(r'RPCError\("(?:[\w.]+\.)?([\w$]+)", "(.*?)(?:\\n|"\)$)', re.DOTALL)
_KERBEROS_ERROR = re.compile(r'GSSAPIError\(.*, "(.*)"\)', re.DOTALL)
_RETRYABLE = ("StandbyException", "RetriableException", "SafeModeException", "DataTransferError", "BlocksNotFound")
_MAX_HUNG_CALLS, _FIRST_PAUSE_SECONDS = 4, 60

_Result = TypeVar("_Result")


class _HungCalls:
    """Calls that timed out. Each keeps its client's threads and sockets until its connection ends."""

    def __init__(self) -> None:
        self._since: dict[str, dict[Future[Any], float]] = {}  # by host
        self._lock = threading.Lock()

    def add(self, authority: str, call: Future[Any]) -> None:
        with self._lock:
            self._since.setdefault(authority, {})[call] = monotonic()

    def check_limit(self, authority: str, settings: Settings) -> None:
        """A silently dropped connection never ends, so past the limit calls go on, with exponential backoff."""
        with self._lock:
            calls = {call: since for call, since in self._since.pop(authority, {}).items() if not call.done()}
            if calls:
                self._since[authority] = calls
        if (over := len(calls) - _MAX_HUNG_CALLS) < 0:
            return
        pause = max(settings.download_timeout_seconds, _FIRST_PAUSE_SECONDS) * 2**over
        if (seconds := max(calls.values()) + pause - monotonic()) > 0:
            raise DownloadError(
                f"HDFS has left {len(calls)} calls unanswered past --download-timeout-seconds, "
                f"so the next waits until one of them ends, or for {seconds:.0f} s"
            )


_hung_calls = _HungCalls()


@contextmanager
def connected(authority: str, settings: Settings) -> Iterator[Any]:
    """The library's errors in the block become DownloadError."""
    _hung_calls.check_limit(authority, settings)
    options = settings.compat
    user = options.get("hadoop_job_ugi", "").partition(",")[0].strip()  # groups may follow
    login = _login(options.get("hadoop_principal"), options.get("hadoop_keytab"))
    try:
        yield _client(authority, _config_folder(options.get("hadoop_home")), user, *login)
    except FileNotFoundError as error:
        raise DownloadError(f"there is no such file or folder as {error}", 404) from None
    except (DownloadError, OSError, RuntimeError) as error:
        _client.cache_clear()  # a new one reads the site files again, and connects and logs in afresh
        raise error if isinstance(error, DownloadError) else _download_error(error) from None


def with_timeout(call: Callable[[], _Result], authority: str, settings: Settings) -> _Result:
    """The library would wait for ever for a silent NameNode, so the call is made on a thread that can be abandoned."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:  # a panic in Rust is no Exception
            outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(str(error)))

    threading.Thread(target=run, name="emberlet-hdfs", daemon=True).start()
    if not wait([outcome], settings.download_timeout_seconds).done:
        _hung_calls.add(authority, outcome)
        raise timeout_error(settings)
    return outcome.result()


@lru_cache(maxsize=8)  # or every poll would be a Kerberos login
def _client(authority: str, config_folder: str | None, user: str, principal: str | None, keytab: str | None) -> Any:
    with requires_extra("hdfs", "hdfs://"):
        from hdfs_native import Client

    if user:
        os.environ["HADOOP_USER_NAME"] = user  # the library has no other way to be told
    config = _FAILOVER | ({"hadoop.security.authentication": "kerberos"} if principal else {})
    url = f"hdfs://{authority}" if authority else None
    try:
        return Client(url, config, config_folder, kerberos_principal=principal, kerberos_keytab=keytab)
    except RuntimeError as error:
        if "No NameNode hosts" not in str(error) or not authority or re.search(r":[0-9]+$", authority):
            raise
    return _client(f"{authority}:{_DEFAULT_PORT}", config_folder, user, principal, keytab)  # not a name service


def _config_folder(home: str | None) -> str | None:
    """None leaves it to HADOOP_CONF_DIR and HADOOP_HOME."""
    if not home:
        return None
    for below in ("", "etc/hadoop", "conf"):
        folder = Path(home).expanduser() / below
        if any((folder / name).is_file() for name in _SITE_FILES):
            return str(folder)
    raise DownloadError(f"{home} has neither {' nor '.join(_SITE_FILES)}, also in etc/hadoop or conf (--hadoop_home)")


def _login(principal: str | None, keytab: str | None) -> tuple[str | None, str | None]:
    if not keytab:
        return principal or None, None
    if not principal:
        raise DownloadError("--keytab needs --principal")
    if not (os.path.isfile(path := os.path.abspath(os.path.expanduser(keytab))) and os.access(path, os.R_OK)):
        raise DownloadError(f"{keytab} is not a file that can be read (--keytab)")
    return principal, path


def _download_error(error: Exception) -> DownloadError:
    text = str(error)
    retryable = isinstance(error, OSError) or any(name in text for name in _RETRYABLE)
    if match := _JAVA_ERROR.search(text):  # without its stack trace
        message = match[2].replace('\\"', '"')
        code = 403 if match[1] == "AccessControlException" else None
        return DownloadError(f"HDFS answered {match[1]}: {message}", code, retryable=retryable)
    if match := _KERBEROS_ERROR.search(text):
        return DownloadError(f"Kerberos failed: {match[1]}; check --principal, --keytab and krb5.conf, or run kinit")
    if "XmlParseError" in text:
        return DownloadError(f"{' or '.join(_SITE_FILES)} is not valid XML: {text}")
    if "No fs.defaultFS" in text:
        return DownloadError(
            "it names no host, and no core-site.xml gives fs.defaultFS (--hadoop_home or HADOOP_CONF_DIR)"
        )
    return DownloadError(text, retryable=retryable)
