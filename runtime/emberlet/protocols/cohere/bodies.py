"""The bodies of Cohere's and Jina's rerank. One reply has the fields of both."""

from typing import Any, NamedTuple

from emberlet import codecs
from emberlet.codecs.json import encode
from emberlet.core.errors import InputError, brief, listing
from emberlet.handlers.base import Call, Handler
from emberlet.protocols.texts import flag, ranking, read_object, start_ranking, text, texts
from emberlet.tasks.handler import TaskHandler

_KEYS = ("model", "query", "documents", "top_n", "return_documents", "rank_fields", "truncation")


class RerankRequest(NamedTuple):
    top_n: int | None
    documents: list[Any] | None  # if they are to be returned
    ignored: list[str]


def preprocess(handler: Handler, call: Call) -> Any:
    document = read_object(call, "query")
    documents, top_n = document.get("documents"), document.get("top_n")
    if type(documents) is not list or not documents:
        raise InputError(f"documents must be a list of strings or objects, with at least one, not {brief(documents)}")
    if top_n is not None and (type(top_n) is not int or top_n < 1):
        raise InputError(f"top_n must be a whole number from 1 up, not {brief(top_n)}")
    fields = ["text"] if document.get("rank_fields") is None else list(dict.fromkeys(texts(document, "rank_fields")))
    candidates = [each if type(each) is str else _text_of(each, index, fields) for index, each in enumerate(documents)]
    # Each vendor has options of its own, which clients send by default. So the reply warns of them.
    ignored = [key for key, value in document.items() if key not in _KEYS and value is not None]
    call.protocol_state = RerankRequest(top_n, documents if flag(document, "return_documents") else None, ignored)
    options = {"top_k": top_n, "raw_scores": False, "truncate": flag(document, "truncation")}
    return start_ranking(handler, call, text(document, "query"), candidates, options)


def postprocess(handler: TaskHandler, call: Call) -> tuple[bytes, str]:
    request, usage = call.protocol_state, handler.usage(call)
    ranked = ranking(handler, call, request.top_n)
    results = [{"index": each["index"], "relevance_score": each["score"]} for each in ranked]
    for result in results if request.documents else ():
        given = request.documents[result["index"]]
        result["document"] = {"text": given} if type(given) is str else given
    warnings = [f"ignored: {listing(request.ignored)}"] if request.ignored else []
    warnings += [f"documents cut to the model's length: {usage.truncated}"] if usage.truncated else []
    meta = {"tokens": {"input_tokens": usage.tokens}} | ({"warnings": warnings} if warnings else {})
    answer = {"id": call.request.id, "model": call.request.model, "results": results, "meta": meta}
    return encode(answer | {"usage": {"total_tokens": usage.tokens}}), codecs.JSON


def _text_of(document: Any, index: int, fields: list[str]) -> str:
    """Several fields become `name: value` lines."""
    values = [document.get(field) for field in fields] if type(document) is dict else [None]
    if set(map(type, values)) != {str}:
        raise InputError(f"document {index} must be a string, or have one as {listing(fields)}, not {brief(document)}")
    if len(values) == 1:
        return str(values[0])
    return "\n".join(f"{field}: {value}" for field, value in zip(fields, values, strict=True))
