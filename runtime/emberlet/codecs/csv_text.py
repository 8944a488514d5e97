"""Finds the records in a CSV: its separator, and the title, header and blank lines that are not records."""

import csv
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import islice

import numpy as np
import orjson

from emberlet.codecs.csv_blocks import Cells
from emberlet.codecs.csv_split import BLOCK_CHARACTERS, Rows, Run, lines_in, padded_cells, split_rows
from emberlet.codecs.footprint import POINTER_BYTES, check_footprint
from emberlet.codecs.header import Header, counts_columns, has_index, is_out_of_order, is_title, is_words
from emberlet.codecs.numbers import COMMA_NUMBER, MISSING, is_number
from emberlet.codecs.numeric import pieces_of
from emberlet.codecs.part import Part
from emberlet.codecs.selection import Selection
from emberlet.codecs.table import Table
from emberlet.core.errors import InputError, brief, listing
from emberlet.settings import MEBIBYTE, Settings

_EXCEL_HINT = re.compile(r'"?sep=([,;\t|])"?(?=[\r\n])')
_QUOTED = re.compile(r'"[^"]*"')
_FIRST_LINE = re.compile(r"(?: *+[\r\n])*+([^\r\n]*)")
_PLAIN_NAME = re.compile(r"[^\W\d](?:[\w ]*\w)?")
_PLAIN_GROWTH = 32  # its copies, and eight bytes twice over for each two, with room to spare
_LINE_FEED = re.compile(b"\n")
_IN_NUMBER = b"0123456789+-.eE "
_MAX_TITLE_LINES = 12
_ONLY_FIRST_PART = "in batch transform only a file's first part has the header, so columns go by position"


