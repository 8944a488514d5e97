"""The result's way out: whole or not at all, with a progress bar meanwhile."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from time import monotonic
from typing import IO, cast

from emberlet.core.errors import EmberletError
from emberlet.settings import MEBIBYTE

_BAR_CELLS = 24
_REDRAW_SECONDS = 0.2


@contextmanager
def whole_output(target: Path | None) -> Iterator[IO[bytes]]:
    """Nothing reaches the target, or with none stdout, unless the block succeeds."""
    with ExitStack() as stack:
        output = stack.enter_context(_replacing(target) if target and not _is_stream(target) else _spooled(target))
        if target and target.suffix.lower() == ".gz":
            from gzip import GzipFile

            output = cast(IO[bytes], stack.enter_context(GzipFile("", "wb", 1, output, mtime=0)))
        yield output


def _is_stream(target: Path) -> bool:
    """/dev/stdout may lead to a file that the shell is appending to, which must not be replaced."""
    is_descriptor = os.path.abspath(target).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return is_descriptor or (target.exists() and not (target.is_file() or target.is_dir()))


@contextmanager
def _spooled(device: Path | None) -> Iterator[IO[bytes]]:
    with SpooledTemporaryFile(8 * MEBIBYTE) as spool, ExitStack() as stack:
        yield spool
        spool.seek(0)
        stream = stack.enter_context(device.open("ab")) if device else sys.stdout.buffer
        try:
            shutil.copyfileobj(spool, stream)
            stream.flush()
        except BrokenPipeError:  # its reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    if target.is_dir():
        raise EmberletError(f"{target} is a folder: name a file")
    place = target.resolve()  # through a link
    draft = place.with_name(f".emberlet-partial-{os.urandom(4).hex()}")
    try:
        if place.exists():
            place.open("ab").close()  # a file that is read-only stays
        file = draft.open("xb")
    except OSError as error:
        raise EmberletError(f"cannot write {target}: {error.strerror}") from None
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the draft goes
    try:
        with file:
            if place.exists():
                shutil.copymode(place, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(place)
    finally:
        draft.unlink(missing_ok=True)
        signal.signal(signal.SIGTERM, before)


class ProgressBar:
    """On stderr, if that is a terminal."""

    def __init__(self) -> None:
        self._started = monotonic()
        self._next_draw = self._started if sys.stderr.isatty() else float("inf")
        self._line = ""

    def show(self, rows: int, share: float | None) -> None:
        if (now := monotonic()) < self._next_draw:
            return
        self._next_draw, line = now + _REDRAW_SECONDS, f"{rows:,} rows"
        if share:
            bar = ("#" * int(_BAR_CELLS * share)).ljust(_BAR_CELLS, "-")
            line = f"[{bar}] {share:4.0%}  {line}, {(now - self._started) * (1 - share) / share:,.0f} s left"
        self._draw(line[: shutil.get_terminal_size().columns - 1])

    def close(self, rows: int | None) -> None:
        """None for a job that failed."""
        if self._line:
            self._draw("" if rows is None else f"Scored {rows:,} rows in {monotonic() - self._started:,.1f} s")
            sys.stderr.write("\r" if rows is None else "\n")

    def _draw(self, line: str) -> None:
        sys.stderr.write(f"\r{line:{len(self._line)}}")
        sys.stderr.flush()
        self._line = line
