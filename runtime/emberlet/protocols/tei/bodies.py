"""TEI's bodies. Like TEI, they ignore keys that they do not know."""

from collections.abc import Callable
from typing import Any

from emberlet import codecs
from emberlet.codecs.json import encode
from emberlet.core.errors import EmptyInput, InputError, brief
from emberlet.handlers.base import Call, Handler
from emberlet.protocols.shapes import CLASSIFIERS, EMBEDDERS, TAKE_PAIRS
from emberlet.protocols.texts import flag, ranking, read_object, served_as, start_ranking, text, texts
from emberlet.tasks.handler import TaskHandler

Document = dict[str, Any]
# The rows to run, and what makes the reply's value once they have.
_Started = tuple[Any, Callable[[TaskHandler], Any]]

_CUTTING = ("truncate", "truncation_direction")


def preprocess(handler: Handler, call: Call) -> Any:
    route = call.request.parameters.get("tei")
    document = read_object(call, "query" if route == "rerank" else "inputs")
    for key in ("inputs", "query"):
        if document.get(key) == "":
            raise EmptyInput(f"{key} is empty")
    rows, call.protocol_state = _ROUTES[route or _route_for(handler, document)](handler, call, document)
    return rows


def postprocess(handler: TaskHandler, call: Call) -> tuple[bytes, str]:
    call.headers["x-compute-tokens"] = str(handler.usage(call).tokens)
    return encode(call.protocol_state(handler)), codecs.JSON


def _route_for(handler: Handler, document: Document) -> str:
    assert isinstance(handler, TaskHandler)
    if "inputs" not in document:
        return "rerank"
    if type(inputs := document["inputs"]) is dict and "source_sentence" in inputs:
        return "similarity"
    if handler.task.name in CLASSIFIERS and type(inputs) is not dict:
        return "predict"
    return "embed" if handler.task.name in EMBEDDERS else "pipeline"


def _embed(handler: Handler, call: Call, document: Document) -> _Started:
    options = {"normalize": True} | _options(document, "prompt_name", "dimensions", "normalize")
    rows = served_as(handler, call, EMBEDDERS).adopt(call, texts(document, "inputs"), options)
    return rows, lambda handler: handler.answers(call)


def _similarity(handler: Handler, call: Call, document: Document) -> _Started:
    def cosines(handler: TaskHandler) -> Any:
        vectors = handler.answers(call)
        return (vectors[1:] * vectors[0]).sum(axis=1)  # a matrix product would start BLAS's threads

    if type(inputs := document.get("inputs")) is not dict:
        raise InputError(f"inputs must be an object with source_sentence and sentences, not {brief(inputs)}")
    items = [text(inputs, "source_sentence"), *texts(inputs, "sentences")]
    options = _options(document, "prompt_name") | {"normalize": True}
    return served_as(handler, call, EMBEDDERS).adopt(call, items, options), cosines


def _rerank(handler: Handler, call: Call, document: Document) -> _Started:
    def ranked(handler: TaskHandler) -> Any:
        found = ranking(handler, call, top_k)
        return [each | {"text": returned[each["index"]]} for each in found] if returned else found

    candidates, top_k = texts(document, "texts"), document.get("top_k")
    returned = candidates if flag(document, "return_text") else None
    options = _options(document, "top_k") | {"raw_scores": bool(flag(document, "raw_scores"))}
    return start_ranking(handler, call, text(document, "query"), candidates, options), ranked


def _predict(handler: Handler, call: Call, document: Document) -> _Started:
    handler, inputs = served_as(handler, call, TAKE_PAIRS), document.get("inputs")
    if "parameters" in document:  # which TEI's own body never has
        if "raw_scores" in handler.task.options and _parameters(document).get("function_to_apply") is None:
            document = {"raw_scores": False} | document  # from 0 to 1, as without them
        return _pipeline(handler, call, document)
    if inputs == []:
        raise EmptyInput("inputs is an empty list")
    if flag(document, "raw_scores") and "raw_scores" not in handler.task.options:
        raise InputError("raw_scores needs the model to be served with --task text-classification")
    is_batch = type(inputs) is list and type(inputs[0]) is list
    items = [_text_or_pair(each) for each in (inputs if is_batch and inputs else [inputs])]
    rows = handler.adopt(call, items, _options(document) | {"raw_scores": bool(flag(document, "raw_scores"))})
    return rows, lambda handler: handler.answers(call) if is_batch else handler.answers(call)[0]


def _pipeline(handler: Handler, call: Call, document: Document) -> _Started:
    """Hugging Face's form for any task: the task's own body, and a reply with no envelope."""
    assert isinstance(handler, TaskHandler)
    inputs = document.get("inputs")
    is_list = type(inputs) is list or (type(inputs) is str and handler.task.name in CLASSIFIERS)
    call.body.parsed = document
    return handler.preprocess(call), lambda handler: handler.answers(call) if is_list else handler.answers(call)[0]


_ROUTES = {"embed": _embed, "similarity": _similarity, "rerank": _rerank, "predict": _predict, "pipeline": _pipeline}


def _options(document: Document, *more: str) -> Document:
    """Clients differ on whether they go under `parameters`."""
    given = {
        key: value for part in (document, _parameters(document)) for key, value in part.items() if value is not None
    }
    return {name: given[name] for name in (*_CUTTING, *more) if name in given}


def _parameters(document: Document) -> Document:
    if type(parameters := document.get("parameters") or {}) is not dict:
        raise InputError(f"parameters must be an object, not {brief(parameters)}")
    return parameters


def _text_or_pair(value: Any) -> Any:
    parts = value if type(value) is list else [value]
    if len(parts) not in (1, 2) or set(map(type, parts)) != {str}:
        forms = '"a", the pair ["a", "b"], or a batch such as [["a"], ["b", "c"]]'
        raise InputError(f"inputs must be {forms}, but has {brief(value)}")
    return parts if len(parts) == 2 else parts[0]
