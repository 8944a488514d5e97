"""`mms.model_service.gluon_vision_service`."""

from typing import Any

from emberlet.compat.mms.shim.model_service.mxnet_model_service import GluonImperativeBaseService
from emberlet.compat.mms.shim.utils.mxnet import image
from emberlet.engines.mxnet_shim import import_mxnet

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
_BILINEAR = 1


class GluonVisionService(GluonImperativeBaseService):
    """Classifies images, normalised as Gluon's model zoo expects."""

    def _preprocess(self, data: Any) -> Any:
        mean, deviation = map(import_mxnet().nd.array, (_MEAN, _DEVIATION))
        batches = []
        for place, file in enumerate(data):
            pixels = image.resize(image.read(file), *self._image_size(place), _BILINEAR).astype("float32") / 255
            batches.append(image.transform_shape(image.color_normalize(pixels, mean, deviation)))
        return batches

    def _inference(self, data: Any) -> Any:
        super()._inference(data)
        return self.net(data[0].as_in_context(self.ctx)).softmax()

    def _postprocess(self, data: Any) -> Any:
        return self._top_five(data)
