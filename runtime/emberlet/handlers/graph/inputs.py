"""Reads any accepted form of request into a graph's inputs, and notes the form so that the reply can mirror it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.core.errors import InputError, ModelError, listing, nearest, unknown_name
from emberlet.core.signature import Port
from emberlet.handlers.arrays import BadValue, to_array
from emberlet.handlers.envelope import unwrap_unless_input
from emberlet.handlers.graph.columns import Columns, have_keys, row_width, split_columns
from emberlet.handlers.graph.layout import Layout
from emberlet.handlers.graph.matrix import MatrixReader
from emberlet.handlers.graph.sample_header import sample_header
from emberlet.model.config import Config
from emberlet.settings import Settings

if TYPE_CHECKING:
    from emberlet.codecs.form import Field

Feeds = dict[str, Any]

_MOST_SUSPECTS = 16
_SHORT, _LONG = 1 << 14, 1 << 16  # bytes
_ONE_RECORD = Layout(keyed=True, one_row=True)


class InputReader:
    def __init__(self, ports: tuple[Port, ...], config: Config, settings: Settings) -> None:
        self._ports = {port.name: port for port in ports}
        self._sole = ports[0] if len(ports) == 1 else None
        self._shaped = [port.name for port in ports if port.shape is not None]
        self._last_good_shapes: list[tuple[int, ...]] = []
        self._allow_missing = config.allow_missing
        self._settings = settings
        self._columns = _columns_of(ports, config, settings)
        self.features = self._columns.features
        self._names = {*self._ports, *self.features}
        self.float32_inputs = _float32_inputs(ports, self.features, config)
        self._frame_keys = {"dataframe_records", "dataframe_split"} - self._names
        self._matrix = None if self.float32_inputs else MatrixReader.of(ports, self._names)
        takes_text = self._sole is not None and self._sole.dtype == "string"
        self.formats = (
            *(codecs.JSON, codecs.JSON_LINES),
            *([codecs.CSV] if self._columns.usable else []),
            *(codecs.NPY, codecs.MSGPACK, codecs.FORM, codecs.MULTIPART),
            *([codecs.TEXT] if takes_text else []),
        )

    def read(self, body: Body) -> tuple[Feeds, Layout]:
        if body.format == codecs.JSON and len(body.data) <= _SHORT:
            return self.read_value(body.decode())
        if codecs.TEXT not in self.formats:
            body.expect_table()
        if body.format not in self.formats:
            raise body.unsupported(self.formats)
        if len(body.data) > _LONG and (found := self._columns.from_long_records(body, self._names, self._settings)):
            return self._checked(found[0], Layout(keyed=True, records=True, envelope=found[1]))
        return self.read_decoded(body, body.decode_numbers())

    def read_decoded(self, body: Body, value: Any) -> tuple[Feeds, Layout]:
        if body.format == codecs.CSV:
            return self._checked(self._columns.from_csv(value, self._allow_missing), Layout())
        if body.format == codecs.JSON_LINES:
            return self._checked(*self._records(value) if type(value[0]) is dict else self._lines(value))
        if body.format in (codecs.FORM, codecs.MULTIPART):
            upload = value.sole_upload()
            if upload and (self._sole or not value.keys() & self._ports.keys()):
                return self._upload(upload)
            value = {name: self._form_value(name, fields) for name, fields in value.items()}
        return self.read_value(value)

    def read_value(self, value: Any) -> tuple[Feeds, Layout]:
        if self._matrix and (found := self._matrix.read(value)):
            return found
        if type(value) is dict and len(value) > 1 and (feeds := self._columns.from_plain_records([value])):
            return self._narrowed(feeds), _ONE_RECORD
        envelope: str | None
        if is_frame := type(value) is dict and len(value) == 1 and (key := next(iter(value))) in self._frame_keys:
            value, envelope = self._frame(key, value[key]), "predictions"
        else:
            value, envelope = unwrap_unless_input(value, self._names)
        if type(value) is dict:
            value = self._columns.unpacked(value, self._names)
        if type(value) is dict:
            feeds, layout = self._object(value)
        elif type(value) is list and value and type(value[0]) is dict:
            feeds, layout = self._records(value)
        else:
            feeds, layout = self._bare(value)
        return self._checked(feeds, Layout(layout.keyed, layout.one_row, layout.records or is_frame, envelope))

    def _frame(self, key: str, value: Any) -> Any:
        """MLflow's two ways of sending a DataFrame. Both are answered with a record for each row."""
        if key == "dataframe_records" and type(value) is list:
            return value
        if key == "dataframe_records" or not (type(value) is dict and type(value.get("data")) is list):
            raise InputError(
                f'"{key}" must be ' + ("a list" if key == "dataframe_records" else 'an object with "data"')
            )
        names = value.get("columns")
        if type(names) is not list or names == list(range(len(names))):  # pandas' names for a frame that has none
            return value["data"]
        return split_columns(names, value["data"])

    def _upload(self, upload: "Field") -> tuple[Feeds, Layout]:
        body = upload.body(self._settings)
        if body.format in (codecs.FORM, codecs.MULTIPART):
            raise InputError("a form cannot hold another form")
        return self.read(body)

    def _bare(self, value: Any) -> tuple[Feeds, Layout]:
        if self._sole and not (self._sole.table and self._columns.is_whole_row(_row_length(value))):
            array, one_row = _with_batch_axis(self._columns, self._sole, value)
            return {self._sole.name: array}, Layout(one_row=one_row)
        if isinstance(value, np.ndarray) and value.ndim != 2:
            value = value.tolist()
        if not (self._columns.usable and _is_column(value) and len(value)):
            raise InputError(f"expected an object keyed by input name: {self._describe(self._ports)}")
        one_row = not _is_column(value[0])
        return self._columns.from_rows([value] if one_row else value), Layout(one_row=one_row)

    def _lines(self, rows: Any) -> tuple[Feeds, Layout]:
        if self._sole and not self._columns.is_whole_row(_row_length(rows[:1])):
            return {self._sole.name: _rows(self._columns, self._sole, rows)}, Layout()
        return self._bare([row if type(row) is list else [row] for row in rows] if type(rows) is list else rows)

    def _object(self, value: dict[Any, Any]) -> tuple[Feeds, Layout]:
        if self._sole and self._sole.dtype.startswith("map") and type(value.get(self._sole.name)) is not dict:
            value = {self._sole.name: value}
        elif self._names_features(value):
            if all(_is_column(value.get(name)) for name in self.features):
                return self._feature_columns(value), Layout(keyed=True)
            feeds, _ = self._records([value])
            return feeds, Layout(keyed=True, one_row=True)
        self._check_keys(value, self._ports, "input")
        if (sole := self._sole) and sole.table and row_width(sole) == 1 and _row_length(value[sole.name]) > 1:
            return {sole.name: _rows(self._columns, sole, value[sole.name])}, Layout(keyed=True)  # a flat column
        read = {name: _with_batch_axis(self._columns, port, value[name]) for name, port in self._ports.items()}
        one_row = {read[name][1] for name, port in self._ports.items() if port.shape}
        feeds = {name: array for name, (array, _) in read.items()}
        return feeds, Layout(keyed=True, one_row=one_row == {True})

    def _feature_columns(self, value: dict[Any, Any]) -> Feeds:
        self._check_keys(value, dict.fromkeys(self.features), "feature")
        first, count = self.features[0], len(value[self.features[0]])
        for name in self.features:
            if len(value[name]) != count:
                raise InputError(f"feature {name!r} has {len(value[name])} values, but {first!r} has {count}")
        return self._columns.from_columns(count, len(self.features), lambda column: value[self.features[column]])

    def _records(self, records: list[Any]) -> tuple[Feeds, Layout]:
        if feeds := self._columns.from_plain_records(records):
            return feeds, Layout(keyed=True, records=True)
        if self._columns.respelled(records[0]) is not records[0]:
            records = [self._columns.respelled(record) if type(record) is dict else record for record in records]
        by_feature = self._names_features(records[0])
        names = dict.fromkeys(self.features) if by_feature else self._ports
        for index, record in enumerate(() if have_keys(records, names) else records):
            if type(record) is not dict:
                raise InputError(f"record {index} is not an object, though the first is")
            self._check_keys(record, names, "feature" if by_feature else "input", f"record {index}: ")
        if by_feature:
            feeds = self._columns.from_columns(
                len(records), len(names), lambda column: list(map(itemgetter(self.features[column]), records))
            )
        else:
            feeds = {
                name: _rows(self._columns, port, [record[name] for record in records])
                for name, port in self._ports.items()
            }
        return feeds, Layout(keyed=True, records=True)

    def _names_features(self, record: Mapping[Any, Any]) -> bool:
        if not self.features or record.keys() == self._ports.keys():
            return False
        return not record.keys().isdisjoint(self.features) or record.keys().isdisjoint(self._ports)

    def _check_keys(self, given: Mapping[Any, Any], names: Mapping[str, Any], kind: str, where: str = "") -> None:
        if given.keys() == names.keys() or (self._columns.takes_extras and given.keys() >= names.keys()):
            return
        unknown, absent = [key for key in given if key not in names], [name for name in names if name not in given]
        if self._columns.takes_extras:  # then only a misspelling is worth a word
            unknown = [key for key in unknown[:_MOST_SUSPECTS] if nearest(str(key), absent)] or unknown
        problems = [unknown_name(kind, key, names) for key in unknown[:1]]
        if absent:
            problems.insert(0, f"missing {kind} {self._describe(absent) if kind == 'input' else listing(absent)}")
        raise InputError(where + "; ".join(problems))

    def _describe(self, names: Collection[str]) -> str:
        return ", ".join(f"{name!r} ({self._ports[name]})" for name in names)

    def _form_value(self, name: str, fields: "list[Field]") -> Any:
        if len(fields) > 1:
            return [self._form_value(name, [field]) for field in fields]
        body = fields[0].body(self._settings)
        if not fields[0].is_text:
            if body.format not in (codecs.JSON, codecs.JSON_LINES, codecs.NPY, codecs.MSGPACK):
                raise InputError(f"the file for input {name!r} must be JSON, JSON Lines, NPY or MessagePack")
            return body.decode()
        port = self._ports.get(name) or self._columns.port_of(name)
        text = body.text()
        if port is None:
            return text
        if port.dtype != "string" and text.lstrip().startswith(("[", "{")):
            return codecs.codec(codecs.JSON).parse(text.encode(), self._settings)
        try:
            return self._columns.from_field(port, text)
        except ValueError as error:
            raise InputError(f"input {name!r} expects {port.dtype}: {error}") from None

    def _checked(self, feeds: Feeds, layout: Layout) -> tuple[Feeds, Layout]:
        shapes = [feeds[name].shape for name in self._shaped]
        if shapes != self._last_good_shapes:
            self._check_shapes(feeds)
            self._last_good_shapes = shapes
        return self._narrowed(feeds), layout

    def _narrowed(self, feeds: Feeds) -> Feeds:
        if not self.float32_inputs:
            return feeds
        with np.errstate(over="ignore"):
            return feeds | {name: feeds[name].astype(np.float32) for name in self.float32_inputs}

    def _check_shapes(self, feeds: Feeds) -> None:
        sizes: dict[str, tuple[str, int]] = {}
        for name, port in self._ports.items():
            if port.shape is None:
                continue
            shape = feeds[name].shape
            if not _fits(shape, port):
                raise InputError(f"input {name!r} expects {port}, but got shape {list(shape)}")
            if 0 in shape[:1]:
                raise InputError(f"input {name!r} expects {port}, but got no rows")
            for axis, size in zip(port.shape, shape, strict=True):
                # ONNX says that axes of one name are equal; unequal, they could broadcast into a wrong answer.
                if type(axis) is str:
                    other, other_size = sizes.setdefault(axis, (name, size))
                    if other_size != size:
                        raise InputError(f"input {name!r} ({port}) has {axis} = {size}, but {other!r} has {other_size}")


