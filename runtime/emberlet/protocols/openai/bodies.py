"""The bodies of OpenAI's embeddings API."""

from base64 import b64encode
from typing import Any

from emberlet import codecs
from emberlet.codecs.json import encode
from emberlet.core.errors import InputError, brief
from emberlet.handlers.base import Call, Handler
from emberlet.protocols.bodies import checked_object
from emberlet.protocols.shapes import EMBEDDERS
from emberlet.protocols.texts import read_object, served_as, texts
from emberlet.tasks.handler import TaskHandler

_KEYS = ("input", "model", "encoding_format", "dimensions", "user")


def preprocess(handler: Handler, call: Call) -> Any:
    document = checked_object(read_object(call, "input"), _KEYS, "input")
    if not isinstance(model := document.get("model"), str | None):
        raise InputError(f"model must be a string, not {brief(model)}")
    if (encoding := document.get("encoding_format")) not in (None, "float", "base64"):
        raise InputError(f'encoding_format must be "float" or "base64", not {brief(encoding)}')
    call.protocol_state = encoding
    options = {"dimensions": document.get("dimensions")}
    return served_as(handler, call, EMBEDDERS).adopt(call, texts(document, "input"), options)


def postprocess(handler: TaskHandler, call: Call) -> tuple[bytes, str]:
    vectors: Any = handler.answers(call)
    if call.protocol_state == "base64":
        vectors = [b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), handler.usage(call).tokens)
    return encode({"object": "list", "data": data, "model": call.request.model, "usage": usage}), codecs.JSON
