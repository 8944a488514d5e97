"""Reads Angel's and TensorFlow Serving's files, which are in protobuf's text format."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from emberlet.core.errors import UsageError, unknown_name
from emberlet.core.extras import requires_extra
from emberlet.core.text import decode_text
from emberlet.model import remote
from emberlet.model.specs import without_file_scheme
from emberlet.model.versions import local_path
from emberlet.protos import message_class
from emberlet.settings import Settings

with requires_extra("grpc", "reading protobuf"):
    from google.protobuf import text_format

# What Angel's manual prints, though protobuf does not take it. Strings and comments are matched only to be kept.
_AS_PRINTED = {"\uff0c": ",", "\uff1a": ":", "\uff1b": ";", "Latest": "latest", "All": "all", "Specific": "specific"}
_TOKEN = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*|//.*|\w+|.""")


@contextmanager
def reading(kind: str, location: str, settings: Settings) -> Iterator[Any]:
    """The file's message. A ValueError in the block is reported as an error in the file."""
    try:
        is_remote = remote.is_remote(location)
        with remote.fetch(location, settings) if is_remote else nullcontext(without_file_scheme(location)) as path:
            text = decode_text(local_path(str(path)).read_bytes())
        message = message_class(f"angel.{kind}")()
        text_format.Parse(_TOKEN.sub(_as_protobuf, text.replace("\r\n", "\n").replace("\r", "\n")), message)
        yield message
    except OSError as error:
        raise UsageError(f"{remote.public(location)} cannot be read: {error.strerror}") from None
    except text_format.ParseError as error:
        raise UsageError(f"{remote.public(location)}, {_parse_message(error)}") from None
    except ValueError as error:
        raise UsageError(f"{remote.public(location)}: {error}") from None


def _as_protobuf(token: re.Match[str]) -> str:
    return "" if token[0].startswith("//") else _AS_PRINTED.get(token[0], token[0])


def _parse_message(error: Any) -> str:
    text = re.sub(r"^\d+(:\d+)? : ", "", str(error))
    if unknown := re.search(r'Message type "(angel\.[\w.]+)" has no field named "(\w+)"', text):
        text = unknown_name("field", unknown[2], message_class(unknown[1]).DESCRIPTOR.fields_by_name)
    return f"line {error.GetLine()}: {text[-300:]}" if error.GetLine() else text[-300:]