def _columns_of(ports: tuple[Port, ...], config: Config, settings: Settings) -> Columns:
    kind = Columns
    if ports and ports[0].table:
        from emberlet.handlers.graph.table_columns import TableColumns, with_kinds

        kind, ports = TableColumns, with_kinds(ports, config.column_kinds)
    columns = kind(ports, config.features)
    if config.samples and columns.usable and not config.features:
        names = sample_header(config, settings, columns.width)
        if names and not (columns.header.names and columns.header.is_line(list(names), None)):
            with suppress(ModelError):  # the sample does not fit the model, as running it will show
                return kind(ports, names, from_sample=True)
    return columns


def _float32_inputs(ports: tuple[Port, ...], features: tuple[str, ...], config: Config) -> list[str]:
    """A table's columns that were float32 in training. A matrix is only if all of its columns were."""
    named = {name for name, kind in config.column_kinds.items() if kind == "float32"}
    table = ports[0].table if named and ports else ()
    if table and not any(column.name == ports[0].name for column in table):
        return [ports[0].name] if named.issuperset(features or (column.name for column in table)) else []
    numbers = {column.name for column in table if column.kind in ("number", "unknown")}
    return [port.name for port in ports if port.name in named & numbers]


def _is_column(value: Any) -> bool:
    return type(value) is list or (isinstance(value, np.ndarray) and value.ndim > 0)


