"""The packages that a model needs without listing them. Each module has `requirements(model) -> list[str]`.

None of them runs the model's code or imports its framework.
"""

from importlib import import_module
from pathlib import Path

from emberlet.model.folder import ModelFolder
from emberlet_packager.archive.handler_source import may_define_predict

_MODULES = ("mlchain", "mms", "mxnet", "pmml", "sagemaker", "sklearn", "text", "torch")


def implied_requirements(model: ModelFolder) -> list[str]:
    return [line for name in _MODULES for line in import_module(f"{__name__}.{name}").requirements(model)]


def engine_file(model: ModelFolder) -> Path | None:
    """The model file that Emberlet itself will open. None where the model's own code may do the predicting."""
    return None if may_predict_itself(model) else model.model_file()


def may_predict_itself(model: ModelFolder) -> bool:
    handler = model.handler()
    return (model.has_code and not handler) or bool(handler and may_define_predict(*handler))
