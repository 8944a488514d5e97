"""One vector for each text, pooled and normalised as sentence-transformers would."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emberlet import codecs
from emberlet.core.errors import InputError, ModelError, PredictionError, brief
from emberlet.core.signature import Port
from emberlet.handlers.base import array_of
from emberlet.model.folder import ModelFolder
from emberlet.model.side_files import SideFile, read_json
from emberlet.tasks.options import Options
from emberlet.tasks.parts import Item, Outputs, Row, choose_output
from emberlet.tasks.prompts import Prompts

_Pool = Callable[[np.ndarray, int], Any]  # takes the tokens that count, and how many come before them

_POOLS: dict[str, _Pool] = {
    "cls": lambda tokens, _: tokens[0],
    "max": lambda tokens, _: tokens.max(axis=0),
    "mean": lambda tokens, _: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens, _: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens, before: np.average(tokens, axis=0, weights=np.arange(len(tokens)) + before + 1),
    "lasttoken": lambda tokens, _: tokens[-1],
}
# Older files have a switch for each mode. Several are joined, in this order.
_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLED = "sentence_embedding"  # the output of a graph that holds all of a sentence-transformers model's modules
_BY_TOKEN = ("last_hidden_state", "token_embeddings")
_POOLING_FILE = "1_Pooling/config.json"


class EmbeddingHead:
    token_bytes = 0
    formats: tuple[str, ...] = (codecs.NPY, codecs.CSV)

    def __init__(self, model: ModelFolder, trials: Iterator[Outputs]) -> None:
        trial = next(trials)
        table = model.config.task_tables.get("embedding", {})
        preferred = (*_BY_TOKEN, _POOLED) if "pooling" in table else (_POOLED, *_BY_TOKEN)
        output = choose_output(trial, table, "embedding", preferred)
        self.outputs: tuple[str, ...] = (output,)
        shape = trial[output].shape
        if len(shape) not in (2, 3) or (output == "logits" and "output" not in table):
            raise ModelError(f"output {output!r} is not an embedding: export the model without its head")
        if len(shape) == 2 and "pooling" in table:
            raise ModelError(f"pooling has no effect, since output {output!r} is pooled already")
        modules = _modules(model)
        other = next(iter(modules.keys() - {"Transformer", "Pooling", "Normalize"}), None)
        if other and output != _POOLED:
            raise ModelError(
                f"modules.json has a {other} module, which is not built in: "
                f"export the whole model, with the output {_POOLED!r}, or write a handler"
            )
        modes = _modes(model, table, modules) if len(shape) == 3 else []
        self._pools = [_POOLS[mode] for mode in modes]
        self._prompts = Prompts(model)
        self.reads_first_token = modes == ["cls"] and self._prompts.are_pooled
        if not self._can_pool(None):
            raise ModelError(f"{_POOLING_FILE} leaves the prompt out of the pooling, but output {output!r} is pooled")
        self._normalize = table.get("normalize", "Normalize" in modules or not modules)
        self._width: int = shape[-1] * max(1, len(self._pools))
        if (kept := SideFile(model, "config_sentence_transformers.json").get("truncate_dim", int)) and kept > 0:
            self._width = min(self._width, kept)
        self.ports: tuple[Port, ...] = (Port("embedding", "float32", (None, self._width)),)
        self.answer_schema = array_of({"type": "number", "format": "float"}) | {"maxItems": self._width}
        self.info: Mapping[str, Any] = {"pooling": "+".join(modes) or None, "dimensions": self._width}

    def reduce(self, output: np.ndarray, rows: Sequence[Row]) -> np.ndarray:
        if not self._pools:
            return output
        if not self.reads_first_token and output.shape[1] < max(row.length for row in rows):
            raise PredictionError(f"output {self.outputs[0]!r} does not have a vector for each token")
        return np.array([self._pooled(tokens, row) for tokens, row in zip(output, rows, strict=True)], np.float32)

    def answer_bytes(self, options: Options) -> int:
        if (options.dimensions or 0) > self._width:
            raise InputError(f"dimensions must be at most the model's {self._width}, not {options.dimensions}")
        if not self._can_pool(options.prompt_name):
            raise InputError("this model leaves a prompt out of its pooling, which its graph cannot do")
        return self._width * 12  # as JSON

    def answers(self, items: Sequence[Item], options: Options) -> np.ndarray:
        # As in sentence-transformers, truncate_dim comes after the model's own normalising, but before a caller's.
        kept = options.dimensions or (self._width if options.normalize else None)
        vectors = np.stack([item.results[0][:kept] for item in items])
        if self._normalize if options.normalize is None else options.normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))
        return np.ascontiguousarray(vectors[:, : self._width])

    def _can_pool(self, prompt_name: str | None) -> bool:
        return not self._prompts.get(prompt_name) or self._prompts.are_pooled or bool(self._pools)

    def _pooled(self, tokens: np.ndarray, row: Row) -> np.ndarray:
        skipped = min(row.source or 0, row.length - 1)
        return np.concatenate([pool(tokens[skipped : row.length], skipped) for pool in self._pools])


def _modules(model: ModelFolder) -> dict[str, str]:
    """The folder of each sentence-transformers module, by its class."""
    try:
        listed = read_json(model, "modules.json", list) or []
        return {module["type"].rpartition(".")[2]: module.get("path", "") for module in listed}
    except (KeyError, TypeError, AttributeError):
        raise ModelError("modules.json must list objects that each have a type") from None


def _modes(model: ModelFolder, table: Mapping[str, Any], modules: Mapping[str, str]) -> list[str]:
    if "pooling" in table:
        return ["lasttoken" if table["pooling"] == "last" else table["pooling"]]
    file = SideFile(model, _POOLING_FILE)
    if "Pooling" in modules and not (file.values and modules["Pooling"] == "1_Pooling"):
        raise ModelError(
            f"modules.json has a Pooling module, but not in {_POOLING_FILE}: set pooling under [embedding]"
        )
    named = file.get("pooling_mode", str, list)
    modes = [named] if type(named) is str else named or [mode for key, mode in _SWITCHES.items() if file.get(key, bool)]
    for mode in modes:
        if type(mode) is not str or mode not in _POOLS:
            raise ModelError(f"{_POOLING_FILE} asks for the pooling {brief(mode)}, which is not built in")
    return modes or ["mean"]
