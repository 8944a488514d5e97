"""Talks to the user on stderr. A long step has a live bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from emberlet.core.errors import EmberletError

Advance = Callable[[int], None]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


@contextmanager
def step(title: str, total_bytes: int | None = None) -> Iterator[Advance]:
    """Shows `title` while the block runs. The block reports the bytes that it has done to the yielded function."""
    if not sys.stderr.isatty():
        say(f"{title} ...")
        yield lambda _: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    started = time.monotonic()
    bar = (BarColumn(), DownloadColumn()) if total_bytes else ()
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), *bar, TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(title, total=total_bytes)
        yield lambda done: progress.advance(task, done)
    say(f"{title} ({time.monotonic() - started:.1f} s)")


def confirm(question: str) -> None:
    """Raises unless the answer is yes."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        print(file=sys.stderr)
        raise EmberletError("there is nobody to ask, so nothing was changed: pass --yes")
    if answer.strip().lower() not in ("y", "yes"):
        raise EmberletError("nothing was changed")
