"""A large graph is optimised once, and never taken from the cache after anything that it was made from changes."""

import os

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

from support.tools import emberlet

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]

ROWS = 1 << 19


def save_table(folder, value):
    """A graph that looks up `value`, with its weights in a file of their own."""
    table = numpy_helper.from_array(np.full(ROWS, value, np.float32), "table")
    row = helper.make_tensor_value_info("row", TensorProto.INT64, ["n"])
    found = helper.make_tensor_value_info("found", TensorProto.FLOAT, ["n"])
    graph = helper.make_graph([helper.make_node("Gather", ["table", "row"], ["found"])], "g", [row], [found], [table])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    save(model, folder / "model.onnx", save_as_external_data=True, location="table.bin")


def overwrite_unnoticeably(file, content):
    before = file.stat()
    assert len(content) == before.st_size
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_cache_serves_a_handler_edit_and_nothing_stale(tmp_path):
    model, output = tmp_path / "table", tmp_path / "packed"
    model.mkdir()
    save_table(model, 1)
    handler = "class Handler:\n    def postprocess(self, outputs):\n        return {}\n"

    def pack(version):
        (model / "handler.py").write_text(handler.format(version))
        arguments = ["pack", model, "--no-verify", "--format", "dir", "-o", output]
        log = emberlet(*arguments, env={"XDG_CACHE_HOME": str(tmp_path / "cache")}).stderr
        files = {path.relative_to(output).as_posix(): path.read_bytes() for path in output.rglob("*") if path.is_file()}
        return "Optimising" in log, files

    def weights(value):
        return np.full(ROWS, value, np.float32).tobytes()

    optimised, first = pack(1)
    assert (optimised, first["model.onnx.data"]) == (True, weights(1))
    optimised, edited = pack(2)
    assert (optimised, edited["handler.py"]) == (False, handler.format(2).encode())

    [kept] = [file for file in tmp_path.glob("cache/emberlet/graphs/*/*") if file.stat().st_size == 4 * ROWS]
    overwrite_unnoticeably(kept, weights(3))
    assert pack(2) == (True, edited)  # so what the cache gave, manifest and all, is what optimising gives

    overwrite_unnoticeably(model / "table.bin", weights(2))
    optimised, retrained = pack(2)
    assert (optimised, retrained["model.onnx.data"]) == (True, weights(2))