class CsvText:
    """CSV that is not yet split, because the reader knows best what its columns are."""

    def __init__(self, content: str, settings: Settings, has_header: bool | None = None) -> None:
        self._settings = settings
        self._content = content
        self._has_header = has_header  # if the caller said
        self.part: Part | None = None  # in batch transform
        self.selection: Selection | None = None  # in a file that is being scored

    def table(self, columns: int | None = None, *, header: Header | None = None, allow_missing: bool = False) -> Table:
        """`columns` is how many the reader expects, if it knows. With no `header`, every line is a record."""
        if not (selection := self.selection):
            return self._table(columns, header, allow_missing)
        if named := [*selection.keep, *selection.columns]:
            self._has_header = True
            selection.find(_first_row(*self._find_start(None, Header(named))))
        table = self._table(columns, selection.header_for(header, columns), allow_missing)
        if selection.columns and header and header.names:
            table.names = list(header.names)
        return selection.narrow(table)

    def plain_numbers(self, width: int, names: Sequence[str]) -> np.ndarray | None:
        """A quick way for a text that leaves nothing to find: full lines of numbers as JSON writes them, under no
        header or under exactly `names`. None for any other, which `table` then reads or explains.
        """
        if self.part or self.selection or len(self._content) * _PLAIN_GROWTH > self._settings.max_queue_mb * MEBIBYTE:
            return None
        data = self._content.encode().replace(b"\r\n", b"\n").removesuffix(b"\n")
        top, _, rest = data.partition(b"\n")
        if self._has_header is not False and top == _plain_header(tuple(names)):
            data = rest
        elif self._has_header or (first := top.partition(b",")[0].strip().decode()) in names or (first == "0" and rest):
            return None  # 0,1,2 may be the header that pandas writes
        try:
            blocks = [_plain_rows(lines, width) for lines in pieces_of(data, 0, len(data), _LINE_FEED)]
        except ValueError:
            return None
        return np.concatenate(blocks) if len(blocks) > 1 else blocks[0]

    def _find_start(self, columns: int | None, header: Header | None) -> tuple[str, str]:
        """The text from the header on, and its separator."""
        content, delimiter = self._content, "," if columns == 1 and not (header and header.names) else None
        if hint := _EXCEL_HINT.match(content):
            delimiter, content = hint[1], content[hint.end() :]
        if header and self._has_header is not False:
            content = _without_title(content, delimiter, header)
        if not delimiter:
            delimiter = _delimiter(content)
            if columns == 1 and header and not header.is_line(_first_row(content, delimiter), None):
                delimiter = ","  # a semicolon is then part of the text
        return content, delimiter

    def _table(self, columns: int | None, header: Header | None, allow_missing: bool) -> Table:
        if header and self.part:  # a later part's first record must not pass for a header
            header = header._replace(expected=False)
        content, delimiter = self._find_start(columns, header)
        cells, width = self._records(split_rows(content, delimiter, self._settings), columns, allow_missing)
        may_use_commas = delimiter != "," or (header is not None and header.cells == "numbers" and '"' in content)
        table = Table(
            cells,
            width,
            self._settings,
            delimiter=delimiter,
            may_use_decimal_commas=may_use_commas,
            allow_missing=allow_missing,
            read_padded=partial(padded_cells, content, delimiter, cells, self._settings),
        )
        if header:
            table.names = list(header.names[: table.width]) or None
            if self._has_header is not False:
                self._take_header(table, header, columns)
        if self.part:
            self.part.keep(table.lines)
        elif not table.lines:
            raise InputError("the CSV has a header but no rows")
        return table

    def _records(self, rows: Rows, columns: int | None, allow_missing: bool) -> tuple[Cells, int]:
        """The lines from the first to the last that hold something, and how many of their columns count."""

        def is_filled(row: list[str]) -> bool:
            # Spreadsheets leave rows of empty cells; with missing values allowed, those could be records.
            return any(row) or len(row) == 1 or (allow_missing and bool(row))

        first, top = next(((line, row) for line, row in rows if type(row) is list and is_filled(row)), (0, []))
        if not top:
            if self.part:
                self.part.keep([])
            raise InputError("the request has no body")
        cells, last, full_width = Cells(len(top), self._settings), first, len(top)
        cells.append(first, top)
        odd: dict[int, int] = {}  # by length, the first line that is short or has too much
        for line, row in rows:
            if isinstance(row, Run):
                cells.extend(*row)
                last = line
                continue
            if is_filled(row):
                last = line
            # Skipping a record of empty cells would shift the answers. In one column, it is a blank line.
            elif self.part or not (row or full_width == 1):
                continue
            if len(row) != full_width:
                if row and (len(row) < full_width or not columns or any(row[full_width:])):
                    odd.setdefault(len(row), line)
                row = row[:full_width] + [""] * (full_width - len(row))
                check_footprint(len(cells.lines) * full_width * POINTER_BYTES, self._settings)
            cells.append(line, row)
        cells.drop_after(last)
        # A separator may end every line. With no header or known width to say so, it is an empty cell.
        has_header = len(cells.lines) > 1 and is_words(top) and not is_words(cells.row(1))
        least = min(full_width, columns or (1 if has_header else full_width))
        width = next((width for width in range(full_width, least, -1) if any(cells.column(width - 1))), least)
        for length, line in odd.items():
            if line <= last and not width <= length < full_width:
                raise InputError(f"CSV line {line} has {length} columns, but line {first} has {full_width}")
        return cells, width

    def _take_header(self, table: Table, header: Header, columns: int | None) -> None:
        top, line = table.row(0), table.lines[0]
        below = table.row(1) if len(table.lines) > 1 else None
        is_declared = bool(self._has_header and not self.part)
        if has_index(top) and counts_columns(top[1:]) and columns != len(top) and (below or self.part):
            self._drop_header(table, list(range(1, len(top))), header)
        elif counts_columns(top) and not header.is_line(top, below):
            if is_declared:
                self._drop_header(table, list(range(len(top))), header)
            elif not self.part and _may_be_from_pandas(table):  # in a part, a header's answer keeps to its own line
                raise InputError(
                    f"CSV line {line}, {brief(','.join(top))}, could be a record or the header that pandas writes: "
                    "send it as 'text/csv; header=present' or 'text/csv; header=absent'"
                )
        elif (
            is_declared
            or header.is_line(top, below)
            or header.is_above_numbers(top, below)
            or (self.part and not below and header.cells == "numbers" and _is_only_names(top))
        ):
            found = header.columns_in(top, line)
            by_position = not (header.names or header.expected or header.gives_order or is_declared)
            if by_position and is_out_of_order(list(found)):
                raise InputError(
                    f"CSV line {line} has its columns out of order, and the model's have no names to match them by: "
                    "set features in emberlet.toml, or to read them as they stand, send 'text/csv; header=present'"
                )
            self._drop_header(table, list(found.values()), header, list(found))
            if not (header.names or is_declared) and table.width > 1 and _has_second_header(table):
                raise InputError(
                    f"CSV lines {line} and {table.lines[0]} both look like a header: keep one, "
                    "or if the second is a record, send it as 'text/csv; header=present'"
                )

    def _drop_header(self, table: Table, columns: list[int], header: Header, names: list[str] | None = None) -> None:
        top, line = table.row(0), table.lines[0]
        if self.part and (columns != list(range(len(top))) or (header.names and names and names != table.names)):
            wanted = f"just {listing(header.names)}, in that order" if header.names else "no index column"
            raise InputError(f"CSV line {line}: {_ONLY_FIRST_PART}: expected {wanted}")
        table.drop_header(columns)
        table.names = names if names and not self.part else list(header.names[: table.width]) or None
        if names and len(columns) > 1 and (again := table.find([top[column] for column in columns])) is not None:
            raise InputError(f"CSV line {table.lines[again]} repeats the header")


