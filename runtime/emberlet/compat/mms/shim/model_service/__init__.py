"""`mms.model_service`: the base classes of 0.4 services."""

from emberlet.compat.mms.shim.model_service import model_service, mxnet_model_service, mxnet_vision_service

__all__ = ["model_service", "mxnet_model_service", "mxnet_vision_service"]
