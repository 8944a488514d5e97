"""What a reader knows of a CSV's columns, and so which lines are a header or a title rather than records."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from emberlet.codecs.numbers import MISSING, is_number
from emberlet.core.errors import InputError, listing, unknown_name

_WORD = re.compile(r"[^\W\d]")  # so that $1 or 1.5f is a bad value, not a name
_WORD_BREAKS = re.compile(r"[\s_-]+")
_INDEX_TITLES = ("", "Unnamed: 0")  # what pandas calls its index, and calls it after reading it back


class Header(NamedTuple):
    names: Sequence[str] = ()
    optional: Sequence[str] = ()
    cells: Literal["numbers", "text", "mixed"] = "mixed"  # what the records hold
    expected: bool = False  # with no `names`, any first line without numbers is the header
    gives_order: bool = False  # the file is where the names are learned, so they may come in any order
    ignored: Sequence[str] = ()  # columns that are known to be meant for others

    def is_line(self, row: list[str], below: list[str] | None) -> bool:
        if self.names:
            return sum(name is not None for name in self.matches(row)) * 2 > min(len(row), len(self.names))
        return self.is_above_numbers(row, below) or (self.expected and not any(map(is_number, row)))

    def is_above_numbers(self, row: list[str], below: list[str] | None) -> bool:
        """Whether it is all words, with a number under one of them."""
        if self.cells == "text" or not below or not is_words(row):
            return False
        return any(is_number(under) and cell.lower() not in MISSING for cell, under in zip(row, below, strict=False))

    def columns_in(self, row: list[str], line: int) -> dict[str, int]:
        """Where the file keeps each column, in the order that the reader wants them."""
        cells = [cell.strip() for cell in row]
        if not self.names:
            start = has_index(cells)
            if len(set(cells)) < len(cells) or "" in cells[start:]:
                raise InputError(f"CSV line {line} looks like a header, but a name is empty or repeated")
            return {name: column for column, name in enumerate(cells) if column >= start}
        found = self.matches(cells)
        places = {name: column for column, name in enumerate(found) if name is not None}
        if absent := [name for name in self.names if name not in places]:  # else an id or a label does no harm
            for cell, name in list(zip(cells, found, strict=True))[has_index(cells) :]:
                if name is None and cell not in self.ignored:
                    stray = unknown_name("column", cell, self.names)
                    raise InputError(f"CSV line {line} lacks the column {listing(absent)}: {stray}")
        if len(places) < len(found) - found.count(None):
            raise InputError(f"CSV line {line} names a column twice")
        optional = set(self.optional)
        if required := [name for name in absent if name not in optional]:
            raise InputError(f"CSV line {line} lacks the column {listing(required)}")
        return {name: places[name] for name in self.names if name in places}

    def matches(self, row: list[str]) -> list[str | None]:
        """The name that each cell stands for."""
        if is_number(row[0]) and is_number(row[-1]) and row[0] not in self.names:  # the usual case, and a hot one
            return [None] * len(row)
        exact, by_folded = _index(tuple(self.names))
        return [cell if cell in exact else by_folded.get(_folded(cell)) for cell in map(str.strip, row)]


@lru_cache(64)
def _index(names: tuple[str, ...]) -> tuple[frozenset[str], dict[str, str | None]]:
    """Names that fold to the same text match only as they are written."""
    by_folded: dict[str, str | None] = {}
    for name in names:
        by_folded[_folded(name)] = None if _folded(name) in by_folded else name
    return frozenset(names), by_folded


def is_words(row: list[str]) -> bool:
    return not any(is_number(cell) or (cell and not _WORD.match(cell)) for cell in map(str.strip, row))


def has_index(header: list[str]) -> bool:
    return len(header) > 1 and header[0] in _INDEX_TITLES


def counts_columns(row: list[str]) -> bool:
    """Whether it is 0,1,2…, as pandas heads columns that have no names."""
    return all(cell == str(number) for number, cell in enumerate(row))


def is_out_of_order(names: list[str]) -> bool:
    """Whether they only count the columns, as a,b,c and x1,x2,x3 do, but not in that order."""
    parts = [re.fullmatch(r"(\D*)(\d{1,9})|([a-z])", name.lower()) for name in names]
    if not all(parts) or len({part[1] for part in parts if part}) > 1:
        return False
    places = [int(part[2]) if part[2] else ord(part[3]) - ord("a") for part in parts if part]
    return places != sorted(places) and min(places) <= 1 and max(places) - min(places) == len(places) - 1


def is_title(row: list[str], header: list[str], *, set_apart: bool, certain: bool) -> bool:
    """Whether a line above the header cannot be a record.

    A `certain` header has the reader's own names. A title is `set_apart` if a blank line follows it.
    """
    filled = sum(map(bool, row))
    if len(row) != len(header):
        return certain or set_apart or filled < len(header)
    return (set_apart and (certain or filled == 1)) or (filled * 2 <= len(header) and (certain or bool(row[0])))


def _folded(name: str) -> str:
    return _WORD_BREAKS.sub(" ", name).casefold()
