"""Gives a folder from `save_pretrained`, or from the hub, the task that its files imply."""

from contextlib import suppress
from typing import TYPE_CHECKING

from emberlet.core import paths
from emberlet.core.errors import ModelError
from emberlet.core.machine import on_lambda
from emberlet.model.config import CONFIG_FILE
from emberlet.model.specs import ModelSpec

if TYPE_CHECKING:
    from emberlet.model.checkpoint import Checkpoint
    from emberlet.model.folder import ModelFolder


def with_own_task(model: "ModelFolder", *, is_archive: bool = False) -> "ModelFolder":
    """Also says whether it needs an export, and raises if it does but can have none."""
    is_packed = model.manifest and model.manifest.checksums
    if is_packed or model.config.model or not (model.path / "config.json").is_file() or model.has_code:
        return model
    from emberlet.model.checkpoint import VOCABULARIES, Checkpoint

    checkpoint, found = Checkpoint(model.name, model.path), model.candidates()
    needs_export = not found and (model.is_checkpoint or bool(checkpoint.files))
    task = None
    if len(found) == 1 and found[0].suffix.lower() == ".onnx":
        may_choose = not (model.config.task or is_archive or _takes_tensors(model))
        with suppress(ModelError):  # the config.json may be anyone's
            if (may_choose or model.config.task) and checkpoint.has_weights:
                can_be_written = checkpoint.lacks_tokenizer_json and not VOCABULARIES.isdisjoint(checkpoint.files)
                needs_export = can_be_written or not checkpoint.is_whole(found[0])
            task = checkpoint.task_of_graph() if may_choose else None
    if needs_export:
        task = checkpoint.task_to_export(model.config.task)
    config = model.config._replace(task=task.name) if task else model.config
    return model._replace(config=config, needs_export=needs_export)


def may_export(spec: ModelSpec) -> bool:
    """Images have no packager."""
    from importlib.util import find_spec

    return spec.may_export and not on_lambda() and find_spec("emberlet_packager") is not None


def admit_download(spec: ModelSpec, task: str | None, checkpoint: "Checkpoint") -> None:
    checkpoint.task_to_export(task)
    if not may_export(spec):
        raise export_first(spec.shown_as or spec.location, task)


def export_first(location: str, task: str | None, *, has_code: bool = False) -> ModelError:
    import shlex

    flags = ["--to", "onnx"] if has_code else ["--task", task] if task else []
    command = shlex.join(["emberlet", "pack", location, *flags])
    return ModelError(f"{location} is a transformers checkpoint, which must be exported first. Run: {command}")


def _takes_tensors(model: "ModelFolder") -> bool:
    """A graph that was named itself, configured or deployed with no task has none."""
    origin = model.manifest and model.manifest.origin
    is_deployed = any(map(model.path.is_relative_to, (paths.BAKED_MODELS, paths.sagemaker_base().absolute())))
    return bool(origin and origin.path.endswith(".onnx")) or is_deployed or (model.path / CONFIG_FILE).is_file()
