"""Parquet files, and the Arrow streams in which their rows go to and from a worker."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, Any, cast

import numpy as np

from emberlet.cli.scoring.chunks import CHUNK_BYTES, Chunk
from emberlet.cli.scoring.formats import PARQUET
from emberlet.cli.scoring.source import Source
from emberlet.core.errors import InputError, NotAcceptable
from emberlet.core.extras import requires_extra
from emberlet.settings import MEBIBYTE

with requires_extra("parquet", "Parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_MOST_BATCH_ROWS = 16_384  # long texts that repeat are far larger once read than the file says
_ROW_GROUP_BYTES = 8 * MEBIBYTE


class ParquetChunks:
    """As TextChunks."""

    content_type = PARQUET

    def __init__(self, source: Source, rows: int) -> None:
        self.rows = rows
        self._name = source.name
        file: IO[bytes] = source.file
        if source.size is None:  # its index is at its end
            source.forget()
            shutil.copyfileobj(cast(Any, source), file := TemporaryFile())  # noqa: SIM115
        with self._reading():
            self._file = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        about = self._file.metadata
        self._count = about.num_rows
        self._row_bytes = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups)) / (
            self._count or 1
        )
        self._row_bytes = max(self._row_bytes, 8 * about.num_columns, 1)
        self.unpacked_bytes = self._row_bytes * self._count

    def __iter__(self) -> Iterator[Chunk]:
        done = 0
        with self._reading():
            size = max(1, min(int(CHUNK_BYTES / self._row_bytes), _MOST_BATCH_ROWS))
            for batch in self._file.iter_batches(size, use_threads=False):
                fitting = max(1, 2 * CHUNK_BYTES * len(batch) // (batch.nbytes or 1))
                while rows := min(self.rows, fitting, len(batch)):
                    part, batch = batch.slice(0, rows), batch.slice(rows)
                    yield Chunk(
                        _to_stream(part), range(1, len(part) + 1), done, (done + len(part)) / self._count, "row"
                    )
                    done += len(part)

    def whole(self) -> bytes:
        with self._reading():
            return _to_stream(self._file.read())

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"cannot read {self._name} as Parquet: {error}") from None


class ParquetWriter:
    """Joins workers' replies into row groups. The first group sets the columns' types."""

    def __init__(self, output: IO[bytes]) -> None:
        self._output = output
        self._writer: Any = None
        self._tables: list[Any] = []

    def write(self, stream: bytes) -> None:
        self._tables.append(from_stream(stream))
        if sum(table.nbytes for table in self._tables) >= _ROW_GROUP_BYTES:
            self.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def flush(self) -> None:
        if not self._tables:
            return
        with _fitting_columns():
            group, self._tables = pa.concat_tables(self._tables, promote_options="permissive"), []
            self._writer = self._writer or pq.ParquetWriter(self._output, group.schema)
            self._writer.write_table(group.cast(self._writer.schema))


def from_stream(data: bytes) -> Any:
    return pa.ipc.open_stream(data).read_all()


def encode(columns: Mapping[str, Any]) -> bytes:
    def array(column: Any) -> Any:
        if isinstance(column, np.ndarray) and column.ndim > 1:
            return pa.FixedSizeListArray.from_arrays(column.ravel(), column[0].size)
        return column

    with _fitting_columns():
        return _to_stream(pa.table({name: array(column) for name, column in columns.items()}))


def values_of(column: Any) -> np.ndarray:
    """As the readers of a request take them. A null is NaN among floats, and otherwise None."""
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return values_of(column.cast(kind.value_type))
    if types.is_floating(kind) or types.is_decimal(kind):
        column = column.cast(pa.string()) if types.is_decimal(kind) else column  # Arrow's own rounding can be a bit out
        return np.asarray(column.cast(pa.float64()).to_numpy())
    if (types.is_integer(kind) or types.is_boolean(kind)) and not column.null_count:
        return np.asarray(column.to_numpy())
    items = column.to_pylist()
    if types.is_temporal(kind):
        items = [item.isoformat() if hasattr(item, "isoformat") else item for item in items]
    return np.array(items, object)


def _to_stream(rows: Any) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
        writer.write(rows)
    return bytes(sink.getvalue())


@contextmanager
def _fitting_columns() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise NotAcceptable(f"the answers do not fit Parquet's typed columns ({error}); write JSON Lines") from None
