"""Rewrites an ONNX file with its weights outside the graph, which onnxruntime then maps instead of parsing."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import onnx
from onnx import numpy_helper

from emberlet.core.errors import ModelError, brief
from emberlet.model.config import path_inside
from emberlet_packager.archive.config_edits import unused_path

_SMALLEST_EXTERNAL = 1024  # shape inference needs the small ones in the graph
_PAGE = 4096
_CHUNK = 1 << 24
_TYPED_FIELDS = ("float_data", "double_data", "int32_data", "int64_data", "uint64_data", "raw_data")


def read_graph(file: Path) -> onnx.ModelProto:
    try:
        return onnx.load(file, format="protobuf", load_external_data=False)
    except Exception as error:
        raise ModelError(f"{file.name} is not an ONNX model: {error}") from None


def graphs(graph: Any) -> Iterator[Any]:
    """A graph or a function, and every graph nested in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for nested in (*([attribute.g] if attribute.HasField("g") else []), *attribute.graphs):
                yield from graphs(nested)


def data_files(model: onnx.ModelProto, folder: Path) -> set[Path]:
    return {_source(tensor, folder)[0] for tensor, _ in _tensors(model) if tensor.data_location == tensor.EXTERNAL}


def own_data_files(graph: Path) -> set[Path]:
    """Those of a graph that is still in the user's folder, where it could name a file that is not its own."""
    files = data_files(read_graph(graph), graph.parent)
    homes = (graph.parent.resolve(), graph.resolve().parent)  # a hub's cache links both to one folder of blobs
    for file in sorted(files):
        inside = [file.resolve().relative_to(home) for home in homes if file.resolve().is_relative_to(home)]
        if not any(all(part[0] != "." for part in path.parts) for path in inside):
            raise ModelError(
                f"{graph.name} takes weights from {brief(str(file.resolve()), 200)}, which is hidden or outside its "
                "folder: if those are its weights, move them beside it"
            )
    return files


def read_values(tensor: onnx.TensorProto, folder: Path) -> Any:
    """onnx's own reader refuses a file that has hard links, as staged files do."""
    if tensor.data_location == tensor.EXTERNAL:
        raw = b"".join(_external_chunks(tensor, folder))
        tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw)
    return numpy_helper.to_array(tensor)


def write_with_external_data(model: onnx.ModelProto, source_folder: Path, target: Path) -> None:
    """Writes `target`, and `target`.data if there are weights. The same model gives the same bytes."""
    for graph in graphs(model.graph):  # onnxruntime saves these in hash order
        graph.initializer.sort(key=lambda tensor: tensor.name)
        graph.value_info.sort(key=lambda value: value.name)
    model.opset_import.sort(key=lambda opset: opset.domain)
    model.metadata_props.sort(key=lambda entry: entry.key)

    data_file = unused_path(target.with_name(target.name + ".data"))
    with data_file.open("xb") as data:
        for tensor, is_weight in _tensors(model):
            if tensor.data_location == tensor.EXTERNAL:
                _move(tensor, _external_chunks(tensor, source_folder), data, data_file.name)
            elif is_weight and tensor.data_type != tensor.STRING and tensor.ByteSize() >= _SMALLEST_EXTERNAL:
                raw = tensor.raw_data or numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
                _move(tensor, iter([raw]), data, data_file.name)
    if not data_file.stat().st_size:
        data_file.unlink()
    target.write_bytes(model.SerializeToString(deterministic=True))


def _tensors(model: onnx.ModelProto) -> Iterator[tuple[Any, bool]]:
    for graph in (nested for top in (model.graph, *model.functions) for nested in graphs(top)):
        yield from ((tensor, True) for tensor in getattr(graph, "initializer", ()))
        attributes = [*getattr(graph, "attribute_proto", ()), *(each for node in graph.node for each in node.attribute)]
        sparse = [*getattr(graph, "sparse_initializer", ())]
        for each in attributes:
            sparse += (*[each.sparse_tensor] * each.HasField("sparse_tensor"), *each.sparse_tensors)
        yield from ((tensor, False) for each in sparse for tensor in (each.values, each.indices))
        for each in attributes:
            yield from ((tensor, False) for tensor in (*[each.t] * each.HasField("t"), *each.tensors))


def _source(tensor: Any, folder: Path) -> tuple[Path, int, int | None]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    numbers = (entries.get("offset", "0"), entries.get("length", "0"))
    is_text = all(isinstance(value, str) for value in entries.values())  # protobuf gives bytes for bad UTF-8
    if not (is_text and all(re.fullmatch("[0-9]{1,18}", number) for number in numbers)):
        raise ModelError(f"the external data of {brief(tensor.name)} has no valid location, offset or length")
    file = path_inside(folder, entries.get("location", ""), f"the external data of {tensor.name!r}")
    if not file.is_file():
        raise ModelError(f"the weights file {file} is missing")
    return file, int(entries.get("offset", 0)), int(entries["length"]) if "length" in entries else None


def _external_chunks(tensor: Any, folder: Path) -> Iterator[bytes]:
    file, offset, length = _source(tensor, folder)
    left = file.stat().st_size - offset if length is None else length
    with file.open("rb") as source:
        source.seek(offset)
        while left > 0:
            if not (chunk := source.read(min(left, _CHUNK))):
                raise ModelError(f"the weights file {file} ends before {tensor.name!r} does")
            left -= len(chunk)
            yield chunk


def _move(tensor: Any, chunks: Iterator[bytes], data: IO[bytes], location: str) -> None:
    data.write(bytes(-data.tell() % _PAGE))
    offset = data.tell()
    data.writelines(chunks)
    for field in (*_TYPED_FIELDS, "external_data"):
        tensor.ClearField(field)
    tensor.data_location = tensor.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", data.tell() - offset)):
        tensor.external_data.add(key=key, value=str(value))
