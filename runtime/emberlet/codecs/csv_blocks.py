"""A CSV's cells, kept in about the memory of their text. As lists of strings they would take ten times that."""

from array import array
from collections.abc import Iterator
from itertools import chain

from emberlet.codecs.footprint import POINTER_BYTES, STRING_BYTES, check_footprint
from emberlet.settings import Settings

_SEPARATOR = "\0"  # no CSV that is read holds one
_BLOCK_CELLS = 1 << 16
_FEW_ROWS = 16


class Cells:
    """Rows of one width. They are kept in blocks, in which each column is one string."""

    def __init__(self, width: int, settings: Settings) -> None:
        self.width = width
        self.lines = array("I")  # where each row ends in the file
        self._settings = settings
        self._blocks: list[list[str]] = []
        self._rows: list[list[str]] = []  # not yet in a block
        self._block_rows = max(1, _BLOCK_CELLS // width)

    def append(self, line: int, row: list[str]) -> None:
        self.lines.append(line)
        self._rows.append(row)
        if len(self._rows) == self._block_rows:
            check_footprint(2 * (len(self._blocks) + 2) * self.width * (STRING_BYTES + POINTER_BYTES), self._settings)
            self._blocks.append([_SEPARATOR.join(column) for column in zip(*self._rows, strict=True)])
            self._rows = []

    def drop_after(self, line: int) -> None:
        while self.lines and self.lines[-1] > line:
            if not self._rows:
                columns = (column.split(_SEPARATOR) for column in self._blocks.pop())
                self._rows = [list(row) for row in zip(*columns, strict=True)]
            del self._rows[-1], self.lines[-1]

    @property
    def few_rows(self) -> list[list[str]] | None:
        """All the rows, if they are too few for sharing their values to pay."""
        return None if self._blocks or len(self._rows) > _FEW_ROWS else self._rows

    def column_blocks(self, column: int, start: int = 0) -> Iterator[list[str]]:
        """The column's cells from row `start` on, some thousands at a time."""
        blocks = (block[column].split(_SEPARATOR) for block in self._blocks)
        for cells in chain(blocks, [[row[column] for row in self._rows]]):
            if len(cells) > start:
                yield cells[start:] if start else cells
            start = max(0, start - len(cells))

    def column(self, column: int, start: int = 0) -> Iterator[str]:
        return chain.from_iterable(self.column_blocks(column, start))

    def row(self, index: int) -> list[str]:
        block, place = divmod(index, self._block_rows)
        if block == len(self._blocks):
            return self._rows[place]
        return [column.split(_SEPARATOR, place + 1)[place] for column in self._blocks[block]]
