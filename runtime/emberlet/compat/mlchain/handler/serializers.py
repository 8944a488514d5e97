"""ML-Chain's three serializers. What a format lacks travels as {"__type__": [id, payload]}."""

import json
import re
import sys
from base64 import b64decode, b64encode
from itertools import accumulate
from math import prod
from operator import mul
from types import ModuleType
from typing import Any

import numpy as np

from emberlet.codecs import MSGPACK, codec
from emberlet.codecs.json import check_limits
from emberlet.codecs.media import parse_media_type
from emberlet.codecs.values import is_from, simplify
from emberlet.compat.mlchain.handler.images import Allowance, Images
from emberlet.compat.mlchain.shim.exceptions import MlChainError, MLChainSerializationError
from emberlet.compat.mlchain.wire import SERIALIZERS
from emberlet.core.errors import InputError, PredictionError, brief, unknown_name
from emberlet.core.extras import requires_extra
from emberlet.settings import Settings

_SET, _BYTES, _IMAGE, _ARRAY, _COMPLEX = 0, 1, 15, 16, 18
_SCALARS: dict[int, Any] = {
    **dict(enumerate((np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32), 2)),
    **dict(enumerate((np.uint64, np.float32, np.float64, np.longdouble), 10)),
}
_SCALAR_IDS = {kind: number for number, kind in _SCALARS.items()}
_FLAT = frozenset({str, int, float, bool, type(None)})
_DTYPE = re.compile(r"[<>|=]?[biufcSUVMm]\d{1,9}(\[\w{1,12}\])?")  # never objects, whose bytes would be pointers
_BLOSC_HEADER_BYTES = 16
_FREE_ROWS_A_VALUE = 4  # enough for the shape (N, 1, 1, 1, 1)
PROJECT_LIMITS = Settings(max_request_mb=1024, max_nesting_levels=200)


def checked_name(name: str) -> str:
    if name not in SERIALIZERS:
        raise MLChainSerializationError(unknown_name("serializer", name, SERIALIZERS))
    return name


def encode(serializer: str, value: Any) -> bytes:
    if serializer == "json":
        return json.dumps(_wrap(value, binary=False)).encode()
    import msgspec

    packed = msgspec.msgpack.encode(_wrap(value, binary=True))
    return packed if serializer == "msgpack" else bytes(_blosc().compress(packed, 8))


def decode(serializer: str, data: bytes, images: Images) -> Any:
    settings = images.settings
    try:
        if serializer == "json":
            check_limits(data, settings)
            return json.loads(data.decode(), object_hook=lambda found: _restore(found, images))
        packed = data if serializer == "msgpack" else _decompress(data, images.allowance)
        return unwrap(codec(MSGPACK).decode(packed, parse_media_type(MSGPACK), settings), images)
    except ValueError as error:
        raise MLChainSerializationError(f"cannot read the {serializer} data: {error}") from None


def unwrap(value: Any, images: Images) -> Any:
    if type(value) is list:
        return value if _FLAT.issuperset(map(type, value)) else [unwrap(item, images) for item in value]
    if type(value) is dict:
        return _restore({key: unwrap(item, images) for key, item in value.items()}, images)
    return value


def _blosc() -> ModuleType:
    with requires_extra("mlchain", "the msgpack_blosc serializer"):
        import blosc
    module: ModuleType = blosc
    return module


def _decompress(frame: bytes, allowance: Allowance) -> bytes:
    if len(frame) < _BLOSC_HEADER_BYTES or int.from_bytes(frame[12:16], "little") != len(frame):
        raise InputError("it is not one whole Blosc frame")
    allowance.take_decompressed(int.from_bytes(frame[4:8], "little"))
    blosc = _blosc()
    try:
        return bytes(blosc.decompress(frame))
    except blosc.blosc_extension.error:
        raise InputError("its Blosc frame is damaged") from None


def _wrap(value: Any, *, binary: bool) -> Any:
    """Down to what the format itself has. `binary` is for MessagePack."""

    def wrapped(number: int, payload: Any) -> Any:
        return {"__type__": [number, _wrap(payload, binary=binary)]}

    def record(number: int, **fields: Any) -> Any:
        return {name.encode(): field for name, field in fields.items()} if binary else wrapped(number, fields)

    if type(value) in _FLAT:
        return value
    if isinstance(value, dict):
        return {key if type(key) in _FLAT else _key(key): _wrap(item, binary=binary) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value) if _FLAT.issuperset(map(type, value)) else [_wrap(item, binary=binary) for item in value]
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value) if binary else wrapped(_BYTES, b64encode(value).decode())
    if isinstance(value, np.ndarray) and not (value.dtype.hasobject or hasattr(value, "mask")):
        kind = "V" if value.dtype.kind == "V" else ""
        dtype = value.dtype.descr if kind else value.dtype.str
        return record(
            _ARRAY, nd=True, type=dtype, kind=kind.encode() if binary else kind, shape=value.shape, data=value.tobytes()
        )
    if isinstance(value, set | frozenset):
        return wrapped(_SET, list(value))
    if isinstance(value, complex | np.complexfloating):
        return record(_COMPLEX, complex=True, data=repr(complex(value)))
    if isinstance(value, float):
        return float(value)
    if number := _SCALAR_IDS.get(type(value)):
        return wrapped(number, float(value) if isinstance(value, np.floating) else value.item())
    if is_from(value, "PIL") and hasattr(value, "tobytes"):
        return wrapped(_IMAGE, [value.mode, value.size, value.tobytes()])
    if isinstance(value, MlChainError):
        raise value
    own = getattr(value, "to_json", None) or getattr(value, "dump_json", None)
    return _wrap(own() if callable(own) else simplify(value), binary=binary)


