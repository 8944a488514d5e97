"""A pickle's own modules: beside it, in a script's code/lib, or in the script that saved it."""

import io
import sys
from types import ModuleType

import joblib
import numpy as np
import pytest
from fastapi.testclient import TestClient
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import emberlet
from emberlet.core.errors import ModelError

SCRIPT = "import joblib\ndef model_fn(folder): return joblib.load(folder + '/model.joblib')\n"
LATE_IMPORT = "def scale(rows):\n    from factors import FACTOR\n    return rows * FACTOR\n"


def needing(module_name):
    """The pickle of a model whose answer is what that module's `scale` gives."""
    module = ModuleType(module_name)
    exec("def scale(rows): return rows", vars(module))
    model = make_pipeline(FunctionTransformer(module.scale), LinearRegression()).fit(np.array([[0.0], [1.0]]), [0, 1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module_name.partition(".")[0], ModuleType("parent"))
        patch.setitem(sys.modules, module_name, module)
        joblib.dump(model, file := io.BytesIO())
    return file.getvalue()


def scaling(factor):
    return {"model.joblib": needing("steps"), "steps.py": LATE_IMPORT, "factors.py": f"FACTOR = {factor}"}


def answer(http, path="/invocations"):
    return pytest.approx(http.post(path, json=[[1]]).json())


def test_models_in_one_process_keep_their_own_modules(folder):
    folders = [folder(scaling(factor), f"times{factor}") for factor in (2, 3)]
    clients = [TestClient(emberlet.create_app(path, metrics_write_to="none")) for path in folders]
    assert [answer(http) for http in clients * 2] == [[2], [3], [2], [3]]
    assert not {"steps", "factors"} & sys.modules.keys()
    assert not list(folders[0].rglob("*.pyc"))
    with pytest.raises(ModelError, match=r"put steps\.py beside the file"):
        emberlet.create_app(folder({"model.joblib": needing("steps")}), metrics_write_to="none")


@pytest.mark.parametrize("marker", [{"own/__init__.py": ""}, {}], ids=["package", "plain folder"])
def test_a_package_beside_the_pickle(client, marker):
    files = {"own/steps.py": "def scale(rows):\n    from .more import FACTOR\n    return rows * FACTOR"}
    assert answer(client(files | marker | {"own/more.py": "FACTOR = 4", "model.joblib": needing("own.steps")})) == [4]


@pytest.mark.slow
def test_a_worker_process_finds_them(folder, serve):
    handler = "class Handler:\n    def preprocess(self, rows): return rows"
    server = serve(folder(scaling(5) | {"handler.py": handler}), "--isolation", "process")
    assert answer(server.http) == [5]


def test_a_scripts_lib_folder(client):
    files = {"code/lib/steps.py": LATE_IMPORT, "code/lib/factors.py": "FACTOR = 6"}
    assert answer(client(files | {"model.joblib": needing("steps"), "code/inference.py": SCRIPT})) == [6]


@pytest.mark.parametrize("files", [{}, {"code/inference.py": SCRIPT}], ids=["no code", "script"])
def test_a_pickle_that_refers_to_the_training_script(client, files):
    with pytest.raises(ModelError, match="Move that code to a module"):
        client(files | {"model.joblib": needing("__main__")})
