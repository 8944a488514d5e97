"""Angel Serving's REST bodies: `{"instances": […]}` in, `{"predictions": […]}` out."""

from typing import Any

from emberlet import codecs
from emberlet.compat.angel.predictions import adopt, predictions
from emberlet.compat.angel.status import status as status
from emberlet.core.errors import InputError, brief
from emberlet.handlers.base import Call
from emberlet.handlers.envelope import unwrap
from emberlet.handlers.graph.row_forms import RowFormHandler


def preprocess(handler: RowFormHandler, call: Call) -> Any:
    if call.body.format != codecs.JSON:
        raise call.body.unsupported((codecs.JSON,))
    items, envelope, _ = unwrap(document := call.body.decode(), ["instances"])
    if not envelope or type(items) is not list:
        raise InputError(f'expected {{"instances": […]}}, but got {brief(document)}')
    return adopt(handler, call, [handler.instance(item) for item in items])


def postprocess(handler: RowFormHandler, call: Call) -> tuple[bytes, str]:
    return codecs.codec(codecs.JSON).encode({"predictions": predictions(handler, call)}), codecs.JSON
