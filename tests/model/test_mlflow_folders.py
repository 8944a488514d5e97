"""MLflow folders, with no MLflow. tests/conformance/test_mlflow.py has those that the real one saved."""

import json
import pickle
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import sklearn
import yaml
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from emberlet.core.errors import ModelError
from emberlet.model.config import Overrides, read_config
from emberlet_packager.stage import stage_model
from support.tools import emberlet

SUM = LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [0, 1, 10])
SKLEARN = f"scikit-learn=={sklearn.__version__}"
LOGGED = f"mlflow==3.19.0\nnumpy=={np.__version__}\n{SKLEARN}\n"


def saved(model=SUM, columns=(("a", "double"), ("b", "long")), signature=None, flavor=None, **pyfunc):
    inputs = [{"type": kind, "name": name, "required": True} for name, kind in columns]
    version = "{}.{}.0".format(*sys.version_info)
    document = {
        "flavors": {
            "python_function": {"loader_module": "mlflow.sklearn", "python_version": version} | pyfunc,
            "sklearn": {"pickled_model": "model.pkl", "code": None} | (flavor or {}),
        },
        "mlflow_version": "3.19.0",
        "saved_input_example_info": {"artifact_path": "input_example.json", "type": "dataframe"},
        "signature": {"inputs": json.dumps(inputs), "params": None} | (signature or {}),
    }
    example = json.dumps({"columns": [name for name, _ in columns], "data": [[1, 2]]})
    files = {"MLmodel": yaml.safe_dump(document), "model.pkl": cloudpickle.dumps(model)}
    return files | {"input_example.json": example, "requirements.txt": LOGGED, "conda.yaml": "name: mlflow-env"}


@pytest.fixture
def stage(folder, tmp_path):
    return lambda files: stage_model(str(folder(files)), tmp_path / "staged", Overrides(), verify=False, compile=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_signature_names_the_columns(client, encoding):
    files = saved()
    files["MLmodel"] = files["MLmodel"].replace("\n", "\r\n").encode(encoding)
    reply = client(files).post("/invocations", json={"dataframe_records": [{"b": 2, "a": 1}]})
    assert reply.json() == {"predictions": [{"prediction": pytest.approx(21)}]}


def test_the_signature_types_the_columns_that_only_own_code_reads(client):
    def lengths(frame):
        return np.array([[len(str(code)), size] for code, size in zip(frame["code"], frame["size"], strict=True)])

    table = pd.DataFrame({"code": ["1", "22", "1"], "size": [0, 0, 1]})
    model = make_pipeline(FunctionTransformer(lengths), LinearRegression()).fit(table, [1, 2, 1])
    connected = client(saved(model, (("code", "string"), ("size", "long"))))
    reply = connected.post("/invocations", content="code,size\n1.50,3\n", headers={"content-type": "text/csv"})
    assert float(reply.text) == pytest.approx(4)


def test_a_packed_folder_needs_neither_mlflow_nor_yaml(stage, client, monkeypatch):
    staged = stage(saved())
    assert staged.requirements == (f"numpy=={np.__version__}", SKLEARN)
    assert [sample.input.name for sample in read_config(staged.folder).samples] == ["input_example.json"]
    assert not (staged.folder / "conda.yaml").exists()

    monkeypatch.setitem(sys.modules, "yaml", None)
    files = {file.name: file.read_bytes() for file in staged.folder.iterdir() if file.is_file()}
    assert client(files).post("/invocations", json={"b": 2, "a": 1}).json() == {"prediction": pytest.approx(21)}


@pytest.mark.slow
def test_recording_leaves_the_folder_as_it_was(folder, tmp_path):
    model = folder(files := saved() | {"requirements.txt": SKLEARN})
    assert "matching: 1" in emberlet("pack", model, "--record", "-o", tmp_path / "m.mar").stderr
    assert {file.name for file in model.iterdir()} == files.keys()


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"emberlet.toml": 'requirements = ["numpy==2.0.0"]'}, {"numpy==2.0.0", SKLEARN}),
        ({"requirements.txt": "numpy==1.21.6\nboto3==1.20.0"}, {"numpy<2", "boto3", SKLEARN}),
        ({"code/steps.py": "import mlflow"}, set(LOGGED.split())),
        ({"handler.py": "class Handler:\n    def predict(self, x): ..."}, set(LOGGED.split())),
    ],
)
def test_which_of_its_requirements_stand(stage, more, expected):
    assert set(stage(saved() | more).requirements) == expected


@pytest.mark.parametrize(
    "files",
    [
        saved(predict_fn="predict_log_proba"),
        saved(loader_module="own.loader"),
        saved(signature={"params": '[{"name": "k", "type": "long", "default": 1}]'}),
        saved(columns=(("a", "array"), ("b", "long"))),
        saved() | {"code/inference.py": "def clean(x): ..."},
        saved() | {"emberlet.toml": 'style = "mlflow"'},
    ],
)
def test_what_the_engine_would_ignore_goes_to_pyfunc(stage, files):
    staged = stage(files)
    assert (read_config(staged.folder).style, "mlflow==3.19.0" in staged.requirements) == ("mlflow", True)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"MLmodel": "flavors: [oops"}, "MLmodel cannot be read"),
        ({"MLmodel": ""}, "MLmodel is not as MLflow writes it"),
        ({"MLmodel": "flavors:\n  crate: {model: crate.bin}"}, r"its flavours \('crate'\) lack python_function"),
        (saved(flavor={"pickled_model": "other.pkl"}), "other.pkl, which is missing"),
        (saved(flavor={"pickled_model": "../model.pkl"}), "must be a path inside the model's folder"),
    ],
)
def test_a_folder_that_cannot_be_served_is_explained(stage, more, message):
    with pytest.raises(ModelError, match=message):
        stage(saved() | more)


@pytest.mark.slow
def test_another_pythons_bytecode_is_never_run(folder):
    model = make_pipeline(FunctionTransformer(lambda rows: rows), LinearRegression()).fit([[0, 0], [1, 1]], [0, 1])
    files = saved(model, python_version="3.9.18")
    said = emberlet("predict", folder(files), "-", input="[[1, 2]]", status=1).stderr
    assert "model.pkl holds bytecode of Python 3.9" in said
    plain = folder(files | {"model.pkl": pickle.dumps(SUM)}, "plain")
    assert json.loads(emberlet("predict", plain, "-", input="[[1, 2]]").stdout) == pytest.approx([21])
