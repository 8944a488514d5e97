"""Sound pictures that are a little unusual."""

import io
import struct

import pytest
from PIL import Image

from emberlet.compat.mlchain.handler.images import Images, is_image
from emberlet.settings import Settings

HANDLER = """
    from PIL import Image, ImageOps

    class Handler:
        def predict(self, image: Image.Image):
            is_turned = image.width < image.height
            return (ImageOps.exif_transpose(image.copy()) if is_turned else image).size
"""
TURNED = (274, 3, 1, b"\x06\0\0\0")


def exif(*tags):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)


def photo(kind, **options):
    Image.new("RGB", (8, 6), "red").save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def photos():
    for kind in ("JPEG", "PNG", "WEBP"):
        yield photo(kind, exif=exif(TURNED, (282, 2, 3, b"72\0\0"))), [6, 8]  # a resolution as text
        yield photo(kind, exif=exif(TURNED, (282, 2, 2, b"7\0\0\0"), (296, 3, 1, b"\x02\0\0\0"))), [6, 8]
        yield photo(kind, exif=exif(TURNED, (34665, 4, 1, b"\xff\xff\xff\x7f"))), [6, 8]  # points past the end
        yield photo(kind, exif=b"Exif\0\0not a TIFF header"), [8, 6]
        yield photo(kind, exif=exif(TURNED)[:12]), [8, 6]
    yield photo("AVIF"), [8, 6]
    yield photo("AVIF", exif=exif(TURNED)), [6, 8]


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_avif_and_odd_exif_blocks_are_read_and_turned_once(client):
    http = client({"handler.py": HANDLER})
    for number, (file, size) in enumerate(photos()):
        assert http.post("/invocations", content=file, headers={"content-type": "image/*"}).json() == size, number
        assert is_image(file)
        assert list(Images(Settings()).array(file).shape[1::-1]) == size, number
