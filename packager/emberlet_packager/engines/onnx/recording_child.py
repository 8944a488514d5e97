"""Answers each sample with what it feeds to the graph, inside the samples' environment: a handler may preprocess."""

import pickle
from pathlib import Path
from typing import Any
from unittest.mock import patch

from emberlet.core.messages import Reply, Request
from emberlet.engines.onnx.engine import OnnxEngine
from emberlet.serving.offline import OfflineModel
from emberlet_packager.samples import child


def main(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    predict = OfflineModel.__call__

    def record(model: OfflineModel, request: Request) -> list[Reply]:
        with patch.object(OnnxEngine, "run", autospec=True, side_effect=OnnxEngine.run) as run:
            (reply,) = predict(model, request)
        # Only the last call, since trials on made-up rows come first.
        reply.body = pickle.dumps([dict(call.args[1]) for call in run.call_args_list[-1:]])
        return [reply]

    with patch.object(OfflineModel, "__call__", record):
        return child.main(job, folder)
