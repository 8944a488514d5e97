"""An MXNet graph as the JSON that `Symbol.tojson` gives. Nothing here imports MXNet."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Graph = dict[str, Any]

_PLAIN_HEADS = {
    "LinearRegressionOutput": "identity",
    "LogisticRegressionOutput": "sigmoid",
    "MAERegressionOutput": "identity",
    "SVMOutput": "identity",
}


def symbol_file(checkpoint: Path) -> Path:
    prefix = re.sub(r"-\d+$", "", checkpoint.stem)
    return checkpoint.with_name(f"{prefix}-symbol.json")


def without_labels(text: str) -> str:
    """Removes the label inputs of the training heads, which a prediction never reads."""
    graph = json.loads(text)
    for node in graph["nodes"]:
        if node["op"] in ("SoftmaxOutput", "Softmax"):
            node["inputs"] = node["inputs"][:1] * 2  # kept, as its axis varies by build; its data is the dummy label
        elif node["op"] in _PLAIN_HEADS:
            node.update(op=_PLAIN_HEADS[node["op"]], attrs={}, inputs=node["inputs"][:1])
    return json.dumps(graph)


def vocabulary_sizes(graph: Graph) -> dict[str, int]:
    """The variables whose values index an embedding, and the rows of the smallest such table."""
    sizes: dict[str, int] = {}
    for node in graph["nodes"]:
        if node["op"] == "Embedding":
            rows = int(node["attrs"]["input_dim"])
            sizes |= {name: min(rows, sizes.get(name, rows)) for name in _variables(graph, [node["inputs"][0][0]])}
    return sizes


def _variables(graph: Graph, numbers: Iterable[int]) -> set[str]:
    reached, waiting = set(), list(numbers)
    while waiting:
        if (number := waiting.pop()) not in reached:
            reached.add(number)
            waiting += (source[0] for source in graph["nodes"][number]["inputs"])
    return {graph["nodes"][number]["name"] for number in reached if graph["nodes"][number]["op"] == "null"}


def side_files(file: Path) -> list[Path]:
    return [*file.parent.glob("*-symbol.json"), *file.parent.glob("signature.json")]
