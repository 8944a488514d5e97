"""Which of a repository's files to fetch, each by the name that it gets in the model's folder.

Those names are of fixed forms, or lie under `onnx/`. So nothing can arrive as a handler or as `emberlet.toml`.
"""

import mmap
import posixpath
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from emberlet.core.errors import brief, listing, nearest
from emberlet.core.registry import TASK_FILES
from emberlet.model.checkpoint import checkpoint_files
from emberlet.model.remote.errors import DownloadError

GRAPH = "onnx/model.onnx"

# A tensor's external_data (field 13) with the key "location", up to the length of its value.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
_EXTERNAL_DATA_TAG = b"\x6a"


class Forms(NamedTuple):
    """The files of each form of the model. One may be empty."""

    graph: dict[str, str]
    checkpoint: dict[str, str]


def select(files: Collection[str], path: str) -> Forms:
    """`path` is a graph, a folder, or empty for the top."""
    if path in files:
        if not path.endswith(".onnx"):
            raise DownloadError(f"{path} is not an .onnx file: name a graph, a folder or the whole repository")
        return Forms(_for_graph(files, path), {})
    prefix = f"{path}/" if path else ""
    inside = [file.removeprefix(prefix) for file in files if file.startswith(prefix)]
    if path and not inside:
        guess = nearest(path, files)
        raise DownloadError(f"the repository has no {path}" + (f"; did you mean {guess}?" if guess else ""), 404)

    graphs = sorted(name for name in inside if re.fullmatch(r"(onnx/)?[^/]+\.onnx", name))
    checkpoint = {name: prefix + name for name in checkpoint_files(inside)}
    graphs = [name for name in ("model.onnx", GRAPH) if name in graphs][:1] or graphs
    if len(graphs) == 1:
        return Forms(_for_graph(files, prefix + graphs[0]), checkpoint)
    if checkpoint and (not graphs or any(name.endswith(".safetensors") for name in checkpoint)):
        return Forms({}, checkpoint)
    if choices := graphs or sorted(name for name in inside if name.endswith(".onnx")):
        raise DownloadError(f"it has no single graph to serve; add the path of one to the URL: {listing(choices)}")
    if "adapter_config.json" in inside:
        raise DownloadError("it is an adapter: merge it into its base with peft's merge_and_unload, and save that")
    raise DownloadError("it has no .onnx file, and no model.safetensors beside a config.json")


def select_external_data(files: Collection[str], graph: str, copy: Path) -> dict[str, str]:
    """The weights files that the fetched `copy` of `graph` refers to."""
    chosen = {}
    for location in sorted(_locations(copy)):
        name = posixpath.normpath(location)
        if name.startswith(("/", "..")) or name.lower().endswith((".py", ".onnx")):
            raise DownloadError(f"{graph} names {brief(location)} as its weights, which is not an allowed name")
        if (source := posixpath.join(posixpath.dirname(graph), name)) not in files:
            raise DownloadError(f"{graph} keeps its weights in {brief(location)}, which the repository lacks")
        chosen[f"onnx/{name}"] = source
    return chosen


def _for_graph(files: Collection[str], graph: str) -> dict[str, str]:
    """Looks no higher than the folder that holds `onnx/`: files above that may be another model's."""
    beside = posixpath.dirname(graph)
    above, last = posixpath.split(beside)
    folders = (beside, above) if last == "onnx" else (beside,)  # the later one wins
    found = {name: file for top in folders for name in TASK_FILES if (file := posixpath.join(top, name)) in files}
    return found | {GRAPH: graph}


def _locations(graph: Path) -> set[str]:
    """Searches the bytes, so subgraphs count too; the `onnx` package is not in images."""
    if not graph.stat().st_size:
        return set()
    found = set()
    with graph.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for match in _LOCATION.finditer(data):
            if _EXTERNAL_DATA_TAG in data[max(match.start() - 3, 0) : match.start()]:
                length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(match[1]))
                found.add(data[match.end() : match.end() + length].decode(errors="replace"))
    return found
