"""gzip and deflate, unpacked no further than a request's limit."""

import re
import zlib

from emberlet.core.errors import InputError, RequestTooLarge, UnsupportedMediaType, brief
from emberlet.settings import Settings

GZIP_MAGIC = b"\x1f\x8b\x08"

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "x-gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_NOT_PADDING = re.compile(rb"[^\0]")
_STEP_BYTES = 16_384  # zlib copies what follows a stream's end, so it is never given all the rest


class Unpacker:
    """All that one unpacks counts towards one limit, so a form's files share theirs."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._bytes_left = settings.max_request_bytes

    def unpack(self, data: bytes, encoding: str) -> bytes:
        if encoding == "identity":
            return data
        if encoding not in _WINDOW_BITS:
            raise UnsupportedMediaType(f"cannot read the Content-Encoding {brief(encoding)}; supported: gzip, deflate")
        plain, position = bytearray(), 0
        try:
            while start := _NOT_PADDING.search(data, position):  # `cat` joins gzip files, and tapes pad them
                position = self._unpack_stream(data, start.start(), _WINDOW_BITS[encoding], plain)
        except zlib.error as error:
            raise InputError(f"the body is not valid {encoding}: {error}") from None
        return bytes(plain)

    def _unpack_stream(self, data: bytes, position: int, window_bits: int, plain: bytearray) -> int:
        """Returns where the stream ends."""
        stream = zlib.decompressobj(window_bits)
        while not stream.eof:
            if not (step := data[position : position + _STEP_BYTES]):
                raise zlib.error("it ends early")
            piece = stream.decompress(step, self._bytes_left + 1)
            if len(piece) > self._bytes_left:
                limit = self._settings.max_request_mb
                raise RequestTooLarge(f"the body decompresses to more than {limit:g} MiB (--max-request-mb)")
            self._bytes_left -= len(piece)
            plain += piece
            position += len(step)
        return position - len(stream.unused_data)
