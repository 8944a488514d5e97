"""The formats of files of rows, and what a worker is told of each chunk."""

from typing import NamedTuple

from emberlet import codecs
from emberlet.codecs.media import parse_media_type
from emberlet.core.errors import EmberletError

PARQUET = "application/vnd.apache.parquet"  # to and from a worker, its rows go as an Arrow stream
ROW_FORMATS = (codecs.CSV, codecs.JSON_LINES, PARQUET)
EVERY_LINE = range(1, 2**32)

# Of a worker's reply.
HEADER_BYTES = "x-header-bytes"  # how much of its CSV names the columns
ROW_COUNT = "x-row-count"
DECIMAL_MARK = "x-decimal-mark"


class CannotScore(EmberletError):
    """The model does not fit what was asked of it, whatever the rows hold."""


class Plan(NamedTuple):
    """It travels as JSON, in the request's parameters."""

    keep: list[str]
    columns: list[str]
    result: str  # its format
    names_answers: bool  # they are a table with a header, and not the reply as a server would give it
    is_whole: bool = True  # the request holds all the file
    checks_independence: bool = False
    start: int = EVERY_LINE.start  # the body's lines that are to be scored
    stop: int = EVERY_LINE.stop


def media_type_of(name: str) -> str | None:
    return PARQUET if name.lower().endswith((".parquet", ".pq")) else codecs.media_type_of_file(name)


def format_of(media_type: str) -> str:
    name = parse_media_type(media_type).name
    return PARQUET if name == "application/x-parquet" else codecs.format_of(name)
