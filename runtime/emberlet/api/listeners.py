"""Listening sockets, and the TLS on them."""

import os
import socket
import stat
from contextlib import suppress

from emberlet.core.errors import EmberletError, UsageError
from emberlet.settings import Settings
from emberlet.settings.parsers import Address

_BACKLOG = 2048


class Listener:
    """A Unix socket is guarded by its file's permissions, so it has no TLS."""

    def __init__(self, address: Address, settings: Settings) -> None:
        self.path = os.path.abspath(address.host.removeprefix("unix:")) if address.host.startswith("unix:") else None
        if address.scheme == "https" and not settings.tls_certificate_file:
            raise UsageError("an https:// address needs --tls-certificate-file")
        self.uses_tls = bool(settings.tls_certificate_file and not self.path and address.scheme != "http")
        try:
            self.socket = _listen_unix(self.path) if self.path else _listen_tcp(address)
        except OSError as error:
            place = address.host if self.path else f"{address.host}:{address.port}"
            cause = str(error.strerror or error).split(" (while")[0]
            raise EmberletError(f"cannot listen on {place}: {cause}") from None
        self.url = f"unix:{self.path}" if self.path else self._tcp_url()

    def close(self) -> None:
        self.socket.close()
        if self.path:
            with suppress(OSError):
                os.unlink(self.path)

    def _tcp_url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"{'https' if self.uses_tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def check_tls_files(settings: Settings) -> None:
    certificate, key = settings.tls_certificate_file, settings.tls_key_file
    if key and not certificate:
        raise UsageError("--tls-key-file needs --tls-certificate-file")
    if not certificate:
        return
    import ssl

    def no_password() -> str:
        raise UsageError(f"the key in {key or certificate} is encrypted: give one with no password")

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, no_password)
    except OSError as error:
        files = " and ".join(filter(None, (certificate, key)))
        if getattr(error, "reason", None) in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL"):
            raise UsageError(f"a key in {files} is too short to be safe: RSA needs at least 2048 bits") from None
        raise UsageError(f"{files} must hold a PEM certificate and its key: {error.strerror}") from None


def _listen_tcp(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    plain = socket.create_server((address.host, address.port), family=family, backlog=_BACKLOG)
    # asyncio turns off Nagle's algorithm only on sockets that are marked as TCP.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, plain.detach())


def _listen_unix(path: str) -> socket.socket:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.stat(path).st_mode):
            try:
                probe.connect(path)
            except ConnectionRefusedError:  # left by a server that was killed
                os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
        listener.listen(_BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener
