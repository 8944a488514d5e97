"""Angel Serving's REST bodies: `{"instances": […]}` in, `{"predictions": […]}` out. gRPC shares their contents.

A request succeeds or fails as a whole, with an InputError that names the instance at fault.
"""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.compat.angel import lenient_json
from emberlet.compat.angel.status import status as status
from emberlet.core.errors import InputError, brief
from emberlet.handlers.base import Call
from emberlet.handlers.envelope import unwrap
from emberlet.handlers.graph.instances import Instance
from emberlet.handlers.graph.layout import Layout
from emberlet.handlers.graph.row_forms import RowFormHandler

_FEW = 64  # instances


def preprocess(handler: RowFormHandler, call: Call) -> Any:
    if call.body.format != codecs.JSON:
        raise call.body.unsupported((codecs.JSON,))
    items, envelope, _ = unwrap(document := lenient_json.decode(call.body, call.settings), ["instances"])
    if not envelope or type(items) is not list:
        raise InputError(f'expected {{"instances": […]}}, but got {brief(document)}')
    return adopt(handler, call, [handler.instance(item) for item in items])


def postprocess(handler: RowFormHandler, call: Call) -> tuple[bytes, str]:
    return codecs.codec(codecs.JSON).encode({"predictions": predictions(handler, call)}), codecs.JSON


def adopt(handler: RowFormHandler, call: Call, instances: Sequence[Instance]) -> Any:
    """Returns what a translator's `preprocess` should. Leaves `call.protocol_state` to the translator."""
    if not instances:
        raise InputError("the request has no instances")
    feeds = handler.feeds_of([instance.value for instance in instances])
    call.state = Layout(), len(instances), [instance.name for instance in instances]
    return feeds


def predictions(handler: RowFormHandler, call: Call) -> list[dict[str, Any]]:
    """One for each adopted instance. The values are strings, or for `torch` numbers."""
    outputs, (_, count, names) = call.value, call.state
    columns: dict[str, Sequence[Any]]
    if handler.form.platform == "torch":
        columns = {"pred": [_shortest(value) for value in outputs["pred"]]}
    elif handler.form.platform == "pmml":
        columns = {name: [_pmml_text(value) for value in column] for name, column in outputs.items()}
    else:
        absent = np.full(count, np.nan)
        columns = {"sid": [name or str(number) for number, name in enumerate(names)]}
        for key in ("pred", "proba", "predLabel", "trueLabel", "attached"):
            column = np.zeros(count) if key == "trueLabel" else outputs.get(key, absent)
            columns[key] = _java_texts(column) if count > _FEW else list(map(java_text, column.tolist()))
    return list(map(dict, map(zip, repeat(tuple(columns)), zip(*columns.values(), strict=True))))


def java_text(number: float | np.floating[Any]) -> str:
    """As Java prints it: the fewest digits that tell it apart, with an exponent outside 0.001 to ten million."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    if number == 0 or 1e-3 <= abs(float(number)) < 1e7:
        return repr(number) if type(number) is float else np.format_float_positional(number, trim="0")
    digits, _, exponent = np.format_float_scientific(number, trim="0").partition("e")
    return f"{digits}E{int(exponent)}"


def _java_texts(column: np.ndarray) -> list[str]:
    """Of doubles. Labels repeat, so each is written once; by its bits, which tell the two zeros apart."""
    bits, places = np.unique(column.astype(np.float64).view(np.int64), return_inverse=True)
    return list(np.array(list(map(java_text, bits.view(np.float64).tolist())), object)[places].tolist())


def _shortest(value: Any) -> Any:
    """A float32's own digits, without those that widening it would add."""
    return [_shortest(item) for item in value] if np.ndim(value) else float(str(value))


def _pmml_text(value: Any) -> str:
    if value is None or value != value:
        return "N/A"
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return java_text(value) if isinstance(value, float | np.floating) else str(value)
