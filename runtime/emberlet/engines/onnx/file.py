"""Facts about an ONNX file that onnxruntime does not report.

They are read from the protobuf encoding directly, because the `onnx` package is slow to import and not in images.
The file is never mapped: if it were cut short meanwhile, the process would die.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from emberlet.core.errors import ModelError, brief

# Operators whose work or output size is set by an input's values, not by its shape.
_VALUE_DRIVEN = (
    b"AffineGrid BlackmanWindow CenterCropPad Col2Im ConstantOfShape DFT Expand HammingWindow HannWindow ImageDecoder "
    b"Loop MaxUnpool MelWeightMatrix OneHot Pad Range Resize STFT Tile Upsample"
).split()
# Operators that turn text into numbers or into the graph's own text, and those that can read any value unseen.
_READ_TEXT = set(
    b"CategoryMapper DictVectorizer Equal LabelEncoder OneHotEncoder RegexFullMatch TfIdfVectorizer".split()
)
_WITH_SUBGRAPHS = {b"If", b"Loop", b"Scan"}
_STRING_ELEMENTS = b"\x08\x08"  # a tensor type's first field
_NODE, _NODE_INPUT, _NODE_OUTPUT, _OP_TYPE = 1, 1, 2, 4
_OP_TYPE_TAG = b"\x22"  # NodeProto.op_type
_GRAPH, _INITIALIZER, _INPUT, _OUTPUT = 7, 5, 11, 12
_EXTERNAL_DATA, _KEY, _VALUE = 13, 1, 2
_NAME, _TYPE, _TENSOR_TYPE, _SHAPE = 1, 2, 1, 2
# Every way from a model to a tensor's external_data: for each kind of message, the kinds in its numbered fields.
_WAYS_TO_DATA = {
    "model": {_GRAPH: "graph", 25: "function"},
    "graph": {1: "node", _INITIALIZER: "tensor", 15: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {_EXTERNAL_DATA: "entry"},
}
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
_LOCATION = rb"(?s)\x0a\x08location\x12(?=(.{1,1026}))"  # an external_data entry, up to its value's length
_CHUNK_BYTES, _LONGEST_MATCH = 1 << 20, 2048
_LONGEST_HEAD = 20  # of a field: its tag, and its length or value
_ATTRIBUTE, _DOMAIN = 5, 7
_INT, _TENSOR, _INTS = 3, 5, 8  # an attribute's values
_DIMS, _DATA_TYPE, _TENSOR_NAME, _RAW_DATA = 1, 2, 8, 9
_ELEMENTS = {1: ("f", 4), 6: ("i", 5), 7: ("q", 7)}  # float, int32, int64: struct's code, and the field if not raw
_MOST_ITEMS = 16  # of a constant that could be a shape, axes or pads


class Constant(NamedTuple):
    rank: int
    items: tuple[float, ...] | None  # only of a scalar or a short vector


class Node(NamedTuple):
    operator: str
    domain: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]  # a Constant, or a tuple of its integers


class _Bytes:
    """Slices of an open file."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def __len__(self) -> int:
        return os.fstat(self._stream.fileno()).st_size

    def __getitem__(self, span: slice) -> bytes:
        self._stream.seek(span.start)
        return self._stream.read(span.stop - span.start)

    def search(self, pattern: bytes) -> Iterator[re.Match[bytes]]:
        for start in range(0, len(self), _CHUNK_BYTES):
            matches = re.finditer(pattern, self[start : start + _CHUNK_BYTES + _LONGEST_MATCH])
            yield from (match for match in matches if match.start() < _CHUNK_BYTES)


def has_value_driven_operators(file: Path) -> bool:
    return _has_operator(file, b"|".join(re.escape(bytes([len(name)]) + name) for name in _VALUE_DRIVEN))


def has_operators_for_nan(file: Path) -> bool:
    """With none of these, a graph has no way to treat NaN as a case of its own."""
    return _has_operator(file, rb"[\x05-\x16](?:IsNaN|Imputer|TreeEnsemble|LabelEncoder|Equal|Where)")


def _has_operator(file: Path, pattern: bytes) -> bool:
    """Searches the bytes, so subgraphs and functions count too."""
    with _opened(file) as data:
        return any(data.search(_OP_TYPE_TAG + b"(?:" + pattern + b")"))


