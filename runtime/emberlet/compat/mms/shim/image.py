"""`mms.utils.mxnet.image`. Arrays are MXNet's NDArrays."""

import base64
import io
from typing import Any

from emberlet.compat.mms.handler.inputs import check_pixels
from emberlet.engines.mxnet_shim import import_mxnet


def read(buf: bytes | bytearray, flag: int = 1, to_rgb: bool = True, out: Any = None) -> Any:
    """Height, width and channels, as uint8. `flag` 0 is grey."""
    if isinstance(buf, bytes | bytearray):
        check_pixels(buf)
    return import_mxnet().image.imdecode(buf, flag, to_rgb, out)


def resize(src: Any, new_width: int, new_height: int, interp: int = 2) -> Any:
    return import_mxnet().image.imresize(src, new_width, new_height, interp)


def fixed_crop(src: Any, x0: int, y0: int, w: int, h: int, size: Any = None, interp: int = 2) -> Any:
    return import_mxnet().image.fixed_crop(src, x0, y0, w, h, size, interp)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    return import_mxnet().image.color_normalize(src.astype("float32"), mean, std)


def transform_shape(img_arr: Any, dim_order: str = "NCHW") -> Any:
    """Makes a batch of one from an HWC image."""
    _check_order(dim_order, "NCHW", "NHWC")
    return (img_arr.transpose((2, 0, 1)) if dim_order == "NCHW" else img_arr).expand_dims(0)


def write(img_arr: Any, flag: int = 1, format: str = "jpeg", dim_order: str = "CHW") -> str:
    """An image file, in base64."""
    from PIL import Image

    _check_order(dim_order, "CHW", "HWC")
    pixels = (img_arr.transpose((1, 2, 0)) if dim_order == "CHW" else img_arr).astype("uint8").asnumpy()
    file = io.BytesIO()
    Image.fromarray(pixels if flag == 1 else pixels.reshape(pixels.shape[:2])).save(file, format)
    return base64.b64encode(file.getvalue()).decode()


def _check_order(order: str, *known: str) -> None:
    if not any(order in each for each in known):  # as in MMS, a part of one will do
        raise AssertionError(f"dim_order must be {' or '.join(known)}, not {order!r}")
