"""`mms.metrics.metric`."""

import socket
import time
from typing import Any

from emberlet.compat.mms.shim.metrics.dimension import Dimension
from emberlet.compat.mms.shim.metrics.unit import UNITS


class Metric:
    def __init__(
        self,
        name: str,
        value: Any,
        unit: str | None,
        dimensions: list[Dimension],
        request_id: str | None = None,
        metric_method: str | None = None,
    ) -> None:
        self.name, self.value, self.unit = name, value, UNITS.get(unit, str(unit))
        self.dimensions, self.request_id, self.metric_method = dimensions, request_id, metric_method

    def update(self, value: Any) -> None:
        self.value = self.value + value if self.metric_method == "counter" else value

    def __str__(self) -> str:
        dimensions = ",".join(map(str, self.dimensions))
        origin = filter(None, (socket.gethostname(), int(time.time()), self.request_id))
        return f"{self.name}.{self.unit}:{self.value}|#{dimensions}|#hostname:{','.join(map(str, origin))}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "MetricName": self.name,
            "Value": self.value,
            "Unit": self.unit,
            "Dimensions": self.dimensions,
            "Timestamp": int(time.time()),
            "HostName": socket.gethostname(),
            "RequestId": self.request_id,
        }
