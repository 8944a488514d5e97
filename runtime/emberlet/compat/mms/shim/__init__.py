"""What a handler gets when it imports `mms`. Names and arguments are Multi Model Server's. MXNet is imported on use."""

from emberlet.handlers.shims import Shim

_SAME_NAMES = """
    context log service
    metrics metrics.dimension metrics.metric metrics.metric_encoder metrics.metrics_store metrics.system_metrics
    metrics.unit
    model_service model_service.gluon_vision_service model_service.model_service model_service.mxnet_model_service
    model_service.mxnet_vision_service
    utils utils.mxnet utils.mxnet.image utils.mxnet.ndarray utils.mxnet.nlp utils.timeit_decorator
"""
_MODULES = dict.fromkeys(("mms", "mms.version"), "version:__version__")
_MODULES |= {f"mms.{name}": name for name in _SAME_NAMES.split()}

install = Shim(__name__, _MODULES).install
