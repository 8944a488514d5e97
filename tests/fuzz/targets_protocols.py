"""Other servers' request bodies, the model config file, and the model files that the project reads itself.

tests/protocols/test_properties.py gives the same functions damaged copies of their seeds.
"""

import json
import struct
import tempfile
from base64 import b64encode
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from emberlet.codecs.body import Body
from emberlet.compat.angel import lenient_json
from emberlet.compat.angel.config import reading, specs_of
from emberlet.core.messages import Request
from emberlet.engines import Resources, load_engine
from emberlet.engines.onnx import file as onnx_file
from emberlet.engines.sparse import SparseRows
from emberlet.engines.torchscript.libsvm import parse_lines
from emberlet.model.config import Overrides
from emberlet.model.folder import open_model
from emberlet.model.specs import ModelSpec
from emberlet.protos import message_class
from emberlet.serving.workers.building import Builder, Phases, WorkerConfig
from emberlet.settings import Settings
from support import angel_models, protocol_models
from support.models import COUNTER, write_folder, write_graph

_temporary = tempfile.TemporaryDirectory()
ROOT = Path(_temporary.name)
# Handlers that cannot fail, so that any failure is Emberlet's.
_HINTS = {
    "text": "text: str, times: int = 1",
    "rows": "rows: numpy.ndarray, plus: int = 0",
    "table": "table: dict[str, int]",
    "record": "person: Person",
}
_HANDLER = """
import dataclasses, numpy
Person = dataclasses.make_dataclass("Person", [("age", int), ("city", str)])
class Handler:
    def predict(self, {}): return [1]
"""
MODELS = ("angel", "double", "people", "zipmap", "sentiment", "colour", *_HINTS)


@cache
def _worker(name):
    folder = ROOT / name
    if name in _HINTS:
        write_folder(folder, {"handler.py": _HANDLER.format(_HINTS[name])})
    elif name == "angel":
        angel_models.write_linear(folder)
    else:
        protocol_models.write(ROOT, name)
    with open_model(ModelSpec(str(folder)), Settings(), Overrides()) as model:
        return Builder(WorkerConfig(model, Settings(), Resources(), False), Phases()).build(None)


def _ask(data, protocol, headers=(), path="", **parameters):
    """The first byte picks the model. Whatever the body, a failure must be the caller's."""
    if data:
        headers = {"content-type": "application/json", **dict(headers)}
        request = Request(data[1:], headers, path=path, protocol=protocol, parameters=parameters)
        [reply] = _worker(MODELS[data[0] % len(MODELS)]).run([request])
        assert reply.status < 500 or reply.status == 501, reply.failure


def tfserving(data):
    _ask(data, "tfserving", verb="classify" if b"examples" in data else "predict")


def open_inference(data):
    """The binary data is what follows a line end."""
    _ask(data, "open_inference", {"inference-header-content-length": str(data.find(b"\n", 1) - 1)}, model="m")


def angel_grpc(data):
    _ask(data, "angel_grpc", path="/Predict")


def libsvm(data):
    parse_lines(data[1:].decode(errors="replace").split("\n"), has_fields=data[:1] == b"f", most_features=None)


def angel_numbers(data):
    lenient_json.decode(Body(data, "application/json", Settings()), Settings())


def model_config(data):
    (file := ROOT / "models.config").write_bytes(data)
    with reading("ModelServerConfig", str(file), Settings()) as config:
        specs_of(config)


def onnx_facts(data):
    (file := ROOT / "facts.onnx").write_bytes(data)
    onnx_file.has_value_driven_operators(file)
    onnx_file.check_data_stays_in_folder(file)
    onnx_file.weight_files(file)
    onnx_file.scalar_names(file)


def _load_and_run(folder):
    engine = load_engine(folder / "graph.json", Resources())
    engine.run({"input": SparseRows.from_dense(_ONE_ROW)}, print)


def angel_graph(data):
    (_NETWORK / "graph.json").write_bytes(data)
    _load_and_run(_NETWORK)


def angel_matrix(data):
    """Its meta, a line end, and its data file."""
    meta, _, values = data.partition(b"\n")
    (_LINEAR / "input_weight/meta").write_bytes(len(meta).to_bytes(4) + meta)
    (_LINEAR / "input_weight/0").write_bytes(values)
    _load_and_run(_LINEAR)


def _for(model, document, raw=None):
    body = document if type(document) is bytes else json.dumps(document).encode()
    return bytes([MODELS.index(model)]) + body + (b"" if raw is None else b"\n" + raw)


def _infer(model, *inputs, raw=b"", **more):
    keys = "name", "datatype", "shape"
    tensors = [
        dict(zip(keys, head, strict=True))
        | ({"parameters": {"binary_data_size": data}} if type(data) is int else {"data": data})
        for *head, data in inputs
    ]
    return _for(model, {"inputs": tensors} | more, raw)


def _message(model, *instances):
    return _for(model, message_class("angel.serving.Request")(instances=instances).SerializeToString())


def _matrix(layout):
    angel_models.write_matrix(folder := ROOT / layout, [[1.0, 2.0, 3.0]] * 2, layout, cuts=[1])
    return (folder / "meta").read_bytes()[4:] + b"\n" + (folder / "0").read_bytes()


