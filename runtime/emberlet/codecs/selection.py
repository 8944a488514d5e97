"""The part of a CSV that one request scores: some of its lines, and perhaps only some of its columns.

Each chunk of a large file begins with the file's first lines, so that its title, header and separator are read as
they would be in the whole file. The records among those lines are then left out.
"""

from collections.abc import Sequence

from emberlet.codecs.header import Header, has_index, is_out_of_order
from emberlet.codecs.table import Table
from emberlet.core.errors import EmberletError, InputError, unknown_name


class EmptySelection(EmberletError):
    """The lines hold no record. It is not an InputError, which readers catch and reword."""

    status = 400


class Selection:
    def __init__(self, lines: range, keep: Sequence[str], columns: Sequence[str]) -> None:
        self.keep = keep  # to copy beside the answers
        self.columns = columns  # that the model reads, if they are not to be matched by its own names
        self.table: Table | None = None  # once it has been read
        self._lines = lines
        self._names: list[str] = []  # the file's
        self._places: dict[str, int] = {}

    def find(self, header_row: list[str]) -> None:
        if not any(header_row):
            raise InputError("the CSV is empty")
        self._names = header_row
        for name in (*self.keep, *self.columns):
            found = header_row if name in header_row else Header([name]).matches(header_row)
            if name not in found:
                raise InputError(f"the CSV's header: {unknown_name('column', name, header_row)}")
            if found.count(name) > 1:
                raise InputError(f"the CSV's header has {name!r} twice")
            self._places[name] = found.index(name)

    def header_for(self, header: Header | None, width: int | None) -> Header | None:
        """A model whose columns have no names reads the file's in order, less those that are only to be kept."""
        if not self._names:
            return header
        header = header or Header()
        if self.columns:
            if (wanted := len(header.names) or width) not in (None, len(self.columns)):
                raise InputError(f"--column names {len(self.columns)} of the columns, but the model takes {wanted}")
            return Header([self._names[self._places[name]] for name in self.columns], cells=header.cells)
        kept = [self._names[self._places[name]] for name in self.keep]
        names = list(filter(None, self._names[has_index(self._names) :]))
        others = [name for name in names if name not in kept]
        if header.names or header.expected or len(names) == width or is_out_of_order(others):
            return header._replace(ignored=kept)
        return header._replace(names=others)

    def narrow(self, table: Table) -> Table:
        table.keep_lines(self._lines)
        if not table.lines:
            raise EmptySelection("the CSV has a header but no rows")
        self.table = table
        return table

    def kept(self) -> dict[str, list[str]]:
        assert self.table is not None
        return {name: self.table.written_cells(self._places[name]) for name in self.keep}
