"""What a handler gets when it imports `mms`. Names and arguments are Multi Model Server's. MXNet is imported on use."""

from emberlet.handlers.shims import Shim

_MODULES = {
    **dict.fromkeys(("mms", "mms.version"), "context:__version__"),
    **dict.fromkeys(("mms.metrics", "mms.utils"), "context:__file__"),  # only submodules
    "mms.context": "context:Context,RequestProcessor",
    "mms.log": "utils:get_logger,logging",
    "mms.metrics.dimension": "metrics:Dimension",
    "mms.metrics.metric": "metrics:Metric,Dimension,socket,time",
    "mms.metrics.metric_encoder": "metrics:MetricEncoder,Metric,Dimension,json",
    "mms.metrics.metrics_store": "metrics:MetricsStore,Metric,Dimension",
    "mms.metrics.system_metrics": "metrics:collect_all,system_metrics,Metric,Dimension",
    "mms.metrics.unit": "metrics:Units",
    "mms.model_service": "services:__all__",
    "mms.model_service.gluon_vision_service": "services:GluonVisionService,GluonImperativeBaseService,image",
    "mms.model_service.model_service": "services:ModelService,SingleNodeService,URL_PREFIX,json",
    "mms.model_service.mxnet_model_service": (
        "services:GluonImperativeBaseService,MXNetBaseService,SingleNodeService,check_input_shape"
    ),
    "mms.model_service.mxnet_vision_service": "services:MXNetVisionService,MXNetBaseService,image",
    "mms.service": "context:PredictionException",
    "mms.utils.mxnet": "utils:__all__",
    "mms.utils.mxnet.image": "image",
    "mms.utils.mxnet.ndarray": "utils:top_probability",
    "mms.utils.mxnet.nlp": "utils:encode_sentences,pad_sentence",
    "mms.utils.timeit_decorator": "utils:timeit,time,wraps",
}

install = Shim(__name__, _MODULES).install
