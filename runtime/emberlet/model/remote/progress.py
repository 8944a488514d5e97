"""What a download tells the user, on stderr: a live bar on a terminal, whole lines elsewhere."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from emberlet.core.console import write_line
from emberlet.core.logs import log

_BAR_CELLS = 24
_MIN_BYTES_FOR_BAR = 1_000_000
_MIN_BYTES_FOR_LINES = 50_000_000


def notify(message: str, level: int = logging.INFO) -> None:
    """Through the log in a server, to keep its format. Other commands have only stderr."""
    if log.hasHandlers():
        log.log(level, "%s", message)
    else:
        write_line(sys.stderr, f"warning: {message}" if level >= logging.WARNING else message)


@contextmanager
def downloading(name: str, size: int) -> Iterator[Callable[[int], None]]:
    """The block reports how many bytes it has so far."""
    has_bar = size >= _MIN_BYTES_FOR_BAR and sys.stderr.isatty()
    steps = 100 if has_bar else 4 if size >= _MIN_BYTES_FOR_LINES else 0
    shown = 0

    def report(done: int) -> None:
        nonlocal shown
        if (step := steps * done // max(size, 1)) > shown:
            shown = step
            if has_bar:
                _draw(name, done, size)
            else:
                notify(f"{name}: {_amount(done)} of {_amount(size)}")

    if has_bar:
        _draw(name, 0, size)
    else:
        notify(f"Downloading {name} ({_amount(size)})")
    try:
        yield report
    finally:
        if has_bar:
            sys.stderr.write("\n")


def _draw(name: str, done: int, size: int) -> None:
    import shutil

    bar = ("#" * (_BAR_CELLS * done // size)).ljust(_BAR_CELLS, "-")
    line = f"{name} [{bar}] {100 * done // size:3}% of {_amount(size)}"
    columns = shutil.get_terminal_size().columns
    sys.stderr.write(f"\r{line[1 - columns :]}")  # a line that wraps cannot be drawn over
    sys.stderr.flush()


def _amount(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1_000_000 else f"{size / 1e3:.1f} kB"
