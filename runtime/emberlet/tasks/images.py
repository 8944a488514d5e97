"""Photos, as the pixels that a graph takes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from random import Random
from typing import Any

import numpy as np
from PIL import Image

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.image import as_seen, decode_image, decode_reduced
from emberlet.core.errors import InputError, ModelError, brief
from emberlet.core.messages import Cancellation
from emberlet.core.signature import Port, Signature
from emberlet.handlers.base import Schema
from emberlet.model.folder import ModelFolder
from emberlet.settings import Settings
from emberlet.tasks.options import Options
from emberlet.tasks.parts import Row
from emberlet.tasks.processors import Keys, published_keys

_BASE64_START = re.compile(rb"data:|[A-Za-z0-9+/ \r\n]{24}")
_FORM_START = re.compile(rb"(inputs|top_k|raw_scores|function_to_apply)=")
_MAX_RESIZED_AREA = 16  # times the crop's area
_ACTIVATION_BYTES_PER_BYTE = 100  # about what ResNet-50 makes of an image
_GREY_DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
_HOW_TO_DESCRIBE = (
    'Describe its input under [image] in emberlet.toml, with at least size and scale ("1/255" for pixels from 0 to 1, '
    "or 1 for 0 to 255), and the mean and std that it was trained with"
)


class ImagePreprocessor:
    batch_size = 8  # on a CPU more is no quicker, and takes memory
    padded_length: int | None = None
    can_pad = False
    formats: tuple[str, ...] = ("image/jpeg", "image/png", "image/webp", codecs.BYTES)
    ports: tuple[Port, ...] = (Port("image", "string", (None,)),)
    info: Mapping[str, Any] = {}
    example = f'{{"inputs": "{_GREY_DOT}"}}'

    def __init__(self, model: ModelFolder, signature: Signature, preloaded: object, settings: Settings) -> None:
        self._settings = settings
        self._port = port = _sole_input(signature)
        _, *axes = port.shape or (None,) * 4
        self._channels_last = axes[0] not in (1, 3) and axes[2] in (1, 3)
        channels, *fixed = (axes[2], *axes[:2]) if self._channels_last else axes
        keys = _keys(model, port, fixed)
        self._height, self._width = size = _pair(keys["size"])
        if any(type(axis) is int and axis != side for axis, side in zip(fixed, size, strict=True)):
            raise ModelError(f"the images' size is {size}, but input {port.name!r} is {port}: set size under [image]")
        self._resize = keys.get("resize", size)
        if any(side < least for side, least in zip(_pair(self._resize), size, strict=True)):
            raise ModelError(f"resize is {self._resize}, which is too small to crop {size} from")
        # At twice the size, the resize still does most of the smoothing, as it did in training.
        self._least_side = 2 * max(_pair(self._resize)) if keys.get("reduced_decoding") else None
        self._resample = Image.Resampling[keys.get("resample", "bilinear").upper()]
        self._rounds_crop_down = keys.get("rounds_crop_down", False)
        self._reversed = keys.get("channel_order") == "bgr"

        mean, std = (np.reshape(keys.get(*default), (-1, 1, 1)) for default in (("mean", 0), ("std", 1)))
        if type(channels) is not int:
            channels = 1 if keys.get("mean") == [mean.item(0)] else 3
        if channels not in (1, 3) or max(len(mean), len(std)) > channels:
            raise ModelError(f"input {port.name!r} is {port}, which does not fit RGB, grey, or the mean and std")
        scale = 1 / 255 if keys["scale"] == "1/255" else keys["scale"]
        if np.abs(mean).max() > 255 * scale:
            raise ModelError(f"mean is {keys['mean']}, but after scale no pixel is above {255 * scale:g}")
        self._factor, self._offset = (scale / std).astype(np.float32), (mean / std).astype(np.float32)
        self._channels = channels
        self.row_bytes = self._height * self._width * channels + 512
        self.item_schema: Schema = {"type": "string", "contentEncoding": "base64", "contentMediaType": "image/*"}

    def item_of(self, body: Body) -> bytes | str | None:
        # Under curl's default type, base64 and some WebP files look like a form.
        is_unlabelled = body.is_guess and body.format != codecs.JSON and not _FORM_START.match(body.data)
        if not (is_unlabelled or body.format.startswith(("image/", "application/x-image", codecs.TEXT))):
            return None
        if not _BASE64_START.match(body.data):
            return body.data
        return body.data.decode("latin-1").strip().replace(" ", "+")  # a form reads an unescaped + as a space

    def rows_of(self, item: Any, options: Options, cancellation: Cancellation | None) -> Iterator[Row]:
        yield from self.rows([item])

    def rows(self, items: Sequence[Any]) -> list[Row]:
        return [Row(self._pixels(item)) for item in items]

    def activation_bytes(self, length: int) -> int:
        return self.row_bytes * _ACTIVATION_BYTES_PER_BYTE

    def trial_rows(self) -> list[Row]:
        shape = (self._height, self._width, self._channels)
        noise = np.frombuffer(Random(0).randbytes(prod(shape)), np.uint8).reshape(shape)
        extremes = (0, 255) if self._port.dtype == "uint8" else (-5000, 5000)
        return [Row(noise), *(Row(np.broadcast_to(level, shape)) for level in extremes)]

    def rows_of_one_length(self) -> tuple[list[Row], list[Row]]:
        noise, *extremes = self.trial_rows()
        return [noise, Row(noise.data[::-1] // 2), Row(255 - noise.data[:, ::-1] // 8)], extremes

    def feeds(self, rows: Sequence[Row]) -> dict[str, np.ndarray]:
        batch = np.stack([row.data for row in rows]).transpose(0, 3, 1, 2)
        if self._reversed:
            batch = batch[:, ::-1]
        if self._port.dtype != "uint8":
            batch = batch.astype(np.float32, order="K" if self._channels_last else "C")
            batch *= self._factor
            batch -= self._offset
        batch = batch.transpose(0, 2, 3, 1) if self._channels_last else batch
        return {self._port.name: np.ascontiguousarray(batch, self._port.dtype)}

    def _pixels(self, item: Any) -> np.ndarray:
        file = item["b64"] if type(item) is dict and item.keys() == {"b64"} else item
        if type(file) not in (bytes, str):
            raise InputError(
                f'expected an image, as the body, an upload or {{"inputs": BASE64}}, but got {brief(item)}'
            )
        if self._least_side:
            image, size = decode_reduced(file, self._settings, self._least_side)
        else:
            size = (image := decode_image(file, self._settings)).size
        image = as_seen(image, "RGB" if self._channels == 3 else "L")
        return np.asarray(self._resize_and_crop(image, size)).reshape(self._height, self._width, -1)

    def _resize_and_crop(self, image: Image.Image, full_size: tuple[int, int]) -> Image.Image:
        if type(self._resize) is int:
            width, height = (int(self._resize * side / min(full_size)) for side in full_size)
        else:
            height, width = self._resize
        # With an odd number of pixels to spare, transformers and torchvision put the crop one pixel apart.
        halve = int if self._rounds_crop_down else round
        left, top = halve((width - self._width) / 2), halve((height - self._height) / 2)
        right, bottom = left + self._width, top + self._height
        is_reduced = image.size != full_size
        if not is_reduced and width * height <= _MAX_RESIZED_AREA * self._width * self._height:
            return image.resize((width, height), self._resample).crop((left, top, right, bottom))
        # Resizing only the crop is quicker, and the same but for rounding. All of a thin strip could take gigabytes.
        box = (left / width * image.width, top / height * image.height)
        ends = (right / width * image.width, bottom / height * image.height)
        return image.resize((self._width, self._height), self._resample, (*box, *ends))


def _sole_input(signature: Signature) -> Port:
    port, *others = signature.inputs
    holds_pixels = port.dtype == "uint8" or port.dtype.startswith("float")
    if others or not holds_pixels or (port.shape is not None and len(port.shape) != 4):
        found = ", ".join(f"{port.name!r} ({port})" for port in signature.inputs)
        raise ModelError(f"image-classification needs one input of floats or uint8 with four axes, not {found}")
    return port


def _keys(model: ModelFolder, port: Port, fixed_size: list[Any]) -> Keys:
    """[image] in emberlet.toml overrides the publisher's files, which override the graph's input shape."""
    own = dict(model.config.task_tables.get("image", {}))
    try:
        published = published_keys(model)
    except ModelError as error:
        if not {"size", "scale"} <= own.keys():
            raise ModelError(f"{error}. {_HOW_TO_DESCRIBE}") from None
        published = {}
    if published and "size" in own and "resize" not in own:
        size = _pair(published["size"])
        if _pair(own["size"]) != size and published.pop("resize") != size:
            raise ModelError("size differs from the publisher's, who resizes and then crops: set resize as well")
    keys = ({"size": fixed_size} if all(type(side) is int for side in fixed_size) else {}) | published | own
    if port.dtype == "uint8":
        if own.get("scale", 1) != 1 or own.keys() & {"mean", "std"}:
            raise ModelError(f"input {port.name!r} is uint8, so it takes pixels with no scale, mean or std")
        keys |= {"scale": 1, "mean": 0, "std": 1}
    if absent := [key for key in ("size", "scale") if key not in keys]:
        raise ModelError(f"none of its files gives the {' or '.join(absent)} of its images. {_HOW_TO_DESCRIBE}")
    return keys


def _pair(sides: int | list[int]) -> list[int]:
    return [sides, sides] if isinstance(sides, int) else sides
