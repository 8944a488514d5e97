"""Stands in for the helpers that AWS's containers gave to scripts. AWS's own decoder unpickles a request."""

from emberlet.handlers.shims import Shim

_FRAMEWORK = "sagemaker_containers.beta.framework"  # the scikit-learn and XGBoost containers' older library
_MODULES = {
    **dict.fromkeys(("sagemaker_inference", "sagemaker_containers", "sagemaker_containers.beta", _FRAMEWORK), ""),
    **{f"sagemaker_inference.{name}": name for name in ("content_types", "decoder", "encoder", "errors", "utils")},
    **{f"{_FRAMEWORK}.{name}": name for name in ("content_types", "errors", "worker")},
    f"{_FRAMEWORK}.encoders": "decoder:decode encoder:encode",
    # AWS's examples import these without using them.
    **{f"{_FRAMEWORK}.{name}": "" for name in ("env", "modules", "transformer")},
}

install = Shim(__name__, _MODULES).install
