"""Answers the samples, inside their environment."""

from pathlib import Path
from typing import Any

from emberlet.core import paths
from emberlet.core.messages import Request
from emberlet.model.specs import ModelSpec
from emberlet.serving.offline import offline_model
from emberlet_packager.samples import program_watch


def main(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    paths.BAKED_MODELS = Path(job["model"])  # as in an image, it is used in place: no one else writes to it
    if job["watch"]:
        program_watch.install(*job["watch"])
    requests = [Request((folder / f"{index}.in").read_bytes(), each) for index, each in enumerate(job["headers"])]
    flags = {"workers": 1, "max_batch_delay_ms": 200, "max_queue_requests": len(requests)} if job["together"] else {}
    with offline_model(ModelSpec(job["model"], job["name"]), **flags) as predict:
        replies = predict(*requests) if job["together"] else [predict(request)[0] for request in requests]
    for index, reply in enumerate(replies):
        (folder / f"{index}.out").write_bytes(reply.body)
    return {"answers": [{"status": r.status, "type": r.content_type, "failure": r.failure} for r in replies]}
