"""What an exported program takes and gives. Its compiled graph carries this too, so both refuse the same requests."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from emberlet.core.errors import InputError
from emberlet.core.signature import Port, Signature

_BAD_INDEX = re.compile(r"out of (range|(data )?bounds?)|invalid index", re.IGNORECASE)


class Axis(NamedTuple):
    """A free axis. Its size is `step * n + offset`, and all axes with one `symbol` have the same n."""

    input: str
    place: int
    symbol: str
    step: int
    offset: int
    low: int
    high: int | None


class Contract(NamedTuple):
    signature: Signature
    axes: tuple[Axis, ...]
    handles_nan: bool

    def check(self, inputs: Mapping[str, Any]) -> None:
        """Outside these sizes, the trace may have taken the wrong branch."""
        seen: dict[str, tuple[Axis, int]] = {}
        for axis in self.axes:
            number, rest = divmod(inputs[axis.input].shape[axis.place] - axis.offset, axis.step)
            first, expected = seen.setdefault(axis.symbol, (axis, number))
            if number != expected:
                size = axis.step * expected + axis.offset
                rule = f"{size}, to go with axis {first.place} of {first.input!r}"
            elif rest or number < axis.low or (axis.high is not None and number > axis.high):
                rule = f"at least {axis.step * axis.low + axis.offset}"
                rule += "" if axis.high is None else f" and at most {axis.step * axis.high + axis.offset}"
                rule += "" if axis.step == 1 else f", in steps of {axis.step}"
            else:
                continue
            raise self._error(inputs, f"it was exported for axis {axis.place} of {axis.input!r} to be {rule}")

    def refusal(self, inputs: Mapping[str, Any], cause: str) -> InputError:
        """For a run that failed. torch and onnxruntime each have their own words for the same fault."""
        return self._error(
            inputs, "an index is out of range" if _BAD_INDEX.search(cause) else "these sizes do not fit it"
        )

    def _error(self, inputs: Mapping[str, Any], cause: str) -> InputError:
        given = ", ".join(f"{port.name!r} {list(inputs[port.name].shape)}" for port in self.signature.inputs)
        return InputError(f"the model refused the input ({given}): {cause}")

    def as_text(self) -> str:
        return orjson.dumps([self.signature.as_json(), list(map(tuple, self.axes)), self.handles_nan]).decode()


def read_contract(text: str) -> Contract:
    sides, axes, handles_nan = orjson.loads(text)
    ports = (tuple(Port(port["name"], port["dtype"], tuple(port["shape"])) for port in side) for side in sides.values())
    return Contract(Signature(*ports), tuple(Axis(*axis) for axis in axes), handles_nan)
