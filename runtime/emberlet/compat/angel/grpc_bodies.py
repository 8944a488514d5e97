"""Angel's gRPC `Request` and `Response`. For a model of no Angel platform, an instance is a row of its inputs."""

import math
from typing import Any

import numpy as np

from emberlet.codecs.json import too_deep
from emberlet.compat.angel.rest_bodies import adopt, predictions
from emberlet.core.errors import EmberletError, InputError, brief
from emberlet.handlers.base import Call, Handler
from emberlet.handlers.graph import GraphHandler
from emberlet.handlers.graph.instances import Instance, Sparse
from emberlet.handlers.graph.layout import Layout, OutputArranger
from emberlet.handlers.graph.row_forms import PmmlHandler, RowFormHandler
from emberlet.protocols.bodies import LISTS_PER_BYTE, lists_in
from emberlet.protos import decode, message_class

_SPARSE_FLAGS = (3, 4)
# What ListValue and MapValue call a value's type.
_SLOTS = {float: "d", int: "l", bool: "b", str: "s", bytes: "bs", np.float32: "f", np.float16: "f", np.int32: "i"}


class Unimplemented(EmberletError):
    status = 501


def preprocess(handler: Handler, call: Call) -> Any:
    method = call.request.path.rpartition("/")[2]
    if method != "Predict" and not isinstance(handler, PmmlHandler):
        raise Unimplemented(f"{method} is for PMML models: call Predict")
    if not isinstance(handler, GraphHandler):
        raise Unimplemented("Angel's instances cannot be given to a handler or a task: call this model over HTTP")
    request = decode("angel.serving.Request", call.request.body, call.settings)
    instances = []
    for number, message in enumerate(request.instances):
        try:
            instances.append(Instance(_value_of(message, call.settings.max_nesting_levels), message.name))
        except RecursionError:
            raise too_deep(call.settings.max_nesting_levels) from None
        except ValueError as error:
            raise InputError(f"instance {number} {error}") from None
    response = message_class("angel.serving.Response")(model_spec=request.model_spec)
    call.protocol_state = response, [instance.name for instance in instances]
    if isinstance(handler, RowFormHandler):
        return adopt(handler, call, instances)
    return _adopt_rows(handler, call, [instance.value for instance in instances])


def postprocess(handler: Handler, call: Call) -> tuple[bytes, str]:
    assert isinstance(handler, GraphHandler)
    response, names = call.protocol_state
    if isinstance(handler, RowFormHandler):
        data_type, field = ("DT_FLOAT", "s2f_map") if handler.form.platform == "torch" else ("DT_STRING", "s2s_map")
        for name, values in zip(names, predictions(handler, call), strict=True):
            prediction = response.predictions.add(name=name, flag="IF_STRINGKEY_VECTOR", dType=data_type)
            prediction.shape.dim.add(size=len(values))
            for key, value in values.items():
                if isinstance(value, list):  # a torch module with several outputs a line
                    _fill_list(prediction.mv.s2list_map[key], np.array(value, np.float32))
                else:
                    getattr(prediction.mv, field)[key] = value
    else:
        rows = OutputArranger(handler.engine.signature).by_row(call.value, Layout(keyed=True), len(names))
        for name, outputs in zip(names, rows, strict=True):
            _fill_map(response.predictions.add(name=name, flag="IF_MAP_OBJECT").mv, outputs)
    return response.SerializeToString(), "application/grpc"


def _adopt_rows(handler: GraphHandler, call: Call, rows: list[Any]) -> Any:
    if not rows:
        raise InputError("the request has no instances")
    if any(isinstance(row, Sparse) for row in rows):
        raise InputError("only a model of the platform angel takes sparse instances")
    signature = handler.engine.signature
    first_axes = [port.shape[0] if port.shape else 0 for port in signature.inputs if port.shape is not None]
    if len(rows) == 1 and any(type(size) is int and size != 1 for size in first_axes):  # it has no batch axis
        return handler.adopt(call, rows[0])
    feeds = handler.adopt(call, rows)
    if (count := OutputArranger(signature).count_rows(feeds)) != len(rows):
        raise InputError(f"each instance must be one row of the inputs, but these {len(rows)} make {count}")
    return feeds


