"""tarfile, hardened for untrusted archives and layers. Every tar that Emberlet reads is opened with this."""

import tarfile
from typing import Any

_MOST_HEADER_BYTES = 1 << 20  # of one entry: its long names, attributes and map of holes
_MOST_NAME_LENGTH = 4096
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_ENDLESS_NUMBER = b"0" * 300  # before Python 3.11.10, a run of digits takes quadratic time


class BadHeader(tarfile.TarError):
    """Not a ReadError, which tarfile would take as a sign to try the next compression."""


class BoundedTar(tarfile.TarFile):
    """TarFile reads a header of any size into memory, and follows a negative size backwards for ever."""

    def next(self) -> tarfile.TarInfo | None:
        file = self.fileobj
        self.fileobj = _HeaderReader(file)
        try:
            member = super().next()
        except (ValueError, OverflowError, IndexError, RecursionError):
            raise BadHeader("an entry's header is damaged") from None
        finally:
            self.fileobj = file
        if member is None:
            return None
        if max(len(member.name), len(member.linkname)) > _MOST_NAME_LENGTH or "\0" in member.name + member.linkname:
            raise BadHeader(f"the entry {member.name[:60]!r} has a name or a link that no file system takes")
        is_valid = member.size >= 0 and self.offset >= member.offset_data and abs(member.mtime) < 2**62
        if not is_valid:
            raise BadHeader(f"the entry {member.name[:60]!r} has an impossible size or time")
        member.pax_headers, member.uname, member.gname = {}, "", ""  # tarfile keeps every member
        self.pax_headers = {key: text for key, text in self.pax_headers.items() if key in tarfile.PAX_FIELDS}
        return member


class _HeaderReader:
    def __init__(self, file: Any) -> None:
        self._file, self._left = file, _MOST_HEADER_BYTES

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._left:
            raise BadHeader(f"an entry's header is larger than {_MOST_HEADER_BYTES >> 20} MiB")
        self._left -= size
        data: bytes = self._file.read(size)
        if _ENDLESS_NUMBER in data.translate(_DIGITS_AS_ZEROS):
            raise BadHeader("an entry's header is damaged")
        return data
