"""`mms.metrics.metric_encoder`."""

import json
from typing import Any

from emberlet.compat.mms.shim.metrics.dimension import Dimension
from emberlet.compat.mms.shim.metrics.metric import Metric


class MetricEncoder(json.JSONEncoder):
    def default(self, o: Any) -> Any:
        return o.to_dict() if isinstance(o, Metric | Dimension) else super().default(o)
