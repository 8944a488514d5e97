import os
import tempfile
from argparse import Namespace
from contextlib import chdir
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from emberlet.codecs.form import Field
from emberlet.compat.mlchain.choices import choose
from emberlet.compat.mlchain.command import _run_parser
from emberlet.compat.mlchain.handler.conversion import Conversion
from emberlet.compat.mlchain.handler.images import Images
from emberlet.compat.mlchain.handler.serializers import decode, encode
from emberlet.compat.mlchain.shim.config import Config as UserSettings
from emberlet.model.config import Config
from emberlet.settings import Settings, read_settings

LIMITS = Settings(max_request_mb=1, max_image_megapixels=1)


@dataclass
class Order:
    item: str
    count: int = 1


HINTS = (int, float, bool, str, bytes, list, dict, set, tuple, np.ndarray, Image.Image, Order, list[int], set[str])
HINTS += (dict[int, float], list[np.ndarray], list[Order], int | list[str] | None, dict[tuple, list])
_conversion = Conversion(Images(LIMITS), Config())


def convert(value, hint):
    _conversion.images.allowance.renew()
    return _conversion.convert(value, hint)


def _read(serializer, data):
    """What has been read can be sent back, and given to any hint."""
    value = decode(serializer, data, Images(LIMITS))
    encode(serializer, value)
    convert(value, HINTS[len(data) % len(HINTS)])


def json(data):
    _read("json", data)


def msgpack(data):
    _read("msgpack", data)


def msgpack_blosc(data):
    _read("msgpack_blosc", data)


def text_argument(data):
    if data:
        convert(data[1:].decode(errors="replace"), HINTS[data[0] % len(HINTS)])


def file_argument(data):
    if len(data) > 1:
        name = ("a.txt", "a.json", "a.csv", "a.npy", "a.png", "a")[data[1] % 6]
        convert(Field(data[2:], "", name), HINTS[data[0] % len(HINTS)])


@cache
def _project() -> tuple[tempfile.TemporaryDirectory, Namespace]:
    Path((folder := tempfile.TemporaryDirectory()).name, "server.py").touch()
    return folder, _run_parser().parse_args([])


def mlconfig(data):
    folder, typed = _project()
    Path(folder.name, "mlconfig.yaml").write_bytes(data)
    umask = os.umask(0o022)
    try:
        with chdir(folder.name):
            read_settings(choose(typed, {}).flags)
            UserSettings().load_config("mlconfig.yaml")
    finally:
        os.umask(umask)


Image.new("RGB", (2, 2)).save(_png := BytesIO(), "PNG")
_VALUES = (
    [{1, 2}, b"x", 1j, np.int8(1), np.longdouble(2), {"a": None}],
    *(np.eye(2, dtype=np.float32), np.array(["ab"]), np.zeros(2, [("a", "<f4", (2,)), ("b", "M8[s]")])),
    *(Image.new("L", (2, 1)), {"__type__": [16, _png.getvalue()]}),
)
_TEXTS = (b"1", b"[[1, 2], (3, 4.5)]", b"{'item': 'a', 1: {2}}", b"data:image/png;base64,iVBORw0KGgo=")
_FILES = (b"\x01[1]", b"\x02a,b\n1,2", b"\x04" + _png.getvalue())
SEEDS = {
    **{target: [encode(target.__name__, value) for value in _VALUES] for target in (json, msgpack, msgpack_blosc)},
    text_argument: [bytes([number]) + text for number in range(len(HINTS)) for text in _TEXTS],
    file_argument: [bytes([number]) + file for number in range(len(HINTS)) for file in _FILES],
    mlconfig: [
        b"name: a\nversion: 1\nport: 1\nhost: h\nbind: [':1', unix:s]\ncors_allow_origins: ['*']\napi_keys: [k]",
        b"wrapper: gunicorn\ngunicorn: {workers: 2, timeout: 1.5, umask: '022', max_requests: 3, loglevel: info}",
        b"entry_file: server.py\nmode: {default: a, env: {default: &x {b: {c: !!int 1}}, a: {<<: *x}}}\nsentry: {}",
    ],
}
