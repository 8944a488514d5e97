"""The Open Inference Protocol's infer bodies: JSON, then any binary tensors."""

from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.codecs.json import parse
from emberlet.core.errors import InputError, brief, unknown_name
from emberlet.handlers.base import Call, Handler
from emberlet.protocols.adapters import adapter_for
from emberlet.protocols.adapters.graph import GraphAdapter
from emberlet.protocols.bodies import LISTS_PER_BYTE, checked_object, dumps, lists_in
from emberlet.protocols.open_inference.tensors import read_tensor, write_tensor

JSON_BYTES_HEADER = "inference-header-content-length"

_KEYS = ("id", "parameters", "inputs", "outputs")
_TRITON_ONLY = ("classification", "shared_memory_region", "sequence_id")  # to ignore one would change the answer


def preprocess(handler: Handler, call: Call) -> Any:
    data, adapter = call.body.data, adapter_for(handler, call)
    length = call.request.headers.get(JSON_BYTES_HEADER, str(len(data))).strip()
    if not (length.isascii() and length.isdecimal() and len(length) < 20 and int(length) <= len(data)):
        raise InputError(f"Inference-Header-Content-Length is {brief(length)}, but the body has {len(data)} bytes")
    try:
        document = parse(data[: int(length)], call.settings)
    except InputError as error:
        if JSON_BYTES_HEADER not in call.request.headers:
            raise
        raise InputError(f"in the first {length} bytes (Inference-Header-Content-Length): {error}") from None
    document = checked_object(document, _KEYS, "inputs")
    parameters = _parameters(document)
    binary = _flag(parameters, "binary_data_output", default=False)
    outputs = _by_name(document, "outputs")
    # Whether each output is to be binary. If the request names none, it gets them all.
    wanted = {name: _flag(_parameters(output), "binary_data", default=binary) for name, output in outputs.items()}
    call.protocol_state = adapter, document.get("id"), binary, wanted
    is_table = isinstance(adapter, GraphAdapter) and adapter.is_table
    return adapter.take_tensors(_inputs(document, memoryview(data)[int(length) :], len(data), is_table), parameters)


def postprocess(handler: Handler, call: Call) -> tuple[bytes, str]:
    adapter, request_id, binary, wanted = call.protocol_state
    outputs = adapter.outputs()
    for name in wanted.keys() - outputs.keys():
        raise InputError(unknown_name("output", name, outputs))
    wanted = wanted or dict.fromkeys(outputs, binary)
    written = [write_tensor(name, outputs[name], binary=as_binary) for name, as_binary in wanted.items()]
    document = {"model_version": str(call.request.version), "model_name": call.request.model}
    document |= {} if request_id is None else {"id": request_id}
    text = dumps(document | {"outputs": [tensor for tensor, _ in written]})
    if not any(wanted.values()):
        return text, codecs.JSON
    call.headers[JSON_BYTES_HEADER] = str(len(text))
    return b"".join([text, *(raw for _, raw in written)]), codecs.BYTES


def _inputs(document: dict[str, Any], rest: memoryview, body_bytes: int, is_table: bool) -> dict[str, np.ndarray]:
    arrays, lists = {}, 0
    for name, tensor in _by_name(document, "inputs").items():
        try:
            raw, size = None, _parameters(tensor).get("binary_data_size")
            if size is not None:
                if type(size) is not int or not 0 <= size <= len(rest):
                    raise InputError(
                        f"binary_data_size is {brief(size)}, but {len(rest)} bytes of binary data are left"
                    )
                raw, rest = rest[:size], rest[size:]
            arrays[name] = read_tensor(tensor, raw, body_bytes, is_table=is_table)
            if (lists := lists + lists_in(arrays[name].shape)) > LISTS_PER_BYTE * body_bytes:
                raise InputError(f"its shape, {brief(tensor['shape'])}, makes the inputs larger than the body")
        except InputError as error:
            raise InputError(f"input {brief(name)}: {error}") from None
    if not arrays:
        raise InputError('the request has no "inputs"')
    if len(rest):
        raise InputError(f"the last {len(rest)} bytes of the body belong to no input")
    return arrays


def _by_name(document: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    tensors, found = [] if document.get(key) is None else document[key], dict[str, Any]()
    for tensor in tensors if type(tensors) is list else [None]:
        if type(tensor) is not dict or type(name := tensor.get("name")) is not str:
            raise InputError(f'"{key}" must be a list of objects that each have a name')
        if found.setdefault(name, tensor) is not tensor:
            raise InputError(f'"{key}" has {brief(name)} twice')
    return found


def _parameters(owner: dict[str, Any]) -> dict[str, Any]:
    if type(parameters := owner.get("parameters") or {}) is not dict:
        raise InputError(f'"parameters" must be an object, not {brief(parameters)}')
    for name in filter(parameters.get, _TRITON_ONLY):
        raise InputError(f"the parameter {name} belongs to an extension of Triton's, which is not served")
    return parameters


def _flag(parameters: dict[str, Any], name: str, *, default: bool) -> bool:
    if type(value := parameters.get(name, default)) is not bool:
        raise InputError(f"{name} must be true or false, not {brief(value)}")
    return value
