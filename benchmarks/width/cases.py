"""The requests: each to one model, at one edge, by one protocol, in one format."""

import csv
import json
from base64 import b64encode
from collections.abc import Callable, Iterator
from io import BytesIO, StringIO
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
import numpy as np
import urllib3
from inputs import NAMES, Inputs
from models import MODELS

from emberlet import codecs
from emberlet.core import registry
from emberlet.protos import message_class
from support.angel_serving import dense

QUERY, LABELS = "How is a name looked up?", ["sport", "law", "code", "travel", "food"]


class Body(NamedTuple):
    name: str
    make: Callable[[Inputs], Any]  # bytes, or a value to send as JSON
    content_type: str = codecs.JSON

    def encode(self, inputs: Inputs) -> bytes:
        return value if isinstance(value := self.make(inputs), bytes) else json.dumps(value).encode()


class Case(NamedTuple):
    model: str
    body: Body
    route: str = "/invocations"  # or a gRPC method, or a kind of Lambda event
    protocol: str = ""  # in the registry
    edge: str = "http"

    @property
    def name(self) -> str:
        route = {"/invocations": "", "/v1/models/{}:predict": "/v1", "/v2/models/{}/infer": "/v2"}.get(
            self.route, self.route
        )
        edge = {"grpc": "gRPC", "lambda": f"Lambda {route}", "command": "emberlet predict"}.get(self.edge, route)
        return ", ".join(filter(None, (self.model, edge, self.body.name)))


def _csv(records: list[dict[str, Any]]) -> bytes:
    writer = csv.DictWriter(text := StringIO(), NAMES)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


def _lines(values: list[Any]) -> bytes:
    return "".join(json.dumps(value) + "\n" for value in values).encode()


def _npy(inputs: Inputs) -> bytes:
    np.save(file := BytesIO(), inputs.matrix)
    return file.getvalue()


def _multipart(inputs: Inputs) -> bytes:
    return urllib3.encode_multipart_formdata({"file": ("rows.csv", _csv(inputs.records), codecs.CSV)}, "cut")[0]


def _libsvm(inputs: Inputs) -> bytes:
    lines = (" ".join(["0", *(f"{place}:{value}" for place, value in enumerate(row, 1))]) for row in inputs.rows)
    return "\n".join(lines).encode()


def _sparse(inputs: Inputs) -> Any:
    return {"instances": [{"sparseIndices": list(range(0, 20, 2)), "sparseValues": row[::2]} for row in inputs.rows]}


def _tensors(items: list[dict[str, Any]]) -> Any:
    """One for each key."""
    tensors = []
    for name, first in items[0].items():
        is_text = isinstance(first[0] if type(first) is list else first, str)
        shape = [len(items), len(first)] if type(first) is list else [len(items)]
        data = np.array([item[name] for item in items], object).ravel().tolist()
        tensors.append({"name": name, "datatype": "BYTES" if is_text else "FP32", "shape": shape, "data": data})
    return {"inputs": tensors}


def _angel_message(model: str) -> Body:
    def make(inputs: Inputs) -> bytes:
        message = message_class("angel.serving.Request")
        return message(model_spec={"name": model}, instances=map(dense, inputs.rows)).SerializeToString()

    return Body("", make, "")


def _mlchain_message(inputs: Inputs) -> bytes:
    return message_class("Message")(
        function_name="predict", args=json.dumps([inputs.rows]).encode()
    ).SerializeToString()


def _protocols(model: str, name: str, items: Callable[[Inputs], list[dict[str, Any]]]) -> Iterator[Case]:
    """Those that take any model."""
    yield Case(model, Body(name, lambda given: {"instances": items(given)}), "/v1/models/{}:predict", "tfserving")
    yield Case(model, Body(name, lambda given: _tensors(items(given))), "/v2/models/{}/infer", "open_inference")


