"""The optional last argument of a script's functions: Emberlet's context, with the members that AWS's servers had."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from emberlet.engines import Resources
from emberlet.handlers.native.context import Context
from emberlet.metrics.custom import CustomMetrics
from emberlet.model.folder import ModelFolder

_UNITS = {"ms": "Milliseconds", "s": "Seconds", "B": "Bytes", "kB": "Kilobytes", "MB": "Megabytes", "GB": "Gigabytes"}


class ScriptMetrics(CustomMetrics):
    def add_counter(self, name: str, value: float, idx: object = None, dimensions: object = None) -> None:
        self.count(name, value)

    def add_time(
        self, name: str, value: float, idx: object = None, unit: str = "ms", dimensions: object = None
    ) -> None:
        self.record(name, value, _UNITS.get(unit, unit))

    def add_size(
        self, name: str, value: float, idx: object = None, unit: str = "MB", dimensions: object = None
    ) -> None:
        self.record(name, value, _UNITS.get(unit, unit))

    def add_percent(self, name: str, value: float, idx: object = None, dimensions: object = None) -> None:
        self.record(name, value, "Percent")

    def add_metric(self, name: str, value: float, *_: object, unit: str | None = None, **__: object) -> None:
        self.record(name, value, _UNITS.get(unit or "", "None"))


class ScriptContext(Context):
    """`idx` is a request's place in a batch. Scripts are not batched, so it is always the one in hand."""

    def __init__(self, model: ModelFolder, folder: Path, resources: Resources) -> None:
        super().__init__(model.name, folder, resources.device)
        self.metrics = ScriptMetrics()
        self.manifest = {"model": {"modelName": model.name}}
        self.request_processor = [self]
        self.system_properties: dict[str, Any] = {
            "model_dir": str(self.model_dir),
            "gpu_id": resources.gpu,
            "batch_size": 1,
            "server_name": "Emberlet",
        }

    @property
    def request_ids(self) -> dict[int, str]:
        return {0: self.request_id}

    def get_request_id(self, idx: int = 0) -> str:
        return self.request_id

    def get_request_header(self, idx: int, key: str) -> str | None:
        return self.headers.get(key)

    def get_all_request_header(self, idx: int) -> Mapping[str, str]:
        return self.headers

    def set_response_header(self, idx: int, key: str, value: str) -> None:
        self.response.headers[key] = value

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.response.headers["content-type"] = value

    def set_response_status(self, code: int = 200, phrase: str = "", idx: int = 0) -> None:
        self.response.status = code

    # As `request_processor[0]`:

    def get_request_property(self, key: str) -> str | None:
        return self.headers.get(key)

    def get_request_properties(self) -> Mapping[str, str]:
        return self.headers

    def add_response_property(self, key: str, value: str) -> None:
        self.response.headers[key] = value
