"""A folder that a model server's config gives a platform, which then says which of its files is the model."""

from pathlib import Path

from emberlet.core.errors import ModelError, listing, unknown_name
from emberlet.model.engine_files import detected_files
from emberlet.model.folder import ModelFolder, visible_entries
from emberlet.settings import Settings

GRAPH_FILE = "graph.json"  # stands for its whole folder

_FILES = {"angel": GRAPH_FILE, "pmml": ".pmml", "torch": ".pt", "onnx": ".onnx", "mxnet": ".params"}


def adopt(model: ModelFolder, settings: Settings) -> ModelFolder:
    """The folder's own config and code come first."""
    if not model.platform:
        return model
    platform = model.platform.lower()
    if platform not in _FILES:
        raise ModelError(unknown_name("platform", model.platform, _FILES))
    if model.config.model or model.style != "graph":
        return model
    files = [file for file in visible_entries(model.path) if file.is_file()]
    found = [file for file in files if _FILES[platform] in (file.name, file.suffix.lower())]
    if platform == "pmml" and not found:
        found = [file for file in detected_files(model.path) if file.name != GRAPH_FILE]
    if not found:
        held = listing(file.name for file in files) or "no files"
        raise ModelError(f"{model.name} has no {_FILES[platform]} file, which platform {platform} needs; it has {held}")
    chosen = max(found, key=lambda file: (len(file.name), file.name)) if platform == "mxnet" else found[0]  # by epoch
    return model._replace(config=model.config._replace(model=chosen))


def is_graph(file: Path) -> bool:
    return file.is_file()


def matrix_folders(graph: Path) -> list[Path]:
    return [meta.parent for meta in graph.parent.glob("*/meta")]