def _with_external_data():
    model = onnx.load(write_graph(ROOT / "seed.onnx", COUNTER))
    model.graph.initializer[0].external_data.add(key="location", value="weights.bin")
    return model.SerializeToString()


_ONE_ROW = np.ones((1, 2), np.float32)
_LINEAR = angel_models.write_linear(ROOT / "linear")
_NETWORK = angel_models.write_network(
    ROOT / "network",
    3,
    [
        angel_models.linear_layer(),
        {"name": "e", "type": "Embedding", "numfactors": 2, "outputdim": 4},
        {"name": "fm", "type": "BiInnerSumCross", "inputlayer": "e"},
        {"name": "pairs", "type": "BiInnerCross", "inputlayer": "e"},
        {"name": "fc", "type": "FCLayer", "inputlayer": "e", "outputdims": [1], "transfuncs": [{"type": "Dropout"}]},
        {"name": "sum", "type": "SumPooling", "inputlayers": ["input", "fm", "pairs", "fc"]},
    ],
    data={"format": "dense"},
    input_weight=[[1.0, 2.0, 3.0]],
    input_bias=[[1.0]],
    e_embedding=[[1.0, 2.0, 3.0]] * 2,
    fc_weight=[[1.0] * 4],
    fc_bias=[[1.0]],
)
_PERSON = {"age": 30, "city": "Oslo"}
_DOT = protocol_models.RED_DOT
SEEDS = {
    tfserving: [
        _for("angel", {"instances": [[1, "2", 3], {"values": [1, 2, 3], "key": 1}, angel_models.sparse({2: 0.5})]}),
        _for("double", {"signature_name": "", "instances": [[1, 2.5, None]]}),
        _for("people", {"inputs": {"age": [[30]], "city": [[{"b64": "T3Nsbw=="}]]}}),
        _for("people", {"instances": [_PERSON]}),
        _for("zipmap", {"examples": [{"x": [1, 2, 3]}], "context": {}}),
        _for("sentiment", {"examples": [{"text": "a b"}], "context": {"text_pair": "c"}}),
        _for("colour", {"instances": [{"b64": b64encode(_DOT).decode()}]}),
        _for("text", {"instances": [{"text": "a", "times": 2}]}),
        _for("rows", {"instances": [{"rows": [1, 2], "plus": 1}]}),
        _for("record", {"instances": [_PERSON]}),
    ],
    open_inference: [
        _infer("angel", ("input", "FP32", [1, 3], 12), raw=struct.pack("<3f", 1, 2, 3)),
        _infer("zipmap", ("x", "INT8", [1, 3], [[1, 2, 3]]), id="a", parameters={"binary_data_output": True}),
        _infer("people", ("age", "INT64", [1, 1], [3]), ("city", "BYTES", [1, 1], 5), raw=b"\1\0\0\0a"),
        _infer("double", ("x", "BOOL", [1, 3], 3), raw=b"\0\1\2", outputs=[{"name": "y"}]),
        _infer("sentiment", ("text", "BYTES", [2], ["a", "b"]), parameters={"top_k": 1}),
        _infer("colour", ("image", "BYTES", [1], len(_DOT) + 4), raw=struct.pack("<I", len(_DOT)) + _DOT),
        _infer("table", ("table", "BYTES", [1], ['{"a": 1}'])),
        _infer("record", ("age", "UINT64", [2], [1, 2]), ("city", "BYTES", [1], ["Oslo"])),
    ],
    angel_grpc: [
        _message("angel", {"name": "a", "lv": {"f": [1, 2, 3]}}, {"flag": 3, "mv": {"l2d_map": {2: 0.5}}}),
        _message("double", {"shape": {"dim": [{"size": 3}]}, "lv": {"vlist": [{"i": [1, 2, 3]}]}}),
        _message("zipmap", {"shape": {"dim": [{"size": 1}, {"size": 3}]}, "lv": {"d": [1, 2, 3]}}),
        _message("people", {"mv": {"s2i_map": {"age": 30}, "s2list_map": {"city": {"bs": [b"Oslo"]}}}}),
    ],
    libsvm: [b" 1 3:0.5 7:1e3 # note\n-1 1:.5", b"f0 2:1:1 3:9:0.5"],
    angel_numbers: [b'{"instances": [{"a": 1., "b": [.5, +1, 007, -1.e3], "c": "1."}]}'],
    model_config: [
        (
            'model_config_list: { config { name: "a" base_path: " file:///m" model_platform: "Angel" // note\n'
            'model_version_policy { specific { versions: 1 } } version_labels { key: "b" value: 1 } }\uff0c'
            "config { name: 'c' base_path: 'hdfs://h/m' model_platform: 'pmml' logging_config {}\n"
            "model_version_policy { Latest { num_versions: 2 } } } }"
        ).encode(),
        b'custom_model_config { [type.googleapis.com/google.protobuf.Any] { type_url: "a" } }',
    ],
    onnx_facts: [_with_external_data()],
    angel_graph: [(_NETWORK / "graph.json").read_bytes()],
    angel_matrix: list(map(_matrix, angel_models.ROW_FORMATS + angel_models.COLUMN_FORMATS)),
}
