"""The Open Inference Protocol's tensors, as JSON or in its binary extension."""

import math
import struct
from contextlib import suppress
from typing import Any

import numpy as np

from emberlet.codecs.values import Records
from emberlet.core.errors import InputError, brief, unknown_name
from emberlet.handlers.arrays import BadValue, to_array
from emberlet.protocols.bodies import base64_text, dumps

DTYPES = {"BOOL": "bool", "BYTES": "string", "FP16": "float16", "FP32": "float32", "FP64": "float64"} | {
    f"{kind.upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}

_MOST_AXES = 32
_LENGTH = struct.Struct("<I")


def read_tensor(
    tensor: dict[str, Any], raw: memoryview | None, body_bytes: int, *, is_table: bool = False
) -> np.ndarray:
    """`raw` is its part of the binary data, if it has one. A BYTES tensor holds text from JSON, and otherwise bytes."""
    datatype, shape = tensor.get("datatype"), tensor.get("shape")
    if type(datatype) is not str or datatype not in DTYPES:
        raise InputError(unknown_name("datatype", datatype, DTYPES))
    if type(shape) is not list or len(shape) > _MOST_AXES or any(type(size) is not int or size < 0 for size in shape):
        raise InputError(f"its shape must be a list of sizes, not {brief(shape)}")
    if math.prod(filter(None, shape)) > body_bytes:  # also where one axis is empty, and another would fill the memory
        raise InputError(f"its shape, {brief(shape)}, is larger than the body")
    count, dtype = math.prod(shape), DTYPES[datatype]
    if (raw is None) == (tensor.get("data") is None):
        raise InputError('it must have either "data" or the parameter binary_data_size')
    if raw is None:
        try:
            array = to_array(tensor["data"], dtype)
        except BadValue:
            if not is_table:
                raise
            array = np.array(tensor["data"], object)  # a column of any type may have gaps; its cells are read later
        if array.ndim > 1 and list(array.shape) != shape:
            raise InputError(f"its shape is {shape}, but its data is nested as {list(array.shape)}")
    elif dtype == "string":
        array = np.array(_split(raw, count), object)
    elif len(raw) != (size := count * np.dtype(dtype).itemsize):
        raise InputError(f"{datatype} {shape} takes {size} bytes, but binary_data_size is {len(raw)}")
    elif dtype == "bool":
        array = np.frombuffer(raw, np.uint8) != 0
    else:
        array = np.frombuffer(raw, np.dtype(dtype).newbyteorder("<")).astype(dtype)  # an aligned copy
    if array.size != count:
        raise InputError(f"its shape is {shape}, but it has {array.size} values")
    return array.reshape(shape)


def write_tensor(name: str, value: Any, *, binary: bool) -> tuple[dict[str, Any], bytes]:
    """The tensor's JSON, and its binary data."""
    array, parameters = _as_tensor(value)
    datatype = DATATYPES.get(array.dtype.name, "BYTES")
    tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
    raw, flat = b"", array.ravel()
    if datatype == "BYTES":
        items = [item if type(item) is bytes else str(item).encode() for item in flat.tolist()]
        if binary:
            raw = b"".join(_LENGTH.pack(len(item)) + item for item in items)
        else:
            try:
                tensor["data"] = [item.decode() for item in items]
            except UnicodeDecodeError:
                tensor["data"], parameters = list(map(base64_text, items)), {"content_type": "base64"}
    elif binary:
        raw = flat.astype(flat.dtype.newbyteorder("<"), copy=False).tobytes()
    else:
        tensor["data"] = flat
    if binary:
        parameters["binary_data_size"] = len(raw)
    return tensor | ({"parameters": parameters} if parameters else {}), raw


def _split(raw: memoryview, count: int) -> list[bytes]:
    items, position = list[bytes](), 0
    while position < len(raw):
        if len(items) == count:
            raise InputError(f"its binary data has more than the {count} values of its shape")
        start = position + _LENGTH.size
        position = start + (_LENGTH.unpack_from(raw, position)[0] if start <= len(raw) else 0)
        if position > len(raw):
            raise InputError(f"element {len(items)} runs past its binary_data_size")
        items.append(bytes(raw[start:position]))
    return items


def _as_tensor(value: Any) -> tuple[np.ndarray, dict[str, Any]]:
    """What fits no tensor goes as JSON texts, one for each item."""
    if isinstance(value, np.ndarray):
        return value, {}
    if type(value) is Records:
        return np.stack(list(value.columns.values()), axis=1), {"labels": dumps(list(value.columns)).decode()}
    items = value if type(value) is list else [value]
    if items and all(type(item) is bytes for item in items):
        return np.array(items, object), {}
    with suppress(BadValue):
        if not items or any(item is not None for item in items):
            return to_array(items, None), {}
    if items and _are_score_maps(items):  # as scikit-learn's classifiers give in ONNX
        scores = np.array([[item[label] for label in items[0]] for item in items])
        return scores, {"labels": dumps(list(items[0])).decode()}
    return np.array([dumps(item) for item in items], object), {"content_type": "json"}


def _are_score_maps(items: list[Any]) -> bool:
    return all(
        type(item) is dict and item.keys() == items[0].keys() and set(map(type, item.values())) == {float}
        for item in items
    )