def _plain_rows(lines: bytes, width: int) -> np.ndarray:
    """Raises ValueError unless each line is that many numbers."""
    separators = lines.translate(None, _IN_NUMBER) + b"\n"
    count = len(separators) // width
    if separators != (b"," * (width - 1) + b"\n") * count:
        raise ValueError
    return np.array(orjson.loads(b"[%s]" % lines.replace(b"\n", b",")), np.float64).reshape(count, width)


@lru_cache(64)
def _plain_header(names: tuple[str, ...]) -> bytes | None:
    """The line that holds just those names. None if it could be read in another way."""
    is_plain = len(set(names)) == len(names) > 0 and all(map(_PLAIN_NAME.fullmatch, names)) and is_words(list(names))
    return ",".join(names).encode() if is_plain else None


def likely_delimiter(text: str) -> str:
    """That of most of its first lines, for cutting a file into records before the reader of its columns is known."""
    if hint := _EXCEL_HINT.match(text):
        return hint[1]
    found = [_delimiter(line) for line in islice(filter(str.strip, lines_in(text)), 2 * _MAX_TITLE_LINES + 2)]
    return max(",;\t", key=found.count)


def _used_width(row: list[str]) -> int:
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def _is_only_names(row: list[str]) -> bool:
    return is_words(row) and len(set(row)) == len(row) and not any(cell.lower() in MISSING for cell in row[1:] or row)


def _has_second_header(table: Table) -> bool:
    """Whether its first record is all words, over a column that is otherwise numbers."""
    if len(table.lines) < 2 or not is_words(first := table.row(0)):
        return False
    named = (column for column, cell in enumerate(first) if cell.lower() not in MISSING)
    return any(all(map(is_number, islice(table.scan(column), 1, None))) for column in named)


def _may_be_from_pandas(table: Table) -> bool:
    """0 and 0,1 are everyday records, so they are doubted only above a column with no whole number in it."""
    below = (islice(table.scan(column), 1, None) for column in range(table.width))
    return len(table.lines) > 1 and (
        table.width > 2 or any(not any(cell.lstrip("-").isdecimal() for cell in cells) for cells in below)
    )


def _without_title(content: str, fixed_delimiter: str | None, header: Header) -> str:
    """Lines above the header become blank, so that the rest keep their numbers."""
    if is_number(re.split(r"[,;\t\r\n]", content[:80], maxsplit=1)[0]):
        return content
    lines = list(islice(lines_in(content[:1_000_000]), _MAX_TITLE_LINES + 2))
    filled = [index for index, line in enumerate(lines) if line.strip(' \t\r\n,;"')]
    for position, index in enumerate(filled):
        delimiter = fixed_delimiter or _delimiter(lines[index])
        row = _first_row(lines[index], delimiter)
        below = _first_row(lines[filled[position + 1]], delimiter) if index != filled[-1] else None
        titles = [_first_row(lines[above], delimiter) for above in filled[:position]]
        set_apart = index > 0 and index - 1 not in filled
        if not header.is_line(row, below) or (
            below and (_used_width(below) > len(row) or _used_width(row) > len(below))
        ):
            continue
        over_numbers = header.is_above_numbers(row, below)
        if not (header.names or over_numbers) and (not all(row) or (titles and len(titles[0]) == 1 and not set_apart)):
            continue  # among text, too little marks it as the header
        if all(
            is_title(title, row, set_apart=set_apart, certain=bool(header.names))
            or (header.names and over_numbers and not any(map(is_number, title)))
            for title in titles
        ):
            if len(row) > 1 or header.names or over_numbers:
                return "\n" * index + content[sum(map(len, lines[:index])) :] if index else content
        elif header.names:
            raise InputError(
                f"CSV line {index + 1} names the columns, but line {filled[0] + 1} could be a title or a record: "
                "put the header first, or a blank line under the title"
            )
    return content


def _delimiter(content: str) -> str:
    match = _FIRST_LINE.match(content)
    line = _QUOTED.sub("", match[1][:BLOCK_CHARACTERS]) if match else ""
    for delimiter in "\t;":
        cells = [cell.strip() for cell in line.split(delimiter)]
        if len(cells) > 1 and all("," not in cell or COMMA_NUMBER.fullmatch(cell) for cell in cells):
            return delimiter
    return ","


def _first_row(content: str, delimiter: str) -> list[str]:
    rows = csv.reader(lines_in(content[:1_000_000]), delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(filter(any, rows), [""])]
