"""Joins several requests' rows into one run of a graph, and gives each its own rows back."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from emberlet.core.errors import ModelError, PredictionError
from emberlet.core.signature import Signature
from emberlet.handlers.arrays import BadValue, to_array
from emberlet.handlers.base import Call
from emberlet.handlers.batching import Batching

Feeds = dict[str, Any]


def count_rows(feeds: Feeds) -> int:
    """0 if the inputs differ in that."""
    first, *others = {len(array) for array in feeds.values()}
    return 0 if others else first


def inputs_with_rows(signature: Signature, feeds: Feeds, rows: int) -> list[str]:
    """Those that have that many, on an axis that could have fewer."""
    free = (port for port in signature.inputs if port.is_tensor and not (port.shape and type(port.shape[0]) is int))
    return [port.name for port in free if feeds[port.name].shape[:1] == (rows,)]


def check_rows(outputs: dict[str, Any], rows: int) -> None:
    for name, output in outputs.items():
        if (np.shape(output)[:1] if isinstance(output, np.ndarray) else (len(output),)) != (rows,):
            raise PredictionError(f"output {name!r} does not have a row for each input row, so it cannot be batched")


class RowBatcher:
    def __init__(self, signature: Signature, batching: Batching) -> None:
        self._signature = signature
        self._batching = batching
        for port in (*signature.inputs, *signature.outputs):
            first = port.shape[0] if port.shape else None
            # Exporters often misstate an output's first axis as 1, and leave its rank out. Each run is checked.
            lenient = port in signature.outputs and (first == 1 or port.shape is None)
            if (not port.shape or type(first) is int) and not lenient:
                raise ModelError(f"batching needs a free first axis, but {port.name!r} is {port}")
        batch_axes = {port.shape[0] for port in signature.inputs if port.shape} - {None}
        for port in signature.outputs:
            if batch_axes.intersection((port.shape or ())[1:]):
                raise ModelError(f"batching would mix callers' rows: {port.name!r} ({port}) has the first axis twice")
        if batching.pad_value is not None:
            self._check_padding()

    def group(self, calls: Sequence[Call], *, pad: bool) -> Iterator[list[Call]]:
        """Requests whose rows have one shape, or with `pad` any shape, up to the most rows allowed."""
        filling: dict[object, tuple[list[Call], int]] = {}
        for call in calls:
            if not (rows := count_rows(call.value)):
                yield [call]
                continue
            key = None if pad else self.row_shapes(call.value)
            group, total = filling.get(key, ([], 0))
            if group and total + rows > self._batching.max_size:
                yield group
                group, total = [], 0
            filling[key] = [*group, call], total + rows
        yield from (group for group, _ in filling.values())

    def row_shapes(self, feeds: Feeds) -> tuple[tuple[int, ...], ...]:
        return tuple(array.shape[1:] for array in self._arrays(feeds))

    def needs_filling(self, feeds: Feeds) -> bool:
        return bool(self._batching.allowed_sizes) and 0 < (rows := count_rows(feeds)) < self._batching.filled_size(rows)

    def join(self, requests: Sequence[Feeds], *, fill: bool = True) -> Feeds:
        joined = {}
        for port in self._signature.inputs:
            arrays = [feeds[port.name] for feeds in requests]
            row_shape = np.max([array.shape[1:] for array in arrays], axis=0).astype(int).tolist()
            rows = sum(map(len, arrays))
            filler = "" if port.dtype == "string" else self._batching.pad_value or 0
            size = self._batching.filled_size(rows) if fill else rows
            batch = joined[port.name] = np.full((size, *row_shape), filler, arrays[0].dtype)
            start = 0
            for array in arrays:
                batch[(slice(start, start + len(array)), *map(slice, array.shape[1:]))] = array
                start += len(array)
            batch[rows:] = batch[rows - 1]
        return joined

    def split(self, outputs: dict[str, Any], joined: Feeds, requests: Sequence[Feeds]) -> list[dict[str, Any]]:
        check_rows(outputs, count_rows(joined))
        padded = self._axis_sizes(joined)
        results, start = [], 0
        for feeds in requests:
            rows = slice(start, start := start + len(self._arrays(feeds)[0]))
            own = self._axis_sizes(feeds)
            result = {}
            for port in self._signature.outputs:
                output = outputs[port.name][rows]
                for axis, label in enumerate(port.shape or ()):
                    if axis and own.get(label) != padded.get(label):
                        if output.shape[axis] != padded[label]:
                            raise PredictionError(f"axis {label!r} of output {port.name!r} does not follow its input")
                        output = output[(*[slice(None)] * axis, slice(own[label]))]
                result[port.name] = output
            results.append(result)
        return results

    def _arrays(self, feeds: Feeds) -> list[np.ndarray]:
        return [feeds[port.name] for port in self._signature.inputs]

    def _axis_sizes(self, feeds: Feeds) -> dict[object, int]:
        pairs = (zip(port.shape or (), feeds[port.name].shape, strict=True) for port in self._signature.inputs)
        return {name: size for pair in pairs for name, size in list(pair)[1:] if type(name) is str}

    def _check_padding(self) -> None:
        """Padding is cut from an output by its axes' names. Without them, it would reach the caller."""
        named = {axis for port in self._signature.inputs for axis in (port.shape or ())[1:] if type(axis) is str}
        for port in self._signature.outputs:
            free = [axis for axis in (port.shape or ())[1:] if type(axis) is not int]
            if (port.is_tensor and port.shape is None) or not named.issuperset(free):
                raise ModelError(f"pad_value needs each free axis of output {port.name!r} ({port}) to name an input's")
        for port in self._signature.inputs:
            if port.dtype != "string" and any(type(axis) is not int for axis in (port.shape or ())[1:]):
                try:
                    to_array(self._batching.pad_value, port.dtype)
                except BadValue as error:
                    raise ModelError(f"pad_value does not fit input {port.name!r}: {error}") from None
