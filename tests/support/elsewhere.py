"""Asks several models in one run of another environment's Python, since importing a framework takes seconds."""

import json
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import patch


def ask(python, cases):
    """`cases` is `{name: (model, [JSON body, ...], settings)}`. Gives each one's replies, or why it did not load.

    With the setting `device="cuda"`, the driver seems to have one GPU.
    """
    job = json.dumps(cases, default=str)
    done = subprocess.run([python, "-P", __file__], input=job, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout.splitlines()[-1])
    return {
        name: result if isinstance(result, str) else [SimpleNamespace(**reply) for reply in result]
        for name, result in results.items()
    }


def _answer(model, bodies, settings=None):
    from emberlet.core.errors import EmberletError
    from emberlet.core.messages import Request
    from emberlet.model.specs import parse_spec
    from emberlet.serving.offline import offline_model

    settings = settings or {}
    driver = patch("emberlet.serving.gpus._count_gpus", return_value=int(settings.get("device") == "cuda"))
    try:
        with driver, offline_model(parse_spec(model), **settings) as predict:  # as `emberlet predict` does
            replies = [predict(Request(json.dumps(body).encode(), {}))[0] for body in bodies]
    except EmberletError as error:
        return str(error)
    bodies = [{"message": reply.failure.message} if reply.failure else json.loads(reply.body) for reply in replies]
    return [{"status": reply.status, "body": body} for reply, body in zip(replies, bodies, strict=True)]


if __name__ == "__main__":
    print(json.dumps({name: _answer(*case) for name, case in json.load(sys.stdin).items()}))
