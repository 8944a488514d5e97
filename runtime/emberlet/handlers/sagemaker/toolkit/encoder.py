"""A prediction as a body, with the values that AWS's encoder gives."""

import json
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.media import parse_media_type
from emberlet.codecs.values import simplify
from emberlet.handlers.sagemaker.toolkit import content_types
from emberlet.handlers.sagemaker.toolkit.errors import UnsupportedFormatError

SUPPORTED_CONTENT_TYPES = {content_types.JSON, content_types.CSV, content_types.NPY}


def encode(array_like: Any, content_type: str, *, own_labels: bool = False) -> str | bytes:
    name = parse_media_type(content_type).name
    if name not in SUPPORTED_CONTENT_TYPES:
        raise UnsupportedFormatError(content_type)
    if name == content_types.JSON:
        return json.dumps(array_like, default=simplify)  # NaN stays NaN
    if name == content_types.CSV and isinstance(array_like, np.ndarray) and array_like.dtype.kind == "b":
        array_like = array_like.astype(str)  # True, not true
    options = {"own_labels": own_labels} if name == content_types.CSV else {}
    encoded: bytes = codecs.codec(name).encode(array_like, **options)
    return encoded.decode() if name == content_types.CSV else encoded
