"""One module per format. Each is imported on first use and has

decode(data: bytes, media: MediaType, settings: Settings) -> Any     raises InputError
encode(value: Any) -> bytes                                          if replies can take the format
"""

from functools import cache
from importlib import import_module
from types import ModuleType

JSON = "application/json"
JSON_LINES = "application/jsonlines"
CSV = "text/csv"
NPY = "application/x-npy"
MSGPACK = "application/msgpack"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
TEXT = "text/plain"
BYTES = "application/octet-stream"
EVENTS = "text/event-stream"  # for streamed replies only

# Module name, then the format's own media type and its other spellings.
_CODECS = {
    "json": (JSON, "text/json"),
    "jsonlines": (JSON_LINES, "application/x-ndjson", "application/jsonl", "application/x-jsonlines"),
    "csv": (CSV, "application/csv", "text/tab-separated-values"),
    "npy": (NPY, "application/npy"),
    "msgpack": (MSGPACK, "application/x-msgpack", "application/vnd.msgpack"),
    "form": (FORM,),
    "multipart": (MULTIPART,),
    "text": (TEXT,),
    "raw": (BYTES,),
}
_MODULES = {spellings[0]: module for module, spellings in _CODECS.items()}
_FORMATS = {spelling: spellings[0] for spellings in _CODECS.values() for spelling in spellings}

_SUFFIXES = {
    ".json": JSON,
    ".jsonl": JSON_LINES,
    ".ndjson": JSON_LINES,
    ".csv": CSV,
    ".tsv": CSV,
    ".npy": NPY,
    ".msgpack": MSGPACK,
    ".txt": TEXT,
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".webp": "image/webp",
    ".avif": "image/avif",
}


def format_of(media_type: str) -> str:
    """The usual spelling of a media type. One that has no codec stays as it is."""
    return _FORMATS.get(media_type) or (JSON if media_type.endswith("+json") else media_type)


@cache
def codec(known_format: str) -> ModuleType:
    return import_module(f"{__name__}.{_MODULES[known_format]}")


def has_codec(media_format: str) -> bool:
    return media_format in _MODULES


def media_type_of_file(name: str) -> str | None:
    return _SUFFIXES.get("." + name.lower().removesuffix(".gz").rpartition(".")[2])


def suffix_of(media_type: str) -> str:
    wanted = format_of(media_type.partition(";")[0].strip().lower())
    return next((suffix for suffix, known in _SUFFIXES.items() if known == wanted), ".bin")
