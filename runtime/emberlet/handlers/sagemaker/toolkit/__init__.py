"""Stands in for the helpers that AWS's containers gave to scripts. AWS's own decoder unpickles a request."""

from emberlet.handlers.sagemaker.toolkit.training import TrainingOnly
from emberlet.handlers.shims import Shim

_FRAMEWORK = "sagemaker_containers.beta.framework"  # the scikit-learn and XGBoost containers' older library
_XGBOOST = "sagemaker_xgboost_container"
_MODULES = {
    **dict.fromkeys(("sagemaker_inference", "sagemaker_containers", "sagemaker_containers.beta", _FRAMEWORK), ""),
    **dict.fromkeys(("sagemaker_training", "sagemaker_algorithm_toolkit"), ""),
    **dict.fromkeys((_XGBOOST, f"{_XGBOOST}.algorithm_mode", f"{_XGBOOST}.constants"), ""),
    **{f"sagemaker_inference.{name}": name for name in ("content_types", "decoder", "encoder", "errors", "utils")},
    **{f"{top}.{name}": name for top in (_FRAMEWORK, "sagemaker_training") for name in ("content_types", "errors")},
    **{f"{top}.encoders": "decoder:decode encoder:encode" for top in (_FRAMEWORK, "sagemaker_training")},
    f"{_FRAMEWORK}.worker": "worker",
    f"{_XGBOOST}.encoder": "xgboost_encoder",
    f"{_XGBOOST}.constants.xgb_content_types": "xgboost_content_types",
}
# A file that both trains and serves imports these, and anything under them, but does not use them here.
_FOR_TRAINING = (
    *("sagemaker_training", "sagemaker_containers", "sagemaker_algorithm_toolkit"),
    *(f"{_XGBOOST}.{name}" for name in ("callback", "checkpointing", "data_utils", "distributed", "distributed_gpu")),
    *(
        f"{_XGBOOST}.{name}"
        for name in ("metrics", "training", "constants.sm_env_constants", "constants.xgb_constants")
    ),
    *(f"{_XGBOOST}.algorithm_mode.{name}" for name in ("channel_validation", "hyperparameter_validation", "metrics")),
    *(f"{_XGBOOST}.algorithm_mode.{name}" for name in ("integration", "train", "train_utils")),
)

install = Shim(__name__, _MODULES, dict.fromkeys(_FOR_TRAINING, TrainingOnly)).install
