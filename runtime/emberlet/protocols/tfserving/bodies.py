"""TensorFlow Serving's REST bodies."""

from base64 import b64decode
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.core.errors import InputError, RequestTooLarge, brief, unknown_name
from emberlet.handlers.base import Call, Handler
from emberlet.handlers.envelope import unwrap
from emberlet.handlers.graph.row_forms import RowFormHandler
from emberlet.protocols.adapters import adapter_for
from emberlet.protocols.adapters.graph import GraphAdapter
from emberlet.protocols.bodies import base64_text, checked_object, dumps, map_bytes
from emberlet.protocols.tfserving import variant
from emberlet.settings import Settings

SIGNATURE = "serving_default"

_KEYS = {"predict": ("instances", "inputs"), "classify": ("examples", "context"), "regress": ("examples", "context")}


def preprocess(handler: Handler, call: Call) -> Any:
    if isinstance(handler, RowFormHandler) and (other := variant()):
        return other.preprocess(handler, call)
    verb, adapter = call.request.parameters["verb"], adapter_for(handler, call)
    graph = adapter if verb == "predict" and isinstance(adapter, GraphAdapter) else None
    if graph and (feeds := graph.take_long_records("instances")):
        call.protocol_state = adapter, "predictions"
        return feeds
    document = _read(call, _KEYS[verb], takes_arrays=graph is not None)
    if verb != "predict":
        call.protocol_state = adapter, verb
        return adapter.take_rows(_examples(document, call.settings))
    value, form, others = unwrap(document)
    if others or not form:
        raise InputError('the body must have either "instances" or "inputs"')
    call.protocol_state = adapter, form
    if form == "outputs":
        return adapter.take_columns(value)
    if not isinstance(value, list | np.ndarray) or not len(value):
        raise InputError(f'"instances" must be a list that is not empty, not {brief(value)}')
    return adapter.take_rows(value)


def postprocess(handler: Handler, call: Call) -> Any:
    if isinstance(handler, RowFormHandler) and (other := variant()):
        return other.postprocess(handler, call)
    adapter, form = call.protocol_state
    if isinstance(adapter, GraphAdapter):
        call.value = {name: _as_bytes(v) if name.endswith("_bytes") else v for name, v in call.value.items()}
    if form in ("outputs", "predictions"):
        document = {form: adapter.columns() if form == "outputs" else adapter.rows()}
    else:
        document = {"results": list(map(_classes if form == "classify" else _number, adapter.rows()))}
    return dumps(map_bytes(document, _b64)), codecs.JSON


def _read(call: Call, keys: tuple[str, ...], *, takes_arrays: bool) -> dict[str, Any]:
    """Whatever the Content-Type says, as in TensorFlow Serving."""
    body = call.body
    body.format = codecs.JSON
    document = body.decode_numbers() if takes_arrays else body.decode()
    document = checked_object(document, (*keys, "signature_name"), keys[0])
    if (signature := document.pop("signature_name", None)) not in (None, "", SIGNATURE):
        raise InputError(unknown_name("signature", signature, [SIGNATURE]))
    return {key: _without_b64(value) for key, value in document.items()} if b'b64"' in body.data else document


def _examples(document: dict[str, Any], settings: Settings) -> list[Any]:
    examples, context = document.get("examples"), document.get("context", {})
    if type(examples) is not list or {type(context), *map(type, examples)} != {dict} or not examples:
        raise InputError('"examples" must be a list of objects that is not empty, and "context" an object')
    if context and len(dumps(context)) * len(examples) > settings.max_request_bytes:
        limit = f"{settings.max_request_mb:g} MiB (--max-request-mb)"
        raise RequestTooLarge(f"with the context added to each, the {len(examples)} examples are over {limit}")
    for number, example in enumerate(examples):
        for name in example.keys() & context.keys():
            raise InputError(f"example {number} and the context both have {brief(name)}")
    return [context | example for example in examples]


def _classes(row: Any) -> list[list[Any]]:
    """From a task's labels and scores, a map of labels to scores, or scores alone, whose labels are empty."""
    if type(row) is list and row and all(type(item) is dict and item.keys() == {"label", "score"} for item in row):
        return [[str(item["label"]), item["score"]] for item in row]
    if type(row) is dict:
        if row.keys() == {"label", "score"} and np.shape(row["label"]) == np.shape(row["score"]):
            return [
                [str(label), score] for label, score in zip(*map(np.ravel, (row["label"], row["score"])), strict=True)
            ]
        if all(map(_is_score, row.values())):
            return [[str(label), score] for label, score in row.items()]
        scores = [value for value in row.values() if type(value) is dict or _are_scores(value)]
        if len(scores) == 1:
            return _classes(scores[0])
    elif _are_scores(row):
        return [["", score] for score in row]
    raise InputError(f"the model gives {brief(row)} for an example, which is not a score for each class: use :predict")


def _number(row: Any) -> Any:
    while isinstance(row, list | np.ndarray) and np.ndim(row) and len(row) == 1:
        row = row[0]
    if isinstance(row, bool) or not isinstance(row, int | float | np.number):
        raise InputError(f"the model gives {brief(row)} for an example, which is not one number: use :predict")
    return row


def _is_score(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def _are_scores(value: Any) -> bool:
    return (type(value) is list or np.ndim(value) == 1) and len(value) > 0 and all(map(_is_score, value))


def _without_b64(value: Any) -> Any:
    if type(value) is list:
        return value if {list, dict}.isdisjoint(map(type, value)) else [_without_b64(item) for item in value]
    if type(value) is not dict:
        return value
    if value.keys() != {"b64"} or type(text := value["b64"]) is not str:
        return {key: _without_b64(item) for key, item in value.items()}
    try:
        packed = "".join(text.split()).rstrip("=")
        return b64decode(packed + "=" * (-len(packed) % 4), b"-_", validate=True)
    except ValueError:
        raise InputError(f"{brief(text)} is not base64") from None


def _as_bytes(output: Any) -> Any:
    is_text = isinstance(output, np.ndarray) and output.dtype.kind in "OU"
    return np.asarray(np.frompyfunc(lambda text: _b64(str(text).encode()), 1, 1)(output)) if is_text else output


def _b64(data: bytes) -> dict[str, str]:
    return {"b64": base64_text(data)}
