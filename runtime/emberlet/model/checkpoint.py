"""What transformers, timm and sentence-transformers save: its task, and whether it can be exported for that.

It reads only configs and the names of files, so a download can ask before it fetches any weights.
"""

import mmap
import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from emberlet.core.errors import ModelError, brief
from emberlet.core.registry import TASK_FILES, TASKS, TaskRow
from emberlet.model.side_files import SideFile, read_json

POOLED_OUTPUT = "sentence_embedding"
VOCABULARIES = {  # what transformers builds a tokenizer from
    *("tokenizer.json", "vocab.json", "vocab.txt"),
    *("sentencepiece.bpe.model", "spiece.model", "spm.model", "tokenizer.model"),
}

_EMBEDDING = TASKS["text-embedding"]
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_PICKLED_WEIGHTS = re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin")
_MODULE_FILE = re.compile(r"\d+_\w+/((cnn_)?config\.json|model\.safetensors)", re.ASCII)
_OTHER_FILES = ("added_tokens.json", "merges.txt", "special_tokens_map.json", "model.safetensors.index.json")

_MODULES_OF_THE_TASK = {"Transformer", "Pooling", "Normalize"}
_MODULES_WITH_WEIGHTS = {"CNN", "Dense", "LayerNorm", "WeightedLayerPooling"}
_MODULES = {*_MODULES_OF_THE_TASK, *_MODULES_WITH_WEIGHTS, "Dropout"}

_GENERATORS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_USE_A_HANDLER = "download it, load it in handler.py, and list its packages in `requirements`"


def checkpoint_files(names: Collection[str]) -> list[str]:
    """Those of a folder's files that an export reads, and none if it is no checkpoint. No code is among them."""
    if "config.json" not in names or not any(_WEIGHTS.fullmatch(n) or _PICKLED_WEIGHTS.fullmatch(n) for n in names):
        return []
    fixed = {*TASK_FILES, *VOCABULARIES, *_OTHER_FILES}
    return sorted(name for name in names if name in fixed or _WEIGHTS.fullmatch(name) or _MODULE_FILE.fullmatch(name))


