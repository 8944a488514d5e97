"""A block of ordinary CSV lines as its bytes and the places of its cells, with no Python object for each cell."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import numpy as np

_LONGEST_CELL = 255
_MOST_PADDING = 16  # times the block, which its columns may take when each cell is as long as its column's longest
_NO_TEXT = b"\xff"  # which UTF-8 never holds
_SPACE, _QUOTE, _LINE_FEED = b' "\n'


class Grid:
    """Indexed by column, it gives that column's cells joined by NUL."""

    def __init__(self, data: bytes, starts: np.ndarray, lengths: np.ndarray) -> None:
        self._data = data  # with room after it for the longest cell
        self._starts = starts  # by column, then row
        self._lengths = lengths

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self._starts)))

    def __getitem__(self, column: int) -> str:
        return self._padded(column, _NO_TEXT, b"\0", _NO_TEXT).translate(None, _NO_TEXT)[:-1].decode()

    @property
    def row_count(self) -> int:
        return int(self._starts.shape[1])

    def from_row(self, row: int) -> "Grid":
        return Grid(self._data, self._starts[:, row:], self._lengths[:, row:])

    def floats(self, column: int, *, allow_missing: bool) -> np.ndarray:
        """NaN for an empty cell. Raises ValueError unless all the others are numbers as JSON writes them."""
        import msgspec

        gaps, cells = self._lengths[column] == 0, self._padded(column, b" ", b",", b"0" if allow_missing else b"?")
        listed: list[float] = []
        with suppress(msgspec.DecodeError):
            listed = msgspec.json.decode(b"[%s]" % cells[:-1], type=list[float])
        if len(listed) != len(gaps):  # or a cell holds a comma
            raise ValueError
        numbers = np.fromiter(listed, np.float64, len(gaps))
        numbers[gaps] = np.nan
        return numbers

    def _padded(self, column: int, filler: bytes, end: bytes, empty: bytes) -> bytes:
        """The cells at one width, which NumPy can copy in one step."""
        lengths = self._lengths[column]
        width = max(1, int(lengths.max())) + 1
        windows = np.ndarray(len(self._data) - width + 1, f"V{width}", self._data, strides=(1,))
        cells: np.ndarray = windows[self._starts[column]].view(np.uint8)
        masks, fillers = _templates(width, filler, end, empty)
        cells &= masks.take(lengths).view(np.uint8)
        cells |= fillers.take(lengths).view(np.uint8)
        return cells.tobytes()


def grid_of(lines: str, delimiter: str, width: int) -> Grid | None:
    """None unless each line is a row of that width that holds something, and no cell begins with a space or
    holds a quote or a line break.
    """
    data = np.frombuffer(encoded := lines.encode(), np.uint8)
    is_line_end = data == _LINE_FEED
    ends = np.flatnonzero(is_line_end | (data == ord(delimiter)))
    quotes = np.flatnonzero(data == _QUOTE) if '"' in lines else ()
    if len(quotes):
        ends = ends[np.searchsorted(quotes, ends) % 2 == 0]
    if len(ends) != np.count_nonzero(is_line_end) * width or not is_line_end[ends[width - 1 :: width]].all():
        return None
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths, firsts = ends - starts, data[starts]
    if _SPACE in firsts:
        return None
    if len(quotes):
        quoted = (firsts == _QUOTE) & (data[ends - 1] == _QUOTE) & (lengths > 1)
        if 2 * np.count_nonzero(quoted) != len(quotes):
            return None
        starts, lengths = starts + quoted, lengths - 2 * quoted
    if lengths.max() > _LONGEST_CELL:
        return None
    lengths = lengths.astype(np.uint8).reshape(-1, width).T.copy()
    if not lengths.max(axis=0).all() or int(lengths.max(axis=1).sum()) * len(lengths[0]) > _MOST_PADDING * len(data):
        return None
    return Grid(encoded + bytes(_LONGEST_CELL + 1), starts.astype(np.int32).reshape(-1, width).T.copy(), lengths)


@lru_cache(64)
def _templates(width: int, filler: bytes, end: bytes, empty: bytes) -> tuple[np.ndarray, np.ndarray]:
    """By a cell's length: a mask for its own bytes, and what takes the place of the rest."""
    masks = b"".join((b"\xff" * length).ljust(width, b"\0") for length in range(width))
    fillers = b"".join((bytes(length) or empty).ljust(width - 1, filler) + end for length in range(width))
    return np.frombuffer(masks, f"V{width}"), np.frombuffer(fillers, f"V{width}")
