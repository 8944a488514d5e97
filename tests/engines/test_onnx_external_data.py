"""A graph's tensors may be in other files, but only in its own folder."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from emberlet.core.errors import ModelError
from emberlet.engines import Resources, load_engine


def graph_with(location, holder):
    """It adds the data at that location to its input."""
    data = onnx.TensorProto(name="w", data_type=1, dims=[3], data_location=onnx.TensorProto.EXTERNAL)
    data.external_data.add(key="location", value=location)
    x, y, z = (helper.make_tensor_value_info(name, 1, [3]) for name in "xyz")
    add, constant = helper.make_node("Add", ["x", "w"], ["y"]), helper.make_node("Constant", [], ["w"], value=data)
    branch = helper.make_graph([helper.make_node("Add", ["x", "w"], ["z"])], "branch", [], [z], [data])
    sparse = helper.make_sparse_tensor(data, helper.make_tensor("i", 7, [3], [0, 1, 2]), [3])
    parts = {
        "initializer": {"nodes": [add], "initializer": [data]},
        "constant": {"nodes": [constant, add]},
        "sparse": {"nodes": [add], "sparse_initializer": [sparse]},
        "function": {"nodes": [helper.make_node("F", ["x"], ["y"], domain="own")]},
        "subgraph": {
            "nodes": [helper.make_node("If", ["yes"], ["y"], then_branch=branch, else_branch=branch)],
            "initializer": [helper.make_tensor("yes", 9, [], [True])],
        },
    }
    sets = [helper.make_opsetid("", 19), helper.make_opsetid("own", 1)]
    functions = [helper.make_function("own", "F", ["x"], ["y"], [constant, add], sets[:1])] * (holder == "function")
    graph = helper.make_graph(name="g", inputs=[x], outputs=[y], **parts[holder])
    return helper.make_model(graph, ir_version=9, opset_imports=sets, functions=functions).SerializeToString()


@pytest.mark.parametrize("holder", ["initializer", "constant", "sparse", "function", "subgraph"])
@pytest.mark.parametrize("is_old", [False, True], ids=["by onnxruntime", "for an older onnxruntime"])
def test_data_outside_the_folder_is_refused(folder, tmp_path, monkeypatch, holder, is_old):
    if is_old:
        monkeypatch.setattr(onnxruntime, "__version__", "1.23.2")
    values = np.float32([1, 2, 3]).tobytes()
    (outside := tmp_path / "outside.bin").write_bytes(values)
    file = folder({"inside.bin": values, "m.onnx": graph_with("inside.bin", holder)}) / "m.onnx"
    assert load_engine(file, Resources()).run({"x": np.ones(3, np.float32)}, id)["y"].tolist() == [2, 3, 4]
    file.with_name("link.bin").symlink_to(outside)
    file.with_name("up").symlink_to(tmp_path)
    for location in ("../outside.bin", str(outside), "link.bin", "up/outside.bin"):
        file.write_bytes(graph_with(location, holder))
        with pytest.raises(ModelError, match="which escapes its folder" if is_old else "cannot load m.onnx"):
            load_engine(file, Resources())