class Checkpoint:
    """`names` are all of its files, of which only the JSON ones need be in `path`."""

    def __init__(self, name: str, path: Path, names: Collection[str] | None = None) -> None:
        self.name, self.path = name, path
        if names is None:
            found = (*path.glob("*"), *path.glob("[0-9]*_*/*"))
            names = [file.relative_to(path).as_posix() for file in found if file.is_file()]
        self.files = checkpoint_files(names)
        self._names = set(names)

    @cached_property
    def config(self) -> SideFile:
        return SideFile(self, "config.json")

    @cached_property
    def modules(self) -> list[tuple[str, str]]:
        """Each sentence-transformers module's class and folder. A class from elsewhere keeps its full name."""
        try:
            listed = read_json(self, "modules.json", list) or []
            return [(re.sub(r"^sentence_transformers\.(\w+\.)*", "", m["type"]), m.get("path", "")) for m in listed]
        except (KeyError, TypeError, AttributeError):
            raise ModelError("modules.json must list objects that each have a type") from None

    @property
    def is_timm(self) -> bool:
        values = self.config.values
        return "architecture" in values and ("pretrained_cfg" in values or "crop_pct" in values)

    @property
    def has_weights(self) -> bool:
        return any(map(_WEIGHTS.fullmatch, self._names))

    @property
    def graph_must_pool(self) -> bool:
        """Whether it has modules that the embedding task lacks."""
        return any(kind not in _MODULES_OF_THE_TASK for kind, _ in self.modules)

    @property
    def lacks_tokenizer_json(self) -> bool:
        """Whether a text task would need the one that an export writes."""
        task = self.trained_for()
        return bool(task and not task.reads_images and "tokenizer.json" not in self._names)

    def is_whole(self, graph: Path) -> bool:
        """Publishers often export the transformer alone, without the modules that follow it."""
        if not self.graph_must_pool:
            return True
        if not graph.stat().st_size:
            return False
        with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.rfind(b"\x0a%c%b" % (len(POOLED_OUTPUT), POOLED_OUTPUT.encode())) >= 0

    def trained_for(self) -> TaskRow | None:
        """The task that fits it best, if any does."""
        if self.is_timm:
            return TASKS["image-classification"]
        if any(kind == "Pooling" for kind, _ in self.modules) or "1_Pooling/config.json" in self._names:
            return _EMBEDDING  # whatever head it was trained from
        architecture = self._architecture
        fitting = [task for task in TASKS.values() if task.architecture and task.architecture in architecture]
        if fitting:
            # The first is the most general, and the others ask more of the labels.
            return next(task for task in reversed(fitting) if not self._misfit(task))
        is_encoder = architecture.endswith("Model") and "Head" not in architecture and self._reads_only_text
        return _EMBEDDING if is_encoder else None

    def task_of_graph(self) -> TaskRow | None:
        """The task for a graph that was exported from it, if the files of that task are there."""
        task = self.trained_for()
        if task and task.reads_images:
            return task if self.is_timm or "preprocessor_config.json" in self._names else None
        return None if self.lacks_tokenizer_json else task

    def task_to_export(self, wanted: str | None) -> TaskRow:
        """Raises, with advice, if an export would fail or give nonsense."""
        task = self._task(wanted)
        if problem := self._misfit(task) or self._obstacle(task):
            raise ModelError(f"{self.name} {problem}")
        return task

    @property
    def _architecture(self) -> str:
        return str(next(iter(self.config.get("architectures", list) or ()), ""))

    @property
    def _reads_only_text(self) -> bool:
        """And has no decoder, unless `architectures` names its encoder alone."""
        has_decoder = self.config.values.get("is_encoder_decoder") and not self._architecture.endswith("EncoderModel")
        has_more = has_decoder or "vision_config" in self.config.values or "preprocessor_config.json" in self._names
        return not has_more and ("vocab_size" in self.config.values or not self._names.isdisjoint(VOCABULARIES))

    def _task(self, wanted: str | None) -> TaskRow:
        best, architecture = self.trained_for(), "a timm model" if self.is_timm else self._architecture
        if not wanted and best:
            return best
        if not architecture:
            if wanted:
                return TASKS[wanted]
            raise ModelError(f"{self.name} has no `architectures` in config.json to tell the task from: give --task")
        if wanted:
            task = TASKS[wanted]
            # Any text encoder can be an embedder. Another kind of head may load as a classifier's, and give nonsense.
            if (best and best.auto_class == task.auto_class) or (task is _EMBEDDING and self._reads_only_text):
                return task
            if best:
                raise ModelError(f"{self.name} is {architecture}, which was not trained for {wanted}, but {best.name}")
        if architecture.endswith(_GENERATORS):
            raise ModelError(f"{self.name} generates text ({architecture}), as no built-in task does: {_USE_A_HANDLER}")
        if self._reads_only_text:
            raise ModelError(
                f"{self.name} is {architecture}, which was not trained for {wanted or 'any built-in task'}: "
                f"choose a fine-tuned model, or give --task {_EMBEDDING.name} to use it without its head"
            )
        raise ModelError(f"{self.name} is {architecture}, which no built-in task fits: {_USE_A_HANDLER}")

    def _misfit(self, task: TaskRow) -> str | None:
        labels = [str(label).lower() for label in (self.config.get("id2label", dict) or {}).values()]
        count = len(labels) or self.config.get("num_labels", int) or 2
        if task.name == "rerank" and count != 1:
            return f"has {count} labels, and rerank needs one score: use --task text-classification"
        if task.name == "zero-shot-classification" and not any(label.startswith("entail") for label in labels):
            return f"has no label for entailment, which {task.name} needs: choose a model that was trained on NLI"
        return None

    def _obstacle(self, task: TaskRow) -> str | None:
        if "auto_map" in self.config.values:
            return f"needs its own Python code (auto_map in config.json), which Emberlet never runs: {_USE_A_HANDLER}"
        if "quantization_config" in self.config.values:
            return "is quantized for another runtime: choose its original, and pack that with --quantize int8"
        if not self.has_weights:
            return (
                "has no model.safetensors, and Emberlet does not read pickled weights: load it with from_pretrained "
                "and save it with save_pretrained. On the hub, a pull request often has the file: add @refs/pr/N"
            )
        if task.reads_images:
            return None
        if self._names.isdisjoint(VOCABULARIES):
            return "has no tokenizer: add it with tokenizer.save_pretrained(FOLDER)"
        return self._obstacle_in_modules(task)

    def _obstacle_in_modules(self, task: TaskRow) -> str | None:
        kinds = [kind for kind, _ in self.modules]
        if other := next((kind for kind in kinds if kind not in _MODULES), None):
            return f"has the module {brief(other)}, which cannot be exported: {_USE_A_HANDLER}"
        made_by = SideFile(self, "config_sentence_transformers.json").get("model_type", str)
        is_embedder = task is _EMBEDDING and made_by in (None, "SentenceTransformer") and "Pooling" in kinds
        if kinds[1:] and not (is_embedder and kinds[0] == "Transformer"):
            return f"has modules that give no single vector for a text ({', '.join(kinds)}): {_USE_A_HANDLER}"
        for kind, folder in self.modules:
            if kind in _MODULES_WITH_WEIGHTS and f"{folder}/model.safetensors" not in self.files:
                return f"has no {folder}/model.safetensors: save it again with a current sentence-transformers"
        return None
