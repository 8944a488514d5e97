"""The real ML-Chain 0.3.1 client, against the real server and against Emberlet, on one project."""

import json
import os
import signal
from pathlib import Path

import pytest

from support import mlchain_servers
from support.mlchain_servers import WORKSHOP, Run
from support.servers import Process, wait_for
from support.tools import ROOT, free_port, missing

pytestmark = pytest.mark.slow

PYTHON = ROOT / ".tools/mlchain/bin/python"
SCRIPT = Path(mlchain_servers.__file__).with_name("real_mlchain.py")
FLAGS = ("workshop.py", "--mode", "prod", "--colour=dark red")


def real(*arguments, folder):
    """With none of this machine's variables, so there is no Sentry address, registry or proxy for it to find."""
    env = dict.fromkeys(os.environ) | {"DISABLE_GEVENT_FIX": "1", "PYTHONDONTWRITEBYTECODE": "1", "PATH": ""}
    return Process([PYTHON, "-I", "-B", SCRIPT, *arguments], folder, env, cwd=WORKSHOP, start_new_session=True)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What the client got from ML-Chain, and from Emberlet."""
    if not PYTHON.exists():
        missing("the mlchain environment is not installed: run .ci/install-tools")
    logs, port = tmp_path_factory.mktemp("mlchain"), free_port()
    theirs, ours = real("run", "--port", port, *FLAGS, folder=logs / "theirs"), Run(WORKSHOP, *FLAGS, folder=logs)
    clients = []
    try:
        wait_for(lambda: "Listening at" in theirs.stderr or theirs.process.poll() is not None)
        assert f"Listening at: http://127.0.0.1:{port} " in theirs.stderr, theirs.stderr
        for number, url in enumerate((f"http://127.0.0.1:{port}", ours.wait_ready().url)):
            clients.append(real("call", url, folder=logs / f"client-{number}"))
        for client in clients:
            assert client.process.wait(300) == 0, client.stderr
    finally:
        if theirs.process.poll() is None:
            os.killpg(theirs.process.pid, signal.SIGKILL)  # gunicorn's worker too
        for process in (theirs, ours, *clients):
            process.kill()
    assert "LEFT LOOPBACK" not in "".join(process.stderr for process in (theirs, *clients))
    return [json.loads(client.stdout.splitlines()[-1]) for client in clients]


@pytest.mark.parametrize("serializer", ["json", "msgpack", "msgpack_blosc"])
def test_the_client_gets_the_same_results(results, serializer):
    theirs, ours = (found[serializer] for found in results)
    assert ours == theirs
    failed = {name for name, outcome in ours.items() if isinstance(outcome, dict) and "raised" in outcome}
    assert failed == {
        *("fail own", "fail plain", "fail assertion", "fail bug", "key None", "key wrong"),
        *("internal", "listed", "unknown", "missing argument", "wrong argument"),
    }
    assert ours["predict"] == {"array": ["float32", [2, 2], "[[0.5, 0.0], [0.0, 0.5]]"]}


def test_forms_and_descriptions_get_the_same_replies(results):
    theirs, ours = (found["forms"] for found in results)
    assert ours == theirs
    failed = {name for name, (status, *_) in ours.items() if status >= 400}
    assert failed == {"wrong", "missing", "unknown", "own", "plain", "assertion"}
