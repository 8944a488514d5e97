"""Turns a folder that transformers or timm saved into an ONNX graph for a built-in task, once."""

from pathlib import Path

from emberlet.core.errors import ModelError
from emberlet.core.registry import EXTRAS, TASK_FILES, TaskRow
from emberlet.core.scratch import lock
from emberlet.model.checkpoint import Checkpoint
from emberlet.model.folder import ModelFolder
from emberlet.model.remote.progress import notify
from emberlet.model.remote.transfer import fingerprint
from emberlet_packager import progress
from emberlet_packager.archive.files import link_into, link_or_copy, sha256_of_each
from emberlet_packager.atomic import atomic_output, scratch_in
from emberlet_packager.caches import entry_for

_GRAPH = "model.onnx"
_GRAPH_FILES = (_GRAPH, f"{_GRAPH}.data")
_CHECKED = ".checked-"  # an empty file for each set of samples that the graph was compared on


def as_exported(model: ModelFolder) -> ModelFolder:
    """For a server. The checkpoint's own folder is not written to."""
    folder = _export(model, Checkpoint(model.name, model.path), model.task)
    config = model.config._replace(model=folder / _GRAPH)
    return model._replace(path=folder, config=config, needs_export=False, is_private=True)


def convert(model: ModelFolder) -> None:
    from emberlet_packager.archive.config_edits import editing
    from emberlet_packager.model_code import may_predict_itself

    if may_predict_itself(model):
        raise ModelError(
            f"{model.name} has code that may predict from the weights that --to onnx removes: "
            "pack it as it is, or remove its `predict` so that the graph runs in its place"
        )
    checkpoint = Checkpoint(model.name, model.path)
    task = checkpoint.task_to_export(model.config.task)
    folder = _export(model, checkpoint, task)
    for name in (*_GRAPH_FILES, *TASK_FILES):
        if (folder / name).exists():
            (model.path / name).unlink(missing_ok=True)  # it may be a hard link to the user's
            link_or_copy(folder / name, model.path / name)
    for file in (*model.path.glob("*.safetensors"), *model.path.glob("*.safetensors.index.json")):
        file.unlink()
    for name in () if model.has_code else set(checkpoint.files) - set(TASK_FILES):  # they are in the graph now
        (model.path / name).unlink(missing_ok=True)
    if not model.has_code and (trainers := model.path / "requirements.txt").is_file():
        progress.say(f"Leaving out {trainers.name}, since {model.name} has no code that could use it")
        trainers.unlink()
    with editing(model.path) as settings:
        settings["model"] = _GRAPH
        if not model.has_code:
            settings["task"] = task.name


def _export(model: ModelFolder, checkpoint: Checkpoint, task: TaskRow) -> Path:
    """The cached folder with the graph and the task's files."""
    # A handler's requests have their own form, in which only texts can be found.
    samples = () if model.has_code and task.reads_images else model.config.samples
    samples = tuple(sample for sample in samples if sample.input.is_file())  # one that is missing is reported later
    image = model.config.task_tables.get("image", {})
    exporter = sorted(Path(__file__).parent.glob("transformers_*.py"))
    sources = {name: model.path / name for name in checkpoint.files}
    key = [task.auto_class, repr(image), *sources, *sha256_of_each([*sources.values(), *exporter]).values()]
    entry = entry_for("exports", key)
    mark = entry / (_CHECKED + fingerprint(list(sha256_of_each(sample.input for sample in samples).values())))

    def has_graph() -> bool:
        return all((entry / name).is_file() for name in _GRAPH_FILES)

    def is_done() -> bool:
        return has_graph() and (not samples or mark.exists())

    if is_done():
        return entry
    with (entry.parent / ".lock").open("a+b") as turn:
        if not lock(turn):
            notify("Waiting for any other export to end")
            lock(turn, wait=True)
        if is_done():
            return entry
        with scratch_in(entry.parent) as scratch:
            is_new = not has_graph()
            link_into(draft := scratch / "model", sources | {n: entry / n for n in _GRAPH_FILES if not is_new})
            job: dict[str, object] = {
                "name": model.name,
                "path": str(draft),
                "task": task.name,
                "image": image,
                "graph": _GRAPH,
            }
            job |= {"samples": [(str(sample.input), sample.content_type) for sample in samples]}
            title = f"Exporting {model.name} for {task.name}, once" if is_new else f"Comparing {model.name}'s samples"
            _run(job, checkpoint, title)
            if is_new:
                with atomic_output(entry) as final:
                    kept = (name for name in (*_GRAPH_FILES, *TASK_FILES) if (draft / name).exists())
                    link_into(final, {name: draft / name for name in kept})
        mark.touch()
    return entry


def _run(job: dict[str, object], checkpoint: Checkpoint, title: str) -> None:
    from emberlet_packager.samples.tools import ONNX_EXPORTER, run_tool  # a cached export needs none of it

    requirements = [*EXTRAS["torch"], ONNX_EXPORTER, "transformers>=5,<6"]
    requirements += ["torchvision", "timm"] if checkpoint.is_timm else []
    requirements += ["sentence-transformers>=6"] if checkpoint.graph_must_pool else []
    probes, difference = run_tool("emberlet_packager.conversion.transformers_export", job, requirements, title)
    notify(f"The graph matches the checkpoint on {probes} inputs, to {difference:.1g} of the largest output")
