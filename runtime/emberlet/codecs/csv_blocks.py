"""A CSV's cells, kept in about the memory of their text. As lists of strings they would take ten times that."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain

from emberlet.codecs.csv_grid import Grid
from emberlet.codecs.footprint import POINTER_BYTES, STRING_BYTES, check_footprint
from emberlet.settings import Settings

SEPARATOR = "\0"  # no CSV that is read holds one
_BLOCK_CELLS = 1 << 16
_FEW_ROWS = 16

Block = list[str] | Grid  # gives each column as one string


class Cells:
    """Rows of one width. They are kept in blocks, in which each column is one string."""

    def __init__(self, width: int, settings: Settings) -> None:
        self.width = width
        self.lines = array("I")  # where each row ends in the file
        self.has_empty_row = False  # or had one, before `drop_after`
        self._settings = settings
        self._blocks: list[Block] = []
        self._starts = [0]  # the first row of each block, and of the rest
        self._rows: list[list[str]] = []  # not yet in a block
        self._block_rows = max(1, _BLOCK_CELLS // width)

    def append(self, line: int, row: list[str]) -> None:
        self.lines.append(line)
        self.has_empty_row = self.has_empty_row or not any(row)
        self._rows.append(row)
        if len(self._rows) == self._block_rows:
            self._close_block()

    def extend(self, lines: range, columns: Block) -> None:
        if self._rows:
            self._close_block()
        self.lines.extend(lines)
        self._add_block(columns)

    def drop_after(self, line: int) -> None:
        count = bisect_right(self.lines, line)
        while count < self._starts[-1]:
            self._starts.pop()
            columns = (column.split(SEPARATOR) for column in self._blocks.pop())
            self._rows = [list(row) for row in zip(*columns, strict=True)]
        del self._rows[count - self._starts[-1] :], self.lines[count:]

    @property
    def few_rows(self) -> list[list[str]] | None:
        """All the rows, if they are too few for sharing their values to pay."""
        return None if self._blocks or len(self._rows) > _FEW_ROWS else self._rows

    def column_parts(self, column: int, start: int = 0) -> Iterator[str | Grid]:
        """The column's cells from row `start` on, some thousands at a time: joined by SEPARATOR, or still in a grid."""
        for block, first, stop in zip(self._blocks, self._starts, self._starts[1:], strict=False):
            if stop > start:
                skipped = max(0, start - first)
                yield (
                    block.from_row(skipped) if isinstance(block, Grid) else block[column].split(SEPARATOR, skipped)[-1]
                )
        if rows := self._rows[max(0, start - self._starts[-1]) :]:
            yield SEPARATOR.join([row[column] for row in rows])

    def column_texts(self, column: int, start: int = 0) -> Iterator[str]:
        return (part if isinstance(part, str) else part[column] for part in self.column_parts(column, start))

    def column(self, column: int, start: int = 0) -> Iterator[str]:
        return chain.from_iterable(text.split(SEPARATOR) for text in self.column_texts(column, start))

    def row(self, index: int) -> list[str]:
        block = bisect_right(self._starts, index) - 1
        place = index - self._starts[block]
        if block == len(self._blocks):
            return self._rows[place]
        return [column.split(SEPARATOR, place + 1)[place] for column in self._blocks[block]]

    def _close_block(self) -> None:
        self._add_block(list(map(SEPARATOR.join, zip(*self._rows, strict=True))))
        self._rows = []

    def _add_block(self, columns: Block) -> None:
        check_footprint(2 * (len(self._blocks) + 2) * self.width * (STRING_BYTES + POINTER_BYTES), self._settings)
        self._blocks.append(columns)
        self._starts.append(len(self.lines))