def passes_text_on(file: Path) -> bool:
    """Whether the text of a string input can reach an output."""
    with _opened(file) as data:
        whole = range(len(data))
        inputs = _messages(data, whole, _GRAPH, _INPUT)
        reached = {name for each in inputs if not _is_numeric(data, each) for name in _contents(data, each, _NAME)}
        for node in _messages(data, whole, _GRAPH, _NODE):  # each comes after those that feed it
            operator, sources = set(_contents(data, node, _OP_TYPE)), set(_contents(data, node, _NODE_INPUT))
            if operator & _WITH_SUBGRAPHS or (sources & reached and not operator & _READ_TEXT):
                reached.update(_contents(data, node, _NODE_OUTPUT))
        outputs = _messages(data, whole, _GRAPH, _OUTPUT)
        return any(set(_contents(data, each, _NAME)) & reached and not _is_numeric(data, each) for each in outputs)


def _is_numeric(data: _Bytes, value: range) -> bool:
    types = _messages(data, value, _TYPE, _TENSOR_TYPE)
    return any(data[tensor.start : tensor.start + 2] != _STRING_ELEMENTS for tensor in types)


def read_graph(file: Path) -> tuple[dict[str, Constant], list[Node], list[str]]:
    """The main graph's initializers, nodes and output names, without its weights."""

    def texts(span: range, *path: int) -> list[str]:
        return [text.decode(errors="replace") for text in _contents(data, span, *path)]

    def attribute(span: range) -> Any:
        tensor = next(_messages(data, span, _TENSOR), None)
        return _integers(data, span, _INT, _INTS) if tensor is None else _constant(data, tensor)

    def node(span: range) -> Node:
        domain = "".join(texts(span, _DOMAIN))
        found = () if domain == "ai.onnx.ml" else _messages(data, span, _ATTRIBUTE)  # a forest's would take seconds
        attributes = {"".join(texts(each, _NAME)): attribute(each) for each in found}
        operator = "".join(texts(span, _OP_TYPE))
        return Node(operator, domain, texts(span, _NODE_INPUT), texts(span, _NODE_OUTPUT), attributes)

    with _opened(file) as data:
        whole = range(len(data))
        initializers = _messages(data, whole, _GRAPH, _INITIALIZER)
        constants = {"".join(texts(each, _TENSOR_NAME)): _constant(data, each) for each in initializers}
        return constants, list(map(node, _messages(data, whole, _GRAPH, _NODE))), texts(whole, _GRAPH, _OUTPUT, _NAME)


def _constant(data: _Bytes, tensor: range) -> Constant:
    shape = _integers(data, tensor, _DIMS)
    is_short = len(shape) <= 1 and prod(shape) <= _MOST_ITEMS
    if not is_short or (kind := sum(_integers(data, tensor, _DATA_TYPE))) not in _ELEMENTS:
        return Constant(len(shape), None)
    code, field = _ELEMENTS[kind]
    packed = (_RAW_DATA, field) if code == "f" else (_RAW_DATA,)
    raw = b"".join(each for number in packed for each in _contents(data, tensor, number))
    is_raw = len(raw) == prod(shape) * struct.calcsize(code)
    items = struct.unpack(f"<{prod(shape)}{code}", raw) if is_raw else _integers(data, tensor, field)
    return Constant(len(shape), items if len(items) == prod(shape) else None)


def _integers(data: _Bytes, span: range, *numbers: int) -> tuple[int, ...]:
    """The values of those fields, packed or not."""
    found = []
    for number, field in _fields(data, span, with_varints=True):
        encoded, position = data[field.start : field.stop] if number in numbers else b"", 0
        while position < len(encoded):
            value, position = _varint(encoded, position)
            found.append(value - (value >> 63 << 64))
    return tuple(found)


def scalar_names(file: Path) -> set[str]:
    """The graph's inputs and outputs that declare a shape with no axes."""
    with _opened(file) as data:
        return {
            name.decode()
            for side in (_INPUT, _OUTPUT)
            for value in _messages(data, range(len(data)), _GRAPH, side)
            for name in _contents(data, value, _NAME)
            if any(not shape for shape in _messages(data, value, _TYPE, _TENSOR_TYPE, _SHAPE))
        }


