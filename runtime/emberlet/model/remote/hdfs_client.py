"""hdfs-native's client, with Hadoop's options, a limit on each wait, and its errors in plain words."""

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

from emberlet.core.extras import needing
from emberlet.model.remote.faults import Fault, stalled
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
_PASSING = ("StandbyException", "RetriableException", "SafeModeException", "DataTransferError", "BlocksNotFound")
_FREELY_ABANDONED, _FIRST_PAUSE_SECONDS = 4, 60

_Result = TypeVar("_Result")


class _Abandoned:
    """Calls that were given up. Each keeps its client's threads and sockets until its connection ends."""

    def __init__(self) -> None:
        self._since: dict[str, dict[Future[Any], float]] = {}  # by host
        self._lock = threading.Lock()

    def add(self, authority: str, call: Future[Any]) -> None:
        with self._lock:
            self._since.setdefault(authority, {})[call] = monotonic()

    def check_room(self, authority: str, settings: Settings) -> None:
        """A connection that was dropped without a word never ends, so more are allowed, at ever longer intervals."""
        with self._lock:
            calls = {call: since for call, since in self._since.pop(authority, {}).items() if not call.done()}
            if calls:
                self._since[authority] = calls
        if (over := len(calls) - _FREELY_ABANDONED) < 0:
            return
        pause = max(settings.download_timeout_seconds, _FIRST_PAUSE_SECONDS) * 2**over
        if (seconds := max(calls.values()) + pause - monotonic()) > 0:
            raise Fault(
                f"HDFS has left {len(calls)} calls unanswered past --download-timeout-seconds, "
                f"so the next waits until one of them ends, or for {seconds:.0f} s"
            )


_abandoned = _Abandoned()


@contextmanager
def connected(authority: str, settings: Settings) -> Iterator[Any]:
    """The library's errors in the block become faults."""
    _abandoned.check_room(authority, settings)
    options = settings.compat
    user = options.get("hadoop_job_ugi", "").partition(",")[0].strip()  # groups may follow
    login = _login(options.get("hadoop_principal"), options.get("hadoop_keytab"))
    try:
        yield _client(authority, _config_folder(options.get("hadoop_home")), user, *login)
    except FileNotFoundError as error:
        raise Fault(f"there is no such file or folder as {error}", 404) from None
    except (Fault, OSError, RuntimeError) as error:
        _client.cache_clear()  # a new one reads the site files again, and connects and logs in afresh
        raise error if isinstance(error, Fault) else _as_fault(error) from None


def patiently(call: Callable[[], _Result], authority: str, settings: Settings) -> _Result:
    """The library would wait for ever for a silent NameNode, so the call is made on a thread that can be left."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:  # a panic in Rust is no Exception
            outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(str(error)))

    threading.Thread(target=run, name="emberlet-hdfs", daemon=True).start()
    if not wait([outcome], settings.download_timeout_seconds).done:
        _abandoned.add(authority, outcome)
        raise stalled(settings)
    return outcome.result()


@lru_cache(maxsize=8)  # or every poll would be a Kerberos login
def _client(authority: str, config_folder: str | None, user: str, principal: str | None, keytab: str | None) -> Any:
    with needing("hdfs", "hdfs://"):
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
    raise Fault(f"{home} has neither {' nor '.join(_SITE_FILES)}, also in etc/hadoop or conf (--hadoop_home)")


def _login(principal: str | None, keytab: str | None) -> tuple[str | None, str | None]:
    if not keytab:
        return principal or None, None
    if not principal:
        raise Fault("--keytab needs --principal")
    if not (os.path.isfile(path := os.path.abspath(os.path.expanduser(keytab))) and os.access(path, os.R_OK)):
        raise Fault(f"{keytab} is not a file that can be read (--keytab)")
    return principal, path


def _as_fault(error: Exception) -> Fault:
    words = str(error)
    passing = isinstance(error, OSError) or any(name in words for name in _PASSING)
    if match := _JAVA_ERROR.search(words):  # without its stack trace
        message = match[2].replace('\\"', '"')
        code = 403 if match[1] == "AccessControlException" else None
        return Fault(f"HDFS answered {match[1]}: {message}", code, passing=passing)
    if match := _KERBEROS_ERROR.search(words):
        return Fault(f"Kerberos failed: {match[1]}; check --principal, --keytab and krb5.conf, or run kinit")
    if "XmlParseError" in words:
        return Fault(f"{' or '.join(_SITE_FILES)} is not valid XML: {words}")
    if "No fs.defaultFS" in words:
        return Fault("it names no host, and no core-site.xml gives fs.defaultFS (--hadoop_home or HADOOP_CONF_DIR)")
    return Fault(words, passing=passing)
