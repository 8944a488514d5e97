"""A CSV's cells, kept in about the memory of their text. As lists of strings they would take ten times that."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from emberlet.codecs.footprint import POINTER_BYTES, STRING_BYTES, check_footprint
from emberlet.settings import Settings

SEPARATOR = "\0"  # no CSV that is read holds one
_BLOCK_CELLS = 1 << 16
_FEW_ROWS = 16


class Cells:
    """Rows of one width. They are kept in blocks, in which each column is one string."""

    def __init__(self, width: int, settings: Settings) -> None:
        self.width = width
        self.lines = array("I")  # where each row ends in the file
        self._settings = settings
        self._blocks: list[list[str]] = []
        self._starts = [0]  # the first row of each block, and of the rest
        self._rows: list[list[str]] = []  # not yet in a block
        self._block_rows = max(1, _BLOCK_CELLS // width)

    def append(self, line: int, row: list[str]) -> None:
        self.lines.append(line)
        self._rows.append(row)
        if len(self._rows) == self._block_rows:
            self._close_block()

    def extend(self, lines: range, columns: Iterable[Sequence[str]]) -> None:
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

    def column_texts(self, column: int, start: int = 0) -> Iterator[str]:
        """The column's cells from row `start` on, some thousands at a time, joined by SEPARATOR."""
        for block, first, stop in zip(self._blocks, self._starts, self._starts[1:], strict=False):
            if stop > start:
                yield block[column].split(SEPARATOR, start - first)[-1] if start > first else block[column]
        if rows := self._rows[max(0, start - self._starts[-1]) :]:
            yield SEPARATOR.join([row[column] for row in rows])

    def column(self, column: int, start: int = 0) -> Iterator[str]:
        return chain.from_iterable(text.split(SEPARATOR) for text in self.column_texts(column, start))

    def row(self, index: int) -> list[str]:
        block = bisect_right(self._starts, index) - 1
        place = index - self._starts[block]
        if block == len(self._blocks):
            return self._rows[place]
        return [column.split(SEPARATOR, place + 1)[place] for column in self._blocks[block]]

    def _close_block(self) -> None:
        self._add_block(zip(*self._rows, strict=True))
        self._rows = []

    def _add_block(self, columns: Iterable[Sequence[str]]) -> None:
        check_footprint(2 * (len(self._blocks) + 2) * self.width * (STRING_BYTES + POINTER_BYTES), self._settings)
        self._blocks.append(list(map(SEPARATOR.join, columns)))
        self._starts.append(len(self.lines))