def input_names(file: Path) -> set[str]:
    """Of those that a caller must give. Old files list their weights as inputs too."""
    with _opened(file) as data:
        inputs, weights = (
            {name.decode() for name in _contents(data, range(len(data)), _GRAPH, *fields)}
            for fields in ((_INPUT, _NAME), (_INITIALIZER, _TENSOR_NAME))
        )
    return inputs - weights


def weight_files(file: Path) -> set[Path]:
    """Those that the main graph's weights are in, apart from `file` itself."""
    with _opened(file) as data:
        entries = _messages(data, range(len(data)), _GRAPH, _INITIALIZER, _EXTERNAL_DATA)
        return {file.parent / name for name in _locations(data, entries)}


def data_files(file: Path) -> list[Path]:
    """All in its folder that hold its tensors. Searches the bytes, since parsing a large forest takes seconds."""
    names = set()
    with suppress(ModelError), _opened(file) as data:
        for match in data.search(_LOCATION):
            length, start = _varint(match[1], 0)
            names.add(os.path.normpath(os.fsdecode(match[1][start : start + length])))
    found = (name for name in sorted(names) if os.path.isfile(file.parent / name) and ".." not in Path(name).parts)
    return [file.parent / name for name in found if not _escapes(file, name)]


def check_data_stays_in_folder(file: Path) -> None:
    """A graph can name any file as a tensor's data, and then give its bytes to callers."""
    with _opened(file) as data:
        for name in sorted(_locations(data, _all_data_entries(data))):
            if _escapes(file, name):
                raise ModelError(f"{file.name} has external data at {brief(name, 200)}, which escapes its folder")


def _escapes(file: Path, name: str) -> bool:
    folders = file.parent.resolve(), file.resolve().parent  # in Hugging Face's cache, both files are links
    return os.path.isabs(name) or not any(map(Path(os.path.realpath(file.parent / name)).is_relative_to, folders))


@contextmanager
def _opened(file: Path) -> Iterator[_Bytes]:
    try:
        with file.open("rb") as stream:
            if not len(data := _Bytes(stream)):
                raise ValueError("it is empty")
            yield data
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot load {file.name} as ONNX: {error}") from None


def _all_data_entries(data: _Bytes) -> Iterator[range]:
    waiting = [("model", range(len(data)))]
    while waiting:
        kind, span = waiting.pop()
        if ways := _WAYS_TO_DATA.get(kind):
            waiting += [(ways[number], field) for number, field in _fields(data, span) if number in ways]
        else:
            yield span


def _locations(data: _Bytes, entries: Iterator[range]) -> set[str]:
    located = (entry for entry in entries if b"location" in _contents(data, entry, _KEY))
    return {os.fsdecode(value) for entry in located for value in _contents(data, entry, _VALUE)}


def _contents(data: _Bytes, span: range, *path: int) -> Iterator[bytes]:
    return (data[field.start : field.stop] for field in _messages(data, span, *path))


def _messages(data: _Bytes, span: range, number: int, *deeper: int) -> Iterator[range]:
    """Where the fields at a path of field numbers lie."""
    for found, field in _fields(data, span):
        if found == number:
            yield from _messages(data, field, *deeper) if deeper else [field]


def _fields(data: _Bytes, span: range, *, with_varints: bool = False) -> Iterator[tuple[int, range]]:
    """A message's length-delimited fields, by number."""
    position, stop = span.start, span.stop
    while position < stop:
        head = data[position : min(position + _LONGEST_HEAD, stop)]
        tag, used = _varint(head, 0)
        after_tag = position + used
        if (kind := tag & 7) in (_VARINT, _DELIMITED):
            value, used = _varint(head, used)
            length = value if kind == _DELIMITED else 0
        else:
            length = _FIXED_BYTES.get(kind, stop)
        start = position + used
        if start + length > stop or tag >> 32:
            raise ValueError(f"its protobuf is damaged or cut short at byte {position}")
        position = start + length
        if kind == _DELIMITED:
            yield tag >> 3, range(start, position)
        elif kind == _VARINT and with_varints:
            yield tag >> 3, range(after_tag, position)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("its protobuf is damaged or cut short")
