"""`mms.model_service.mxnet_vision_service`."""

from typing import Any

from emberlet.compat.mms.shim.model_service.mxnet_model_service import MXNetBaseService
from emberlet.compat.mms.shim.utils.mxnet import image


class MXNetVisionService(MXNetBaseService):
    """Classifies images, with pixels from 0 to 255."""

    def _preprocess(self, data: Any) -> Any:
        sized = (image.resize(image.read(file), *self._image_size(place)) for place, file in enumerate(data))
        return [image.transform_shape(pixels) for pixels in sized]

    def _postprocess(self, data: Any) -> Any:
        return self._top_five(data)