def _row_length(value: Any) -> int:
    """Of a row, or of the first of several."""
    row = value[0] if _is_column(value) and len(value) and _is_column(value[0]) else value
    return len(row) if _is_column(row) else 0


def _fits(shape: tuple[int, ...], port: Port) -> bool:
    expected = port.shape or ()
    return len(shape) == len(expected) and all(
        size == wanted or type(wanted) is not int for size, wanted in zip(shape, expected, strict=False)
    )


def _convert(columns: Columns, port: Port, value: Any) -> Any:
    try:
        return columns.convert(port, value) if port.is_tensor else _container(port.dtype, value)
    except BadValue as error:
        raise InputError(f"input {port.name!r} expects {port}: {error}") from None


def _container(dtype: str, value: Any) -> Any:
    kind, _, inner = dtype[:-1].partition("<")
    if kind == "sequence" and type(value) is list:
        return [to_array(item, inner) for item in value]
    if kind != "map" or type(value) is not dict or not value:
        raise BadValue(f"send {'one object that is not empty' if kind == 'map' else 'a list'}")
    key_type, _, value_type = inner.partition(",")
    from emberlet.codecs.numbers import parse_number

    try:
        keys = [parse_number(key) if key_type != "string" and type(key) is str else key for key in value]
    except ValueError as error:
        raise BadValue(f"the key {error}") from None
    values = to_array(list(value.values()), value_type)
    if values.ndim != 1:
        raise BadValue("each key must have a single value")
    return dict(zip(to_array(keys, key_type).tolist(), values.tolist(), strict=True))


def _with_batch_axis(columns: Columns, port: Port, value: Any) -> tuple[Any, bool]:
    """The converted value, and whether it was one row that lacked the batch axis."""
    array = _convert(columns, port, value)
    if not port.shape or array.ndim == len(port.shape):
        return array, False
    if array.ndim == 0 and row_width(port) == 1:
        return array.reshape([1] * len(port.shape)), True
    if not _fits((1, *array.shape), port):
        advice = "; put each value in a list of its own" if array.ndim == 1 and row_width(port) == 1 else ""
        raise InputError(f"input {port.name!r} expects {port}, but got shape {list(array.shape)}{advice}")
    return array[np.newaxis], True


def _rows(columns: Columns, port: Port, rows: list[Any]) -> Any:
    """One value for each record. Scalars fill an input of shape [n, 1]."""
    if not port.is_tensor:
        raise InputError(f"input {port.name!r} is {port}, which takes one request at a time, not records")
    array = _convert(columns, port, rows)
    if port.shape and array.ndim == 1 and row_width(port) == 1:
        return array.reshape(-1, *[1] * (len(port.shape) - 1))
    return array
