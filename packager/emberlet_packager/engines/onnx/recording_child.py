"""Saves what each sample feeds to the graph. It runs in the samples' environment, since a handler may preprocess."""

import pickle
from pathlib import Path
from typing import Any
from unittest.mock import patch

from emberlet.core import paths
from emberlet.core.messages import Request
from emberlet.engines.onnx.engine import OnnxEngine
from emberlet.model.specs import ModelSpec
from emberlet.serving.offline import offline_model


def main(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    paths.BAKED_MODELS = Path(job["model"])
    with (
        patch.object(OnnxEngine, "run", autospec=True, side_effect=OnnxEngine.run) as run,
        offline_model(ModelSpec(job["model"], job["name"]), isolation="auto") as predict,
    ):
        for index, headers in enumerate(job["headers"]):
            run.reset_mock()
            predict(Request((folder / f"{index}.in").read_bytes(), headers))
            if run.called:  # the last call, since trials on made-up rows come first
                (folder / f"{index}.feeds").write_bytes(pickle.dumps(dict(run.call_args.args[1])))
    return {}
