"""Reads an MLflow folder as the emberlet.toml that it stands for. Packing writes that down, so this runs only once."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from emberlet.core.errors import ModelError, listing
from emberlet.core.logs import log
from emberlet.model.config import Config, Sample, path_inside
from emberlet.model.folder import ModelFolder
from emberlet.model.mlflow import MLMODEL, PYFUNC, MLmodel, read_mlmodel
from emberlet.model.script import CODE_FOLDER, DEFAULT_PROGRAM, is_script
from emberlet.settings import Settings

STYLE = "mlflow"
PYFUNC_HANDLER = "mlflow.pyfunc"

_FILE_KEYS = {"sklearn": "pickled_model", "xgboost": "data", "lightgbm": "data", "catboost": "data", "onnx": "data"}
_IN_EVERY_REPLY = ("predict", "predict_proba")
_KINDS = {"string": "category", "boolean": "boolean", "datetime": "datetime"}
_KINDS |= {"integer": "integer", "long": "integer", "float": "float32", "double": "number"}


def adopt(model: ModelFolder, settings: Settings) -> ModelFolder:
    """What emberlet.toml says wins. A folder that names its model file, or has a handler, is left as it is."""
    config, script = model.config, model.path / CODE_FOLDER / DEFAULT_PROGRAM
    if config.model or config.task or config.style not in (None, STYLE) or model.handler():
        return model
    if not config.style and is_script(script):
        return model
    described = read_mlmodel(model.path)
    name = next((name for name in _FILE_KEYS if name in described.flavors), None)
    obstacle = name and _obstacle(name, described, has_script=script.is_file())
    if name and not (obstacle or config.style):
        example = _example(model, described, "artifact_path")
        config = _for_engine(config, _file_of(model.path, name, described), _kinds_of(described, example))
        return model._replace(config=_with_sample(config, example))
    if PYFUNC not in described.flavors:
        raise ModelError(
            f"{model.name} cannot be served: its flavours ({listing(described.flavors)}) lack {PYFUNC}"
            + (f", and {obstacle}" if obstacle else "")
            + ". Save it with a `predict`, or load it in handler.py"
        )
    if obstacle and not config.style:
        log.info("%s runs through %s, since %s", model.name, PYFUNC_HANDLER, obstacle)
    config = _with_sample(config, _example(model, described, "serving_input_path", "artifact_path"))
    return model._replace(config=config._replace(style=STYLE, handler=config.handler or PYFUNC_HANDLER))


def _obstacle(name: str, described: MLmodel, *, has_script: bool) -> str | None:
    """Why the flavour's own file would not give what MLflow gives."""
    flavor, pyfunc = described.flavors[name], described.flavors.get(PYFUNC, {})
    loader, function = pyfunc.get("loader_module", f"mlflow.{name}"), pyfunc.get("predict_fn", "predict")
    kind, nested = str(flavor.get("model_class", name)), {each.type for each in described.inputs} - {*_KINDS, "tensor"}
    obstacles: dict[str, Any] = {
        f"it is loaded by {loader}": loader != f"mlflow.{name}",
        f"its predict_fn is {function}": function not in _IN_EVERY_REPLY,
        f"its signature has params ({listing(described.params)})": described.params,
        "it has a model_config": pyfunc.get("config"),
        f"its signature has columns of the type {listing(sorted(nested))}": nested and name != "onnx",
        f"its class is {kind}": name == "xgboost" and kind.partition(".")[0] != name,
        f"it is saved as {flavor.get('save_format')}": flavor.get("save_format", "cbm") != "cbm",
        f"its code is in {flavor.get('code')}": flavor.get("code") not in (None, CODE_FOLDER),
        f"its code has an {DEFAULT_PROGRAM}, which would be taken for a SageMaker script": has_script,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _file_of(folder: Path, name: str, described: MLmodel) -> Path:
    relative = str(described.flavors[name].get(_FILE_KEYS[name]))
    if not (file := path_inside(folder, relative, f"the model file in {MLMODEL}")).is_file():
        raise ModelError(f"{MLMODEL} names the model file {relative}, which is missing: copy the whole folder")
    return file


def _kinds_of(described: MLmodel, example: Path | None) -> dict[str, str | None]:
    """By column. With no signature, an example's names still give the order."""
    if not described.inputs and example and described.example.get("pandas_orient") == "split":
        with suppress(ValueError, LookupError, TypeError):  # running it reports that
            return dict.fromkeys(map(str, json.loads(example.read_bytes())["columns"]))
    return {str(column.name): _KINDS.get(column.type) for column in described.columns}


def _for_engine(config: Config, file: Path, kinds: dict[str, str | None]) -> Config:
    config = config._replace(model=file)
    if file.suffix == ".onnx":
        from emberlet.engines.onnx.file import input_names

        # MLflow gives a sole input all the columns, and each of several the column that has its name.
        fills_one = len(inputs := input_names(file)) == 1 and inputs != kinds.keys()
        return config._replace(features=config.features or tuple(kinds if fills_one else ()))
    known = {name: kind for name, kind in kinds.items() if kind}
    return config._replace(features=config.features or tuple(kinds), column_kinds={**known, **config.column_kinds})


def _example(model: ModelFolder, described: MLmodel, *keys: str) -> Path | None:
    if not (relative := next(filter(None, map(described.example.get, keys)), None)):
        return None
    file = path_inside(model.path, str(relative), f"the input example in {MLMODEL}")
    if (is_sparse := str(described.example.get("type")).startswith("sparse")) or not file.is_file():
        log.warning("%s has no sample: its input example is %s", model.name, "sparse" if is_sparse else "missing")
        return None
    return file


def _with_sample(config: Config, example: Path | None) -> Config:
    return config._replace(samples=config.samples or ((Sample(example),) if example else ()))
