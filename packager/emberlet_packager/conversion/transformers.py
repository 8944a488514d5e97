"""Turns a folder that transformers or timm saved into an ONNX graph for a built-in task."""

from importlib import import_module
from importlib.util import find_spec

from emberlet.core.errors import ModelError
from emberlet.core.extras import requires_extra
from emberlet.core.registry import TASKS, TaskRow
from emberlet.model.folder import ModelFolder
from emberlet.tasks.side_files import SideFile
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import editing
from emberlet_packager.conversion.transformers_packages import provide_packages
from emberlet_packager.model_code import may_predict_itself

_GRAPH = "model.onnx"
_HEADLESS = next(task for task in TASKS.values() if not task.architecture)  # it fits any text encoder
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json")


def convert(model: ModelFolder) -> None:
    config = SideFile(model, "config.json")
    _require_no_code(model, config)
    task = _task_of(model, config)
    with requires_extra("torch", "--to onnx"):
        import_module("torch")
    if "architecture" in config.values and not find_spec("timm"):  # its torchvision must match the user's torch
        raise ModelError(f"{model.name} is a timm model. Run: pip install timm")
    provide_packages()
    from emberlet_packager.conversion.transformers_export import export

    export(model, task, model.path / _GRAPH)

    for file in (*model.path.glob("*.safetensors"), *model.path.glob("*.safetensors.index.json")):
        file.unlink()
    if not model.has_code and (trainers := model.path / "requirements.txt").is_file():
        progress.say(f"Leaving out {trainers.name}, since {model.name} has no code that could use it")
        trainers.unlink()
    with editing(model.path) as settings:
        settings["model"] = _GRAPH
        if not model.has_code:
            settings["task"] = task.name


def _require_no_code(model: ModelFolder, config: SideFile) -> None:
    if may_predict_itself(model):
        raise ModelError(
            f"{model.name} has code that may predict from the weights that --to onnx removes: "
            "pack it as it is, or remove its `predict` so that the graph runs in its place"
        )
    if "auto_map" in config.values:
        raise ModelError(f"{model.name} needs its own Python code (auto_map in config.json), which Emberlet never runs")


def _task_of(model: ModelFolder, config: SideFile) -> TaskRow:
    """Another kind of head may load as a classifier's, and then give nonsense."""
    name = kind = str(next(iter(config.get("architectures", list) or ()), ""))
    if "architecture" in config.values:  # timm's
        name, kind = "a timm model", "TimmWrapperForImageClassification"
    trained_for = next((task for task in TASKS.values() if task.architecture and task.architecture in kind), None)
    if model.config.task:
        if name and model.task not in (trained_for, _HEADLESS):
            raise ModelError(f"{model.name} is {name}, which was not trained for {model.task.name}")
        return model.task
    if trained_for:
        return trained_for
    if not name:
        raise ModelError("config.json has no `architectures` to tell the task from: give --task")
    reads_text = any((model.path / file).is_file() for file in _TOKENIZER_FILES)
    is_bare_encoder = name.endswith("Model") and "Head" not in name
    if reads_text and (is_bare_encoder or (model.path / "1_Pooling").is_dir()):
        return _HEADLESS
    advice = f"; --task {_HEADLESS.name} exports it without its head" if reads_text else ""
    raise ModelError(f"no built-in task fits {name}: --to onnx exports classifiers and text encoders{advice}")
