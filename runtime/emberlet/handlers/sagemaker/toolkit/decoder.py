"""A body as an array, in the shape that AWS's decoder gives."""

import re
import zipfile
from io import BytesIO, StringIO
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.media import MediaType, parse_media_type
from emberlet.codecs.npy import read_layout
from emberlet.core.errors import EmberletError, InputError, RequestTooLarge
from emberlet.handlers.sagemaker.blame import reading
from emberlet.handlers.sagemaker.toolkit import content_types
from emberlet.handlers.sagemaker.toolkit.errors import UnsupportedFormatError
from emberlet.settings import MEBIBYTE, Settings

_CHARACTER_BYTES = 4

settings = Settings()  # the handler's, once it has loaded: a script calls `decode` with no way to pass them


def decode(obj: str | bytes, content_type: str | None) -> Any:
    media = parse_media_type(content_type or "")
    with reading(obj, media.name) as data:
        return decode_body(data, media, content_type)


def decode_body(data: bytes, media: MediaType, content_type: str | None = None) -> Any:
    try:
        if media.name in (content_types.JSON, content_types.NPY):
            return as_array(codecs.codec(media.name).decode(data, media, settings), data)
        if media.name == content_types.CSV:
            text = codecs.codec(codecs.TEXT).decode(data, media, settings)
            longest = _longest_text(text.count(",") + text.count("\n") + 1)
            if len(text) > longest and re.search(rf"(?<![^,\n])[^,\n]{{{longest + 1}}}", text):
                raise _too_wide()
            return np.genfromtxt(StringIO(text), dtype=None, delimiter=",", encoding=None)
        if media.name == content_types.NPZ:
            return _sparse_matrix(data)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"the body is not an array in {media.name}: {str(error)[:200]}") from None
    raise UnsupportedFormatError(content_type)


def as_array(value: Any, source: bytes) -> np.ndarray:
    """`value` was decoded from `source`. Raises ValueError if it is ragged."""
    if type(value) is list and b'"' in source:
        cells = np.array(value, object).ravel()
        if max((len(cell) for cell in cells if type(cell) is str), default=0) > _longest_text(len(cells)):
            raise _too_wide()
    return np.array(value)


def _longest_text(cells: int) -> int:
    """NumPy gives every cell the room of the longest."""
    return int(settings.max_queue_mb * MEBIBYTE / _CHARACTER_BYTES / max(cells, 1))


def _too_wide() -> RequestTooLarge:
    return RequestTooLarge(
        f"as an array, the texts would take more than {settings.max_queue_mb:g} MiB (--max-queue-mb)"
    )


def _sparse_matrix(data: bytes) -> Any:
    from importlib import import_module

    load_npz = import_module("scipy.sparse").load_npz  # which allows no pickles
    too_large = RequestTooLarge(f"the body unpacks to more than {settings.max_request_mb:g} MiB (--max-request-mb)")
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > settings.max_request_bytes:
                raise too_large
            for entry in archive.infolist():  # NumPy would allocate on a header's word
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("NumPy does not compress in this way")  # and zipfile unpacks those without bound
                with archive.open(entry) as member:
                    read_layout(member.read(entry.file_size))
        matrix = load_npz(BytesIO(data))
        if hasattr(matrix, "check_format"):  # an index out of range would have SciPy read stray memory
            matrix.check_format(full_check=True)
    except (EmberletError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and SciPy each have their own
        raise ValueError(error) from None
    if matrix.shape[0] > settings.max_request_bytes:  # empty rows take no bytes here, but each gets an answer
        raise too_large
    return matrix
