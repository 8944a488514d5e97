"""Enough of a checkpoint to be judged before any weights are read."""

import json

from support.tasks import tokenizer


def checkpoint(architecture="BertForSequenceClassification", labels=(), **config):
    config |= {"architectures": [architecture], "vocab_size": 12, "id2label": dict(enumerate(labels)) or None}
    return {"config.json": json.dumps(config), "model.safetensors": "weights", "tokenizer.json": tokenizer()}


def with_modules(*kinds):
    """The files that sentence-transformers adds for the modules after the transformer."""
    folders = {f"{number}_{kind}": kind for number, kind in enumerate(kinds, 1)}
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in folders.items()]
    files = {"modules.json": json.dumps([{"path": "", "type": "sentence_transformers.models.Transformer"}, *listed])}
    files |= {f"{path}/config.json": '{"pooling_mode": "mean"}' for path in folders}
    return files | {f"{path}/model.safetensors": "weights" for path, kind in folders.items() if kind == "Dense"}