def _key(key: Any) -> Any:
    if isinstance(key, tuple | frozenset):
        raise PredictionError(f"the result has a {type(key).__name__} as a key, which cannot be sent")
    return key if isinstance(key, bytes) else simplify(key)


def _restore(found: dict[Any, Any], images: Images) -> Any:
    """A mapping whose own contents are already restored. One that is no wrapper stays as it is."""
    try:
        if b"nd" in found or b"complex" in found:
            return _from_record({key.decode(): field for key, field in found.items()}, images.allowance)
        if "__type__" not in found:
            return found
        match found["__type__"]:
            case [int(number), int() | float() as payload] if number in _SCALARS:
                return _SCALARS[number](payload)
            case [int(number), payload] if number in (_SET, _BYTES):
                return set(payload) if number == _SET else b64decode(payload)
            case [int(number), [mode, size, bytes(data)]] if number == _IMAGE:
                return images.from_raw(mode, size, data)
            case [int(number), bytes(file)] if number == _ARRAY:
                return images.array(file, unchanged=True)
            case [int(number), np.ndarray() as array] if number == _ARRAY:
                return array
            case [int(number), dict(fields)] if _ARRAY <= number <= _COMPLEX:
                return _from_record(fields, images.allowance)
            case [int(number), _] if _SET <= number <= _COMPLEX:
                raise InputError(f"a value of __type__ {number} has a payload of the wrong kind")
        return found
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError) as error:
        raise InputError(f"a wrapped value is malformed: {type(error).__name__} {brief(str(error), 120)}") from None


def _from_record(fields: dict[str, Any], allowance: Allowance) -> Any:
    if "complex" in fields:
        return complex(fields["data"])
    dtype, data, shape = _dtype(fields["type"]), fields["data"], fields["shape"] if fields["nd"] else []
    if not (len(shape) <= 64 and all(type(side) is int and 0 <= side < 2**63 for side in shape)):
        raise InputError(f"{brief(shape)} is not an array's shape")
    if prod(shape) * dtype.itemsize != len(data):
        raise InputError(f"an array of {dtype} with the shape {brief(shape)} does not fit its {len(data):,} bytes")
    if not len(data) and prod(filter(None, shape)) * dtype.itemsize > allowance.settings.max_request_bytes:
        raise InputError(f"an empty array with the shape {brief(shape)} is too wide: one row exceeds --max-request-mb")
    allowance.take_rows(max(0, sum(accumulate(shape[:-1], mul)) - _FREE_ROWS_A_VALUE * prod(shape)))
    array = np.frombuffer(data, dtype).reshape(shape)
    _check_characters(array)
    return array if fields["nd"] else array[()]


def _check_characters(array: np.ndarray) -> None:
    """NumPy takes any four bytes for a character, and Python then fails on reading it."""
    for name in array.dtype.names or ():
        _check_characters(array[name])
    if array.dtype.kind == "U" and array.size:
        codes = np.frombuffer(array.tobytes(), f"{array.dtype.str[0]}u4")
        if codes.max() > sys.maxunicode:
            raise InputError("an array of text holds a code that is no character")


def _dtype(described: Any) -> np.dtype[Any]:
    if isinstance(described, list):
        record = np.dtype([(name, _dtype(kind), *map(tuple, shape)) for name, kind, *shape in described])
        if not all(record[name].itemsize for name in record.names or ()):  # its shape could then be of any size
            raise InputError("a field of a structured array holds no bytes")
        return record
    if not _DTYPE.fullmatch(described):
        raise InputError(f"{brief(described)} is not an array's type")
    return np.dtype(str(described))


class Serializer:
    """The object that a project may use for itself."""

    name: str

    def encode(self, data: Any) -> bytes:
        try:
            return encode(self.name, data)
        except (PredictionError, TypeError, OverflowError) as error:
            raise MLChainSerializationError(f"{error}; a class can say how, with a to_json method") from None

    def decode(self, data: bytes) -> Any:
        return decode(self.name, bytes(data), Images(PROJECT_LIMITS))


class JsonSerializer(Serializer):
    name = "json"


class MsgpackSerializer(Serializer):
    name = "msgpack"


class MsgpackBloscSerializer(Serializer):
    name = "msgpack_blosc"
