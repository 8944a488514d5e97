"""Imports a script, and finds its functions."""

import inspect
import shlex
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from emberlet.core.errors import ModelError, nearest
from emberlet.core.logs import log
from emberlet.model.script import CONTAINER_PACKAGES

Function = Callable[..., Any]

_PARAMETERS = {
    "pre_model_fn": ("model_dir",),
    "model_fn": ("model_dir",),
    "model_warmup_fn": ("model_dir", "model"),
    "input_fn": ("data", "content_type"),
    "predict_fn": ("data", "model"),
    "output_fn": ("prediction", "accept"),
    "transform_fn": ("model", "data", "content_type", "accept"),
}


def functions_of(module: ModuleType, shown_as: str, context: object) -> dict[str, Function]:
    """Those that the script defines, each given the context if it asks for it."""
    found = {name: function for name in _PARAMETERS if (function := getattr(module, name, None))}
    if not found:
        style = "; TensorFlow Serving's input_handler is not run" if hasattr(module, "input_handler") else ""
        raise ModelError(f"{shown_as} defines none of model_fn, input_fn, predict_fn, output_fn, transform_fn{style}")
    if "transform_fn" in found and (rivals := sorted(found.keys() & {"input_fn", "predict_fn", "output_fn"})):
        raise ModelError(f"{shown_as} defines transform_fn, which cannot be used with {', '.join(rivals)}")
    others = [name for name, value in vars(module).items() if inspect.isfunction(value) and name not in _PARAMETERS]
    for name in _PARAMETERS.keys() - found.keys():
        if similar := nearest(name, others, cutoff=0.85):
            log.warning("%s has %s but no %s, which is the name that is called", shown_as, similar, name)
    return {name: _with_context(name, function, context) for name, function in found.items()}


def _with_context(name: str, function: Function, context: object) -> Function:
    given = _PARAMETERS[name]
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    if len(parameters) == len(given) + 1:
        last = parameters[-1]
        # One with a default of its own, such as threshold=0.5, is not asking for it.
        asks = last.name == "context" or last.default is None or last.default is last.empty
        if asks and last.kind in (last.POSITIONAL_OR_KEYWORD, last.KEYWORD_ONLY):
            return lambda *values: function(*values, **{last.name: context})
    try:
        signature.bind(*given)
    except TypeError:
        raise ModelError(f"{name} must take ({', '.join(given)}) and may take a context, not {signature}") from None
    return function


def explain_import_error(error: ImportError, script: Path) -> str | None:
    """What to do about a module that the script lacks. None if that is not the trouble."""
    top = (error.name or "").partition(".")[0]
    if top.startswith("sagemaker_"):
        return (
            f"{error}. Of the serving code in AWS's containers, Emberlet has only sagemaker_inference's content_types, "
            "decoder, encoder, errors and utils, sagemaker_containers' encoders and worker.Response, and "
            "sagemaker_xgboost_container's encoder"
        )
    if not isinstance(error, ModuleNotFoundError):
        return None
    package, listed = CONTAINER_PACKAGES.get(top), script.with_name("requirements.txt")
    wanted = [*(["-r", str(listed)] if listed.is_file() else []), *([package] if package else [])]
    command = f"Try: pip install {shlex.join(wanted)}" if wanted else "Install it"
    return f"{error}. {command}. `emberlet build` installs what {script.parent.name}/requirements.txt lists"
