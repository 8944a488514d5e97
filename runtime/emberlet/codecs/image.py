"""Images, through Pillow."""

import binascii
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any, cast

from PIL import Image, ImageOps, UnidentifiedImageError

from emberlet.core.errors import EmberletError, InputError, RequestTooLarge
from emberlet.settings import Settings

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")  # not all of Pillow's: some start other programs
_EXIF, _HIDDEN_EXIF = b"Exif\0\0", b"Exi_\0\0"


def decode_image(data: bytes | str, settings: Settings) -> Image.Image:
    """Takes a file's bytes, base64 or a data URL, and turns the picture upright."""
    with opening(data, settings) as image:
        image.load()
        turn_upright(image)
    return image


def decode_reduced(data: bytes | str, settings: Settings, least_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """As `decode_image`, but a JPEG may come at a half, a quarter or an eighth of its size. Also gives that in full."""
    with opening(data, settings) as image:
        width, height = image.size
        image.draft(None, (least_side, least_side))
        image.load()
        stored = image.size
        turn_upright(image)
    return image, (width, height) if image.size == stored else (height, width)


def turn_upright(image: Image.Image) -> None:
    """The pixels must be loaded. An odd EXIF block is no reason to refuse them."""
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except MemoryError:
        raise
    except Exception:  # in reading the block, or in writing it back once the picture is turned
        for key in ("exif", "Raw profile type exif"):
            image.info.pop(key, None)


@contextmanager
def opening(data: bytes | str, settings: Settings, more_formats: tuple[str, ...] = ()) -> Iterator[Image.Image]:
    """The image, with its size checked and no pixel read yet. A fault in reading it is the caller's."""
    limit, formats = int(settings.max_image_megapixels * 1e6), _FORMATS + more_formats
    too_large = RequestTooLarge(f"the image exceeds {limit / 1e6:g} megapixels (--max-image-megapixels)")
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limit)
    try:
        image = _open(_from_base64(data) if isinstance(data, str) else data, formats)
        if image.width * image.height > limit:
            raise too_large
        yield image
    except (EmberletError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"expected an image ({', '.join(formats)})") from None
    except Exception as error:  # Pillow's readers fail in many ways
        raise InputError(f"the image is damaged: {str(error)[:200]}") from None


def _open(file: bytes, formats: tuple[str, ...]) -> Image.Image:
    try:
        return Image.open(BytesIO(file), formats=formats)
    except UnidentifiedImageError:
        if _EXIF not in file:
            raise
    # Pillow looks for a JPEG's resolution as it opens it, and gives up on some odd values.
    image: Any = Image.open(BytesIO(file.replace(_EXIF, _HIDDEN_EXIF, 1)), formats=("JPEG",))
    for _, segment in image.applist:
        if segment.startswith(_HIDDEN_EXIF):
            image.info["exif"] = _EXIF + segment.removeprefix(_HIDDEN_EXIF)
    return cast(Image.Image, image)


def as_seen(image: Image.Image, mode: str) -> Image.Image:
    """The picture in 8-bit `RGB` or `L`, as it looks on a white page."""
    if image.mode in ("I", "F"):
        raise InputError("the image has signed or 32-bit pixels, whose range is unknown; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255, which leaves nearly all of it white
        import numpy as np

        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    try:
        if image.has_transparency_data:  # the colour of a transparent pixel is whatever its encoder left there
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == mode else image.convert(mode)
    except ValueError:
        raise InputError(f"an image in {image.mode} colours cannot be read; save it as RGB") from None


def _from_base64(text: str) -> bytes:
    encoded = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return b64decode("".join(encoded.split()), validate=True)
    except (binascii.Error, ValueError):
        raise InputError("expected an image in base64; paths and URLs are never opened") from None


def encode_image(image: Image.Image, media_type: str) -> bytes:
    name = media_type.removeprefix("image/").upper()
    keeps_mode = image.mode in (("RGB", "L") if name == "JPEG" else ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"))
    stream = BytesIO()
    (image if keeps_mode else image.convert("RGB")).save(stream, name)
    return stream.getvalue()