def _value_of(instance: Any, levels: int) -> Any:
    """Goes by the field that is filled. `dType` and `flag` only repeat that, and clients are careless with them."""
    if not (field := instance.WhichOneof("value")):
        raise ValueError("has no value")
    if field == "mv":
        entries = _entries(instance.mv, levels)
        numbered = [key for key in entries if type(key) is int]
        if len(numbered) not in (0, len(entries)):
            raise ValueError("has both names and numbers as keys")
        if numbered or (not entries and instance.flag in _SPARSE_FLAGS):
            return Sparse(indices := sorted(numbered), [entries[index] for index in indices])
        return entries
    if field != "lv":
        return _plain(getattr(instance, field), levels)
    items, shape = _items(instance.lv, levels), [dim.size for dim in instance.shape.dim]
    if instance.lv.vlist or not shape or min(shape) < 0:
        return items
    if len(shape) > 32 or math.prod(shape) != len(items):
        raise ValueError(f"has the shape {brief(shape)}, but {len(items)} values")
    if not items or len(shape) == 1:
        return items
    if len(shape) > levels:
        raise RecursionError
    if lists_in(shape) > LISTS_PER_BYTE * len(items) + len(shape):
        raise ValueError(f"has the shape {brief(shape)}, which is far more lists than values")
    return np.array(items, object).reshape(shape).tolist()


def _items(message: Any, levels: int) -> list[Any]:
    if not levels:
        raise RecursionError
    filled = message.ListFields()
    if len(filled) > 1:
        raise ValueError(f"has values in both {filled[0][0].name} and {filled[1][0].name}: fill one list")
    if not filled:
        return []
    [(field, values)] = filled
    return [_plain(value, levels - 1) for value in values] if field.name in ("bs", "vlist", "mlist") else values[:]


def _entries(message: Any, levels: int) -> dict[Any, Any]:
    if not levels:
        raise RecursionError
    entries: dict[Any, Any] = {}
    for _, values in message.ListFields():
        for key in values:
            if key in entries:
                raise ValueError(f"has the key {brief(key)} in two maps")
            entries[key] = _plain(values[key], levels - 1)
    return entries


def _plain(value: Any, levels: int) -> Any:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError("has bytes that are not UTF-8 text") from None
    if isinstance(value, int | float | str):
        return value
    return (_items if value.DESCRIPTOR.name == "ListValue" else _entries)(value, levels)


def _fill_map(message: Any, values: dict[Any, Any]) -> None:
    message.SetInParent()
    for key, value in values.items():
        keys = "s" if isinstance(key, str) else "l"
        if isinstance(value, dict):
            _fill_map(getattr(message, f"{keys}2map_map")[key], value)
        elif isinstance(value, list) or np.ndim(value):
            _fill_list(getattr(message, f"{keys}2list_map")[key], value)
        else:
            scalar = value[()] if isinstance(value, np.ndarray) else value
            getattr(message, f"{keys}2{_slot(scalar)}_map")[key] = np.asarray(scalar).item()


def _fill_list(message: Any, values: Any) -> None:
    if not len(values):
        return
    if isinstance(values[0], dict):
        for value in values:
            _fill_map(message.mlist.add(), value)
    elif isinstance(values[0], list | np.ndarray):
        for value in values:
            _fill_list(message.vlist.add(), np.atleast_1d(value))
    else:
        getattr(message, _slot(values[0])).extend(np.asarray(values).tolist())


def _slot(value: Any) -> str:
    return _SLOTS.get(type(value)) or _SLOTS[type(value.item())]
