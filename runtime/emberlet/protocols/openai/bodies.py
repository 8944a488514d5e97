"""The bodies of OpenAI's embeddings API."""

from base64 import b64encode
from typing import Any, NamedTuple

import orjson

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.core.errors import InputError, brief
from emberlet.handlers.base import Call, Handler
from emberlet.protocols.bodies import checked_object
from emberlet.tasks.handler import TOKEN_COUNT_HEADER, TaskHandler

_KEYS = ("input", "model", "encoding_format", "dimensions", "user")


class EmbeddingRequest(NamedTuple):
    texts: list[str]
    model: str | None
    as_base64: bool
    dimensions: int | None


def preprocess(handler: Handler, call: Call) -> Any:
    request = call.protocol_state = parse(call.body)
    if not isinstance(handler, TaskHandler) or handler.signature.outputs[0].name != "embedding":
        raise InputError(f"{call.request.model} is not served with the task text-embedding")
    return handler.adopt(call, request.texts, {})


def postprocess(handler: TaskHandler, call: Call) -> tuple[bytes, str]:
    request, model = call.protocol_state, call.request.model
    vectors: Any = handler.tensors(call)["embedding"]
    if request.dimensions not in (None, vectors.shape[1]):
        raise InputError(f"dimensions must be {vectors.shape[1]}, since {model}'s vectors are not shortened")
    if request.as_base64:
        vectors = [b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    tokens = int(call.headers[TOKEN_COUNT_HEADER])
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    answer = {"object": "list", "data": data, "model": model, "usage": usage}
    return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), codecs.JSON


def parse(body: Body) -> EmbeddingRequest:
    if body.format != codecs.JSON:
        raise body.unsupported((codecs.JSON,))
    value = checked_object(body.decode(), _KEYS, "input")
    texts: list[Any] = value["input"] if type(value.get("input")) is list else [value.get("input")]
    if (types := set(map(type, texts))) != {str}:
        advice = "; token ids are refused, since they may be another tokenizer's" if {int, list} & types else ""
        raise InputError(f"input must be a string or a list of strings, not {brief(value.get('input'))}{advice}")
    model, encoding, dimensions = (value.get(key) for key in ("model", "encoding_format", "dimensions"))
    if model is not None and type(model) is not str:
        raise InputError(f"model must be a string, not {brief(model)}")
    if encoding not in (None, "float", "base64"):
        raise InputError(f'encoding_format must be "float" or "base64", not {brief(encoding)}')
    if dimensions is not None and type(dimensions) is not int:
        raise InputError(f"dimensions must be a whole number, not {brief(dimensions)}")
    return EmbeddingRequest(texts, model, encoding == "base64", dimensions)
