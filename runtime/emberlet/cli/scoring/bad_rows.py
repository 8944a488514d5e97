"""Words a chunk's failure so that it names the file's line."""

import re
from bisect import bisect_left
from collections.abc import Callable
from typing import TYPE_CHECKING

from emberlet.core.errors import EmberletError, InputError
from emberlet.core.messages import Failure, Reply

if TYPE_CHECKING:
    from emberlet.cli.scoring.chunks import Chunk

_LINE_NUMBER = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(?<=\bline )\d+""")  # outside quotes
_FIRST_ROW = re.compile(r"^(?:record|item|row) 0: |(?<= in )row 0, | in row 0\b| at \[0\]")


def error_of(failure: Failure) -> EmberletError:
    return EmberletError(failure.message).with_details(failure.traceback)


def names_a_line(failure: Failure) -> bool:
    return any(not match[1] for match in _LINE_NUMBER.finditer(failure.message))


def located(chunk: "Chunk", failed: Reply, answer: Callable[["Chunk"], Reply]) -> EmberletError:
    """Few errors know of lines, so the row at fault is found as the end of the shortest run of rows that fails."""
    assert failed.failure is not None
    failure, kind, lines, message = failed.failure, failed.failure.type, chunk.lines, failed.failure.message

    def failure_of(lines: range) -> Failure | None:
        found = answer(chunk._replace(lines=lines)).failure
        return found if found and found.type == kind else None

    def in_file(match: re.Match[str]) -> str:
        return match[1] or str(int(match[0]) + chunk.shift * (int(match[0]) >= lines.start))

    if names_a_line(failure):
        message = _LINE_NUMBER.sub(in_file, message)
    elif failed.status != InputError.status and kind != "PredictionError":
        message = message if kind in ("CannotScore", "NotAcceptable") else f"{chunk.place}: {message}"
    elif not failure_of(lines[:0]):  # or it is the header's fault
        count = bisect_left(range(len(lines) - 1), True, key=lambda last: bool(failure_of(lines[: last + 1])))
        failure = failure_of(lines[count : count + 1]) or failure_of(lines[: count + 1]) or failure
        message = f"{chunk.unit} {lines[count] + chunk.shift}: {_FIRST_ROW.sub('', failure.message)}"
    return error_of(failure._replace(message=message))
