"""The modules of `mms.model_service`: the base classes of 0.4 services."""

import json
import re
from pathlib import Path
from typing import Any

from emberlet.compat.mms.handler.inputs import json_or_literal, limits
from emberlet.compat.mms.shim import image
from emberlet.compat.mms.shim.context import Context
from emberlet.compat.mms.shim.utils import top_probability
from emberlet.core.text import decode_text
from emberlet.engines.mxnet_shim import import_mxnet

# The submodules that `from mms.model_service import *` gives.
__all__ = ["model_service", "mxnet_model_service", "mxnet_vision_service"]  # noqa: F822

URL_PREFIX = ("http://", "https://", "s3://")  # the service files in the oldest archives import it
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
_BILINEAR = 1


class ModelService:
    def __init__(self, model_name: str, model_dir: str, manifest: Any, gpu: int | None = None) -> None:
        self.ctx: Any = None
        self._context: Context | None = None
        self._signature: Any = None

    def initialize(self, context: Context) -> None:
        self._context = context
        self._signature = read_signature(context.system_properties["model_dir"], context.manifest)

    def handle(self, data: list[dict[str, Any]], context: Context) -> list[Any]:
        """Answers the first request alone."""
        names = (self._signature["inputs"][0]["data_name"], "body", "data")
        value = next((data[0][name] for name in names if data[0].get(name) is not None), None)
        if self._signature["input_type"] == "application/json" and isinstance(value, bytes | bytearray):
            value = json_or_literal(bytes(value), limits())
        result = self.inference([value])
        return result if isinstance(result, list) else [result]

    def inference(self, data: list[Any]) -> Any:
        return None

    def ping(self) -> Any:
        return None

    def signature(self) -> Any:
        return self._signature


class SingleNodeService(ModelService):
    def inference(self, data: list[Any]) -> Any:
        return self._postprocess(self._inference(self._preprocess(data)))

    def _preprocess(self, data: Any) -> Any:
        return data

    def _inference(self, data: Any) -> Any:
        return data

    def _postprocess(self, data: Any) -> Any:
        return data


def read_signature(model_dir: str, manifest: Any) -> Any:
    file = Path(model_dir, manifest["Model"]["Signature"])
    try:
        return json.loads(decode_text(file.read_bytes()))
    except (OSError, ValueError) as error:
        raise ValueError(f"the signature file {file.name} cannot be read: {error}") from None


def check_input_shape(inputs: Any, signature: Any) -> None:
    """The first axis may have any size, as may those that the signature gives as 0."""
    declared, array = signature["inputs"], import_mxnet().nd.NDArray
    if not isinstance(inputs, list) or len(inputs) != len(declared) or not all(isinstance(x, array) for x in inputs):
        raise AssertionError(f"the inputs must be a list of {len(declared)} NDArrays")
    for given, entry in zip(inputs, declared, strict=True):
        shape = entry["data_shape"]
        sizes = zip(shape[1:], given.shape[1:], strict=False)
        if len(shape) != len(given.shape) or any(wanted not in (0, size) for wanted, size in sizes):
            raise AssertionError(f"{entry['data_name']} must have the shape {shape}, not {list(given.shape)}")


class _MXNetService(SingleNodeService):
    def __init__(self, model_name: str, model_dir: str, manifest: Any, gpu: int | None = None) -> None:
        super().__init__(model_name, model_dir, manifest, gpu)
        mx = import_mxnet()
        self.model_name = model_name
        self.ctx = mx.cpu() if gpu is None else mx.gpu(int(gpu))
        self.param_filename = manifest["Model"].get("Parameters")
        self._signature = read_signature(model_dir, manifest)
        if (synset := Path(model_dir, "synset.txt")).is_file():
            lines = decode_text(synset.read_bytes()).removesuffix("\n").split("\n")
            self.labels = [line.strip() for line in lines]

    @property
    def signature(self) -> Any:
        return self._signature

    def ping(self) -> Any:
        return import_mxnet().__version__

    def _image_size(self, place: int) -> tuple[int, int]:
        """Width and height."""
        height, width = self._signature["inputs"][place]["data_shape"][2:]
        return width, height

    def _top_five(self, outputs: Any) -> list[Any]:
        if not hasattr(self, "labels"):
            raise AssertionError("the service has no labels: put synset.txt in the archive, or set self.labels")
        return [top_probability(output, self.labels) for output in outputs]


class MXNetBaseService(_MXNetService):
    """Runs the checkpoint that the manifest names."""

    def __init__(self, model_name: str, model_dir: str, manifest: Any, gpu: int | None = None) -> None:
        super().__init__(model_name, model_dir, manifest, gpu)
        mx = import_mxnet()
        prefix = Path(model_dir, manifest["Model"]["Symbol"].removesuffix("-symbol.json"))
        epoch = re.search(r"-(\d+)\.params$", self.param_filename or "")
        symbol, weights, statistics = mx.model.load_checkpoint(str(prefix), int(epoch[1]) if epoch else 0)
        shapes = {
            entry["data_name"]: (1, *(size or 1 for size in entry["data_shape"][1:]))
            for entry in self._signature["inputs"]
        }
        self.mx_model = mx.mod.Module(symbol, data_names=list(shapes), label_names=None, context=self.ctx)
        self.mx_model.bind(list(shapes.items()), for_training=False)
        self.mx_model.set_params(weights, statistics, allow_missing=True, allow_extra=True)

    def _preprocess(self, data: Any) -> Any:
        return [import_mxnet().nd.array(value) for value in data]

    def _inference(self, data: Any) -> Any:
        check_input_shape(data, self._signature)
        self.mx_model.forward(import_mxnet().io.DataBatch([value.as_in_context(self.ctx) for value in data]))
        outputs = self.mx_model.get_outputs()
        for output in outputs:
            output.wait_to_read()
        return outputs

    def _postprocess(self, data: Any) -> Any:
        return [str(output.asnumpy().tolist()) for output in data]


class GluonImperativeBaseService(_MXNetService):
    """Loads the manifest's parameters into `net`. A subclass does the rest."""

    def __init__(self, model_name: str, model_dir: str, manifest: Any, net: Any = None, gpu: int | None = None) -> None:
        super().__init__(model_name, model_dir, manifest, gpu)
        self.net = net
        if self.param_filename and hasattr(net, "load_parameters"):
            net.load_parameters(str(Path(model_dir, self.param_filename)), ctx=self.ctx)

    def _preprocess(self, data: Any) -> Any:
        return None

    def _inference(self, data: Any) -> Any:
        check_input_shape(data, self._signature)

    def _postprocess(self, data: Any) -> Any:
        return None


class MXNetVisionService(MXNetBaseService):
    """Classifies images, with pixels from 0 to 255."""

    def _preprocess(self, data: Any) -> Any:
        sized = (image.resize(image.read(file), *self._image_size(place)) for place, file in enumerate(data))
        return [image.transform_shape(pixels) for pixels in sized]

    def _postprocess(self, data: Any) -> Any:
        return self._top_five(data)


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
