"""The JSON of many rows, written a column at a time. A Python object for each row would take most of the time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from emberlet.codecs.values import MANY_ROWS, Records, blocks_of_lines

Encode = Callable[[Any], bytes]


def joined_blocks(value: Any, separator: bytes, encode: Encode) -> Iterator[bytes]:
    """Each holds a few thousand rows, with `separator` between them."""
    if type(value) is Records:
        spans = (slice(start, start + MANY_ROWS) for start in range(0, len(value), MANY_ROWS))
        return (_records(value, span, separator, encode) for span in spans)
    if separator == b",":
        return (encode(block)[1:-1] for block in blocks_of_lines(value))
    return (separator.join(_rows(block, encode)) for block in blocks_of_lines(value))


def _records(records: Records, span: slice, separator: bytes, encode: Encode) -> bytes:
    literals, columns = [b""], list[list[bytes]]()  # one literal comes before each column, and one after the last

    def add(record: Records) -> None:
        for number, (key, column) in enumerate(record.columns.items()):
            literals[-1] += (b"," if number else b"{") + encode({key: 0})[1:-2]
            if type(column) is Records:
                add(column)
            else:
                columns.append(_rows(column[span], encode))
                literals.append(b"")
        literals[-1] += b"}"

    add(records)
    first, *between, last = literals
    step = 2 * len(columns)
    pieces = [piece for after in (*between, last + separator + first) for piece in (b"", after)] * len(columns[0])
    for number, column in enumerate(columns):
        pieces[2 * number :: step] = column
    pieces[0], pieces[-1] = first + pieces[0], last
    return b"".join(pieces)


def _rows(block: Any, encode: Encode) -> list[bytes]:
    if type(block) is not np.ndarray or block.dtype.kind not in "biuf" or not block.size:
        return list(map(encode, block))
    opening, closing = b"[" * (block.ndim - 1), b"]" * (block.ndim - 1)
    text = encode(block)[1:-1]
    return text.replace(closing + b"," + opening, closing + b"\n" + opening).split(b"\n")
