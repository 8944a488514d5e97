"""NumPy's NPY format. Nothing is unpickled, and nothing is allocated on the header's word."""

import math
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from emberlet.codecs.footprint import POINTER_BYTES, STRING_BYTES, check_footprint
from emberlet.codecs.media import MediaType
from emberlet.core.errors import InputError, NotAcceptable
from emberlet.settings import Settings

_MAX_AXES = 32
_LONGEST_AXIS = 2**63


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool
    offset: int  # of the first value


def decode(data: bytes, media: MediaType, settings: Settings) -> np.ndarray:
    shape, dtype, fortran_order, offset = read_layout(data)
    if offset == len(data):
        raise InputError(f"the NPY array of shape {list(shape)} holds no values")
    if dtype.kind == "U":  # NumPy takes any 32 bits for a character, and fails only when they are used
        points = np.frombuffer(data, dtype.str[0] + "u4", offset=offset)
        if ((points > 0x10FFFF) | ((points >= 0xD800) & (points < 0xE000))).any():
            raise InputError("invalid NPY: a string is not Unicode text")
    if dtype.kind in "US":  # each becomes an object
        check_footprint(len(data) + math.prod(shape) * (STRING_BYTES + 3 * POINTER_BYTES), settings)
    array = np.frombuffer(data, dtype, offset=offset).reshape(shape, order="F" if fortran_order else "C")
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def read_layout(data: bytes) -> Layout:
    """What the header says, once it is known to agree with the bytes that follow."""
    stream = BytesIO(data)
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
    except Exception as error:  # the header is a Python literal, and its parser fails in many ways
        raise InputError(f"invalid NPY: {str(error)[:200]}") from None
    if dtype.kind not in "biufUS" or (dtype.kind == "f" and dtype.itemsize > 8):  # a long double differs by machine
        raise InputError(f"NPY of type {str(dtype)[:60]} is not read: send numbers, booleans or fixed-width strings")
    if len(shape) > _MAX_AXES:
        raise InputError(f"the NPY array has more than {_MAX_AXES} axes")
    if not all(type(size) is int and 0 <= size < _LONGEST_AXIS for size in shape):
        raise InputError("invalid NPY: its shape is not a list of sizes")
    declared, present = math.prod(shape) * dtype.itemsize, len(data) - stream.tell()
    if declared != present:
        raise InputError(f"invalid NPY: shape {list(shape)} of {dtype} takes {declared} bytes, but {present} follow")
    return Layout(shape, dtype, fortran_order, stream.tell())


def encode(value: Any) -> bytes:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind == "O":
        if not all(isinstance(item, str) for item in array.flat):
            raise NotAcceptable("this result is not one array, so it cannot be NPY; ask for application/json")
        array = array.astype(str)
    stream = BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()
