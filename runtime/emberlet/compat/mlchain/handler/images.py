"""Image files as the arrays that OpenCV gave ML-Chain's projects, and as Pillow's images, within a call's limits."""

from typing import TYPE_CHECKING, Any

import numpy as np

from emberlet.codecs.literal import LONGEST_LITERAL
from emberlet.core.errors import InputError, RequestTooLarge
from emberlet.settings import Settings

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_ROWS_WITHOUT_DATA = 1_000_000
_MAX_LITERAL_CHARACTERS = 5 * LONGEST_LITERAL
_MORE_FORMATS = ("JPEG2000", "PPM", "SUN")
_STARTS = (
    *(b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF", b"BM", b"II*\0", b"MM\0*"),
    *(b"\0\0\0\x0cjP", b"\x59\xa6\x6a\x95", *(b"P%d%c" % (kind, space) for kind in range(1, 7) for space in b" \r\n")),
)
_AVIF_BRANDS = (b"avif", b"avis")
_TIFF = (b"II*\0", b"MM\0*")


class Allowance:
    """What one call may make of its body. Each limit is for all of its values together, since a body can hold many."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.renew()

    def renew(self) -> None:
        self._pixels = self._bytes = self._rows = self._characters = 0

    def take_pixels(self, count: int) -> None:
        self._pixels += count
        if self._pixels > (limit := self.settings.max_image_megapixels) * 1e6:
            raise RequestTooLarge(f"the images exceed {limit:g} megapixels in all (--max-image-megapixels)")

    def take_decompressed(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self.settings.max_request_bytes:
            limit = self.settings.max_request_mb
            raise RequestTooLarge(f"the call decompresses to more than {limit:g} MiB (--max-request-mb)")

    def take_rows(self, count: int) -> None:
        """Rows that no byte of the body pays for. They cost nothing in an array, and a list each once it is read."""
        self._rows += count
        if self._rows > _MAX_ROWS_WITHOUT_DATA:
            raise RequestTooLarge(f"the arrays' shapes declare over {_MAX_ROWS_WITHOUT_DATA:,} rows beyond their data")

    def take_literal(self, characters: int) -> None:
        self._characters += characters
        if self._characters > _MAX_LITERAL_CHARACTERS:
            raise RequestTooLarge(f"the Python literals exceed {_MAX_LITERAL_CHARACTERS:,} characters: send JSON")


def is_image(data: bytes) -> bool:
    return data.startswith(_STARTS) or (data[4:8] == b"ftyp" and any(brand in data[8:64] for brand in _AVIF_BRANDS))


class Images:
    def __init__(self, settings: Settings, *, keep_alpha: bool = False) -> None:
        self.settings = settings
        self.allowance = Allowance(settings)
        self._keep_alpha = keep_alpha  # ML-Chain's IMAGE_RGBA

    def pictures(self, data: bytes | str, *, all_pages: bool = False) -> list["Image"]:
        from emberlet.codecs.image import opening

        with opening(data, self.settings, _MORE_FORMATS) as image:
            pages = []
            for page in range(getattr(image, "n_frames", 1) if all_pages and image.format == "TIFF" else 1):
                image.seek(page)
                self.allowance.take_pixels(image.width * image.height)
                image.load()
                pages.append(image.copy() if all_pages and image.format == "TIFF" else image)
            return pages

    def uploaded_arrays(self, data: bytes, *, all_pages: bool = False) -> list[np.ndarray]:
        """ML-Chain read an uploaded TIFF file with Pillow, so that one is not BGR."""
        if data.startswith(_TIFF):
            return [np.array(page) for page in self.pictures(data, all_pages=all_pages)]
        return [self.array(data)]

    def array(self, data: bytes | str, *, unchanged: bool = False) -> np.ndarray:
        """Upright 8-bit BGR, or with `unchanged`, the file's own channels and depth."""
        from emberlet.codecs.image import opening, turn_upright

        unchanged |= self._keep_alpha
        with opening(data, self.settings, _MORE_FORMATS) as image:
            self.allowance.take_pixels(image.width * image.height)
            loses_bits = image.mode[0] != "I" and ";16" in repr(getattr(image, "tile", ""))  # 16-bit colour
            if image.mode in ("I", "F") or (unchanged and loses_bits):
                raise InputError("the image has more bits a pixel than can be kept: send its array")
            image.load()
            if not unchanged:
                turn_upright(image)
            if image.mode.startswith("I;16"):
                grey = np.array(image, np.uint16)
                return grey if unchanged else np.dstack([(grey >> 8).astype(np.uint8)] * 3)
            if unchanged and image.mode in ("1", "L"):
                return np.array(image.convert("L"))
            if unchanged and image.has_transparency_data:
                return np.ascontiguousarray(np.asarray(image.convert("RGBA"))[..., [2, 1, 0, 3]])
            return np.asarray(image.convert("RGB"))[..., ::-1].copy()

    def from_raw(self, mode: Any, size: Any, data: Any) -> "Image":
        from PIL import Image

        width, height = size
        if not (type(width) is type(height) is int and min(size) >= 0 and max(width * height, *size) <= len(data) * 8):
            raise InputError(f"an image's {len(data):,} bytes are too few for its size")
        self.allowance.take_pixels(width * height)
        return Image.frombytes(mode, (width, height), data)