ROWS = Body("JSON rows", lambda given: given.rows)
RECORDS = Body("records", lambda given: given.records)
CSV = Body("CSV", lambda given: _csv(given.records), codecs.CSV)
MIXED = Body("records", lambda given: given.mixed)
MIXED_CSV = Body("CSV", lambda given: _csv(given.mixed), codecs.CSV)
TEXT = Body("text", lambda given: given.text.encode(), codecs.TEXT)
FORMATS = (
    *(ROWS, RECORDS, CSV),
    Body("JSON Lines", lambda given: _lines(given.records), codecs.JSON_LINES),
    Body("NPY", _npy, codecs.NPY),
    Body("MessagePack", lambda given: msgspec.msgpack.encode(given.records), codecs.MSGPACK),
    Body("form", lambda given: urlencode({"x": json.dumps(given.rows)}).encode(), codecs.FORM),
    Body("uploaded CSV", _multipart, f"{codecs.MULTIPART}; boundary=cut"),
)
TASK_ITEMS: dict[str, Callable[[Inputs], list[dict[str, Any]]]] = {
    "text-embedding": lambda given: [{"text": text} for text in given.passages],
    "text-classification": lambda given: [{"text": text} for text in given.passages],
    "rerank": lambda given: [{"query": QUERY, "texts": given.passages}],
    "zero-shot-classification": lambda given: [{"text": text, "candidate_labels": LABELS} for text in given.passages],
    "token-classification": lambda given: [{"text": given.text}],
    "question-answering": lambda given: [{"question": QUERY, "context": given.text}],
    "image-classification": lambda given: [{"image": b64encode(photo).decode()} for photo in given.photos],
}


def _cases() -> Iterator[Case]:
    yield from (Case("onnx", body) for body in FORMATS)
    yield from _protocols("onnx", "", lambda given: [{"x": row} for row in given.rows])
    yield from (Case(name, MIXED) for name in ("sklearn", "xgboost", "lightgbm", "catboost", "compiled"))
    yield Case("compiled", MIXED_CSV)
    yield from _protocols("compiled", "", lambda given: given.mixed)
    yield from (Case(name, ROWS) for name in ("torchscript", "torch_pickle", "torch_export", "mxnet", "angel"))
    yield Case("libsvm", Body("text", _libsvm, codecs.TEXT))
    yield Case("angel", Body("sparse rows", _sparse), "/v1/models/{}:predict", "angel")
    yield Case("pmml", RECORDS)

    for task, items in TASK_ITEMS.items():
        yield Case(task, Body("", lambda given, items=items: {"inputs": [i.get("image", i) for i in items(given)]}))
        yield from _protocols(task, "", items)
    yield Case("token-classification", TEXT, "/", "tei")
    yield Case("text-embedding", Body("", lambda given: {"inputs": given.passages}), "/embed", "tei")
    embeddings = Body("", lambda given: {"input": given.passages, "encoding_format": "base64"})
    yield Case("text-embedding", embeddings, "/v1/embeddings", "openai")
    yield Case("rerank", Body("", lambda given: {"query": QUERY, "texts": given.passages}), "/rerank", "tei")
    yield Case("rerank", Body("", lambda given: {"query": QUERY, "documents": given.passages}), "/v2/rerank", "cohere")

    for name, bodies in {
        "handler-array": (ROWS, CSV),
        "handler-frame": (RECORDS, CSV),
        "handler-pydantic": (RECORDS, CSV),
        "handler-steps": (RECORDS,),
        "handler-bytes": (Body("bytes", _npy, codecs.BYTES),),
        "handler-stream": (TEXT,),
        "sagemaker": (ROWS, CSV),
        "mlflow": (RECORDS, CSV),
    }.items():
        yield from (Case(name, body) for body in bodies)
    yield from _protocols("handler-array", "", lambda given: [{"rows": row} for row in given.rows])
    yield Case("mms", ROWS, "/predictions/{}", "mms")
    yield Case("mlchain", ROWS._replace(make=lambda given: {"rows": given.rows}), "/models/{}/call/predict", "mlchain")

    yield Case("mlchain", Body("", _mlchain_message, ""), "/MLChainService/call", "mlchain", "grpc")
    for name in ("angel", "onnx"):
        yield Case(name, _angel_message(name), "/angel.serving.PredictionService/Predict", "angel_grpc", "grpc")
    yield from (Case("onnx", ROWS, event, edge="lambda") for event in ("url", "rest", "alb", "direct", "sqs", "s3"))
    yield Case("compiled", MIXED_CSV, protocol="scoring", edge="command")


CASES = list(_cases())


def uncovered() -> list[str]:
    """The registry's rows, and the formats, that have no case."""
    rows = {
        "engine": [engine.name for engine in registry.ENGINES],
        "task": registry.TASKS,
        "style": registry.STYLES,
        "protocol": registry.PROTOCOLS,
        "format": codecs._MODULES,
    }
    covered = set()
    for case in CASES:
        covered |= {f"protocol:{case.protocol}", f"format:{case.body.content_type.partition(';')[0]}"}
        covered.update(MODELS[case.model].covers.split())
    return sorted({f"{kind}:{name}" for kind, names in rows.items() for name in names} - covered)
