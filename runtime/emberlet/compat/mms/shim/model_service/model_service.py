"""`mms.model_service.model_service`."""

import json
from pathlib import Path
from typing import Any

from emberlet.compat.mms.handler.inputs import json_or_literal
from emberlet.compat.mms.handler.limits import limits
from emberlet.compat.mms.shim.context import Context
from emberlet.core.text import decode_text

URL_PREFIX = ("http://", "https://", "s3://")  # the service files in the oldest archives import it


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
