"""What packing takes from an MLflow folder."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from emberlet.model.folder import ModelFolder
from emberlet.model.mlflow import MLMODEL
from emberlet_packager import progress
from emberlet_packager.dependencies import exact_version, runtime_requirements
from emberlet_packager.hooks import is_onnx

_IMPORTS_MLFLOW = re.compile(rb"(?m)^\s*(?:import|from)\s+mlflow\b")


def is_mlflow(model: ModelFolder) -> bool:
    """Whether it is served as an MLflow folder, rather than by a handler that the user added."""
    has_mlmodel = not model.is_bare_file and (model.path / MLMODEL).is_file()
    return has_mlmodel and model.style in ("graph", "mlflow")


def store_adopted(config: Any, source: ModelFolder) -> None:
    """Writes into emberlet.toml what was read from MLmodel, so that the packed model needs no YAML reader."""
    adopted = source.config

    def relative(file: Path) -> str:
        return file.relative_to(source.path).as_posix()

    values = {
        "model": adopted.model and relative(adopted.model),
        "features": list(adopted.features),
        "column_kinds": dict(adopted.column_kinds),
        "samples": [{"input": relative(sample.input)} for sample in adopted.samples],
    }
    for key, value in values.items():
        if value and (key == "column_kinds" or not config.get(key)):
            config[key] = value


def logged_requirements(model: ModelFolder, lines: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Those in the folder's requirements.txt that serving it needs. MLflow pins all that training had imported."""
    if model.style == "graph" and is_onnx(model.model_file()):
        return
    needs_mlflow = model.has_code or any(_IMPORTS_MLFLOW.search(file.read_bytes()) for file in model.path.rglob("*.py"))
    overruled = set(map(_name_in, model.config.requirements)) - {None}
    runtime = {canonicalize_name(needed.name): needed for needed in runtime_requirements()}
    for line, origin in lines:
        if (name := _name_in(line)) in overruled or (name in ("mlflow", "mlflow-skinny") and not needs_mlflow):
            continue
        if name in runtime and (pin := exact_version(Requirement(line))) and pin not in runtime[name].specifier:
            line = "numpy<2" if name == "numpy" else name  # which still reads what NumPy 1 pickled
            progress.warn(f"{origin} asks for {name} {pin}, but Emberlet needs {runtime[name]}: taking {line}")
        yield line, origin


def _name_in(line: str) -> Any:
    """None for a line that is no requirement, which its reader reports."""
    try:
        return canonicalize_name(Requirement(line).name).replace("xgboost-cpu", "xgboost")
    except InvalidRequirement:
        return None
