"""SIGKILL at each change on disk, for the runs that are too slow to repeat in CI."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.bases import skeleton
from support.images import write_wheel
from support.packing import survives_kills, write_large_graph

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("FULL_CONFORMANCE"), reason="each kill costs a whole build"),
]


@pytest.fixture
def model(folder, tmp_path):
    wheel = write_wheel(tmp_path, "widget", "1.0", {"widget.py": "ANSWER = 7"})
    return folder(
        {
            "handler.py": "import widget\nclass Model:\n def predict(self, x): return widget.ANSWER",
            "emberlet.toml": '[[samples]]\ninput = "in.json"\nexpect = "out.json"',
            "requirements.txt": f"widget @ {wheel.as_uri()}",
            "in.json": "1",
            "out.json": "7",
        }
    )


def test_a_killed_build_leaves_no_layer_or_record_that_misleads(model, tmp_path):
    write_large_graph(model / "model.onnx")
    base = skeleton().save(tmp_path / "base.tar")
    assert survives_kills(tmp_path, "build", model, "--base", base, "--no-verify", every=3) > 10


def test_a_killed_download_leaves_no_copy_that_misleads(tmp_path):
    served = write_large_graph(tmp_path / "web/model.onnx").parent
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as web:
        threading.Thread(target=web.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{web.server_port}/model.onnx"
            assert survives_kills(tmp_path, "pack", url, "--no-verify") > 10
        finally:
            web.shutdown()


def test_a_killed_pack_leaves_no_half_made_environment(model, tmp_path):
    assert survives_kills(tmp_path, "pack", model, "--format", "dir", every=6) > 3
