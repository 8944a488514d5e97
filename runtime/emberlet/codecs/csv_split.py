"""Splits a CSV's text into cells: a block of ordinary lines in one step, and any other row by row."""

import csv
import re
from collections.abc import Iterator
from io import StringIO
from typing import NamedTuple

import numpy as np

from emberlet.codecs.csv_blocks import Block, Cells
from emberlet.codecs.csv_grid import Grid, grid_of
from emberlet.codecs.footprint import POINTER_BYTES, STRING_BYTES, check_footprint
from emberlet.core.errors import InputError
from emberlet.settings import MEBIBYTE, Settings

BLOCK_CHARACTERS = 1 << 16
LINE_END = re.compile(r"\r\n?|\n")

_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_MOST_BLOCK_CHARACTERS = 1 << 18
_SHORT_CHARACTERS = 1 << 13  # for NumPy to repay its start
_LONG_CHARACTERS = 1 << 23  # of a text that is not kept as grids, which take five more bytes for each cell
_ENOUGH_LINES = re.compile(r"(?:[^\n]*+\n){32}")  # for a grid, whose cost is in its columns
_CELL_BYTES = STRING_BYTES + 2 * POINTER_BYTES
_IN_QUOTES = r'[^"]*+(?:""[^"]*+)*+'

csv.field_size_limit(2**31 - 1)  # the body's limit is the one that counts


class Run(NamedTuple):
    """Lines that each hold one row, as wide as the file's first and not all empty."""

    lines: range
    columns: Block


Rows = Iterator[tuple[int, list[str] | Run]]  # each with the line that it ends on


def split_rows(content: str, delimiter: str, settings: Settings) -> Rows:
    """No Run comes before the first row that holds something."""
    spaces = " " if delimiter == "\t" else " \t"
    line_count, has_begun = 0, False
    widths: set[int] = set()  # of the rows up to that one
    for block in _blocks(content, delimiter, settings):
        if len(block) * _CELL_BYTES > settings.max_queue_mb * MEBIBYTE:
            check_footprint(block.count(delimiter) * _CELL_BYTES, settings)  # it may be one record
        if _has_spaces(block, delimiter, spaces, at_start=False):  # those go, but those inside quotes are meant
            in_cell, space = rf"[^{delimiter}\r\n]", f"[{spaces}]"
            block = re.sub(rf'(?<!{in_cell})( *+"{_IN_QUOTES}")|(?<!{space}){space}++(?!{in_cell})', r"\1", block)
        if has_begun and len(widths) == 1 and (grid := _grid(block, delimiter, min(widths))):
            first, line_count = line_count + 1, line_count + grid.row_count
            is_long = len(content) > _LONG_CHARACTERS
            yield line_count, Run(range(first, line_count + 1), list(grid) if is_long else grid)
            continue
        reader = csv.reader(lines_in(block), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if row and not has_begun:
                    widths.add(len(row))
                    has_begun = any(row)
                yield line_count + reader.line_num, row
        except csv.Error as error:
            raise InputError(f"invalid CSV at line {line_count + reader.line_num}: {error}") from None
        line_count += reader.line_num


def padded_cells(content: str, delimiter: str, cells: Cells, settings: Settings) -> Cells:
    """The same cells with the spaces around them, as pandas.read_csv gives them."""

    def is_padded(text: str) -> bool:
        return any(_has_spaces(text, delimiter, " \t", at_start=side) for side in (True, False))

    quoted = rf'"(?<![^{delimiter}\r\n]"){_IN_QUOTES}"'
    blocks = _blocks(content, delimiter, settings)
    if not any(is_padded(block) and is_padded(re.sub(quoted, '""', block)) for block in blocks):
        return cells
    padded, reader = Cells(cells.width, settings), csv.reader(lines_in(content), delimiter=delimiter)
    written: list[str] = []
    rows = zip(*map(cells.column, range(cells.width)), strict=True)
    for line, bare in zip(cells.lines, rows, strict=True):
        while reader.line_num < line:
            written = next(reader)
        # Quotes after a space are still quotes, and such a line keeps its first reading.
        is_same = all(given.strip() == cell.strip() for given, cell in zip(written, bare, strict=False))
        padded.append(line, [*written[: len(bare)], *bare[len(written) :]] if is_same else list(bare))
    return padded


def record_pattern(delimiter: str) -> str:
    """Of one record, less its line's end. A quote that is never closed takes all the rest."""
    cell = rf'(?: *+"{_IN_QUOTES}"?)?+[^{delimiter}\r\n]*+'
    return rf'(?>[^"\r\n]*+(?!")|{cell}(?:{delimiter}{cell})*+)'


def are_quotes_closed(text: str, start: int, end: int, delimiter: str) -> bool:
    """True if every quote there opens or closes a cell, and none is left open. Quicker than matching the records."""
    pattern = rf'[^"]*+(?:(?<![^{delimiter}\r\n])"{_IN_QUOTES}"[^"]*+)*+'
    return re.compile(pattern).fullmatch(text, start, end) is not None


def lines_in(text: str) -> Iterator[str]:
    is_long = len(text) > 2 * BLOCK_CHARACTERS
    return (line[0] for line in _LINE.finditer(text)) if is_long else StringIO(text, newline="")


def _has_spaces(text: str, delimiter: str, spaces: str, *, at_start: bool) -> bool:
    """Whether any stands at that side of a cell, taking no notice of quotes."""
    edges = f"{delimiter}\r\n"
    for space in spaces:
        if space == delimiter or space not in text:
            continue
        if len(text) < _SHORT_CHARACTERS:
            found = re.search(rf"{space}(?<![^{edges}].)" if at_start else rf"{space}(?![^{edges}])", text)
        else:
            data = np.frombuffer(f"\n{text}\n".encode(), np.uint8)
            beside = data[np.flatnonzero(data == ord(space)) + (-1 if at_start else 1)].tobytes()
            found = re.search(f"[{edges}]", beside.decode("latin-1"))
        if found:
            return True
    return False


def _grid(block: str, delimiter: str, width: int) -> Grid | None:
    if "\r" in block:
        block = block.replace("\r\n", "\n")
    block += "" if block.endswith("\n") else "\n"
    if "\r" in block or not _ENOUGH_LINES.match(block):
        return None
    return grid_of(block, delimiter, width)


def _blocks(content: str, delimiter: str, settings: Settings) -> Iterator[str]:
    """Runs of whole records. The first is short, since it is read row by row."""
    start, size = 0, 1024
    while len(content) - start > size:
        line_end = LINE_END.search(content, start + size)
        end = line_end.end() if line_end else len(content)
        if content.find('"', start, end) >= 0 and not are_quotes_closed(content, start, end, delimiter):
            record, end = re.compile(rf"{record_pattern(delimiter)}(?:\r\n?|\n|\Z)"), start
            while end < start + size:  # a line break may lie inside a cell
                end = match.end() if (match := record.match(content, end)) else len(content)
        yield content[start:end]
        start, size = end, max(BLOCK_CHARACTERS, min(int(settings.max_queue_mb * 1024), _MOST_BLOCK_CHARACTERS))
    if start < len(content):
        yield content[start:]
