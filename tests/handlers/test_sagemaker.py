"""Script mode: finding the script, its functions and their defaults, AWS's helpers and variables, and packing."""

import io
import json
import os
import pickle
import subprocess
import tarfile

import joblib
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

from emberlet.core.errors import ModelError
from emberlet.model.config import Config
from emberlet.model.folder import ModelFolder
from emberlet.settings import read_settings
from emberlet_packager.requirements import requirements_of
from support.aws_lambda import body_of, http_event
from support.models import DOUBLE
from support.tools import emberlet, environment

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
SCRIPT = "code/inference.py"
TRIPLE = "def model_fn(model_dir): return lambda rows: rows * 3\n"

SCALER = {
    "factor.txt": "10",
    "code/__init__.py": "",
    "code/scaling.py": "def scale(values, factor): return [value * factor for value in values]",
    SCRIPT: """
        import json, os
        from scaling import scale

        steps = []

        def pre_model_fn(model_dir): steps.append("pre")
        def model_warmup_fn(model_dir, model): steps.append(f"warm {model}")

        def model_fn(model_dir, context):
            assert context.system_properties["model_dir"] == model_dir
            return int(open(os.path.join(model_dir, "factor.txt")).read())

        def input_fn(data, content_type="application/json"):
            return json.loads(data)["values"] if content_type == "application/json" else list(data)

        def predict_fn(data, model, offset=1):
            return [value + offset for value in scale(data, model)]

        def output_fn(prediction, accept, ctx=None):
            name = "X-Amzn-SageMaker-Custom-Attributes"
            ctx.set_response_header(0, name, ctx.request_processor[0].get_request_properties().get(name, "none"))
            ctx.metrics.add_counter("Values", len(prediction))
            return json.dumps({"scaled": prediction, "steps": steps})
    """,
}
SCALED = {"scaled": [11, 21], "steps": ["pre", "warm 10"]}


def post(http, body, content_type, accept="*/*"):
    return http.post("/invocations", content=body, headers={"content-type": content_type, "accept": accept})


def test_numbers_among_strings_stay_numbers(client):
    source = "def model_fn(model_dir): return lambda rows: [type(cell).__name__ for cell in rows[0]]"
    assert post(client({SCRIPT: source}), '[["a", 1]]', JSON).json() == ["str", "int"]


def tar_of(folder):
    with tarfile.open(folder.parent / "model.tar.gz", "w:gz") as archive:
        archive.add(folder, ".")
    return folder.parent / "model.tar.gz"


def test_an_archive_serves_under_the_sdks_variables(folder, serve):
    variables = {
        "SAGEMAKER_PROGRAM": "inference.py",
        "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code",
        "SAGEMAKER_CONTAINER_LOG_LEVEL": "20",
        "SAGEMAKER_REGION": "us-east-1",
        "SAGEMAKER_MODEL_SERVER_WORKERS": "2",
        "SAGEMAKER_MODEL_SERVER_VMARGS": "-Xmx1g",
        "SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT": "application/x-mine",
    }
    server = serve(tar_of(folder(SCALER)), env=variables)
    attributes = "x-amzn-sagemaker-custom-attributes"
    reply = server.http.post("/invocations", json={"values": [1, 2]}, headers={attributes: "trace=1"})
    assert reply.json() == SCALED
    assert (reply.headers["content-type"], reply.headers[attributes]) == ("application/x-mine", "trace=1")
    assert post(server.http, b"\x01\x02", "image/png", JSON).json() == SCALED
    assert server.http.get("/execution-parameters").json()["MaxConcurrentTransforms"] == 2

    failure = post(server.http, b'{"secret": 1}', JSON)
    assert failure.status_code == 500
    assert "inference.py" not in failure.text
    logs = server.stop().logs()
    assert any("KeyError: 'values'" in line.get("traceback", "") for line in logs)
    assert sum("VMARGS has no effect" in line["message"] for line in logs) == 1
    assert sum(document.get("Values", 0) for document in server.metrics()) == 4


@pytest.mark.slow
def test_a_packed_script_runs_on_lambda(folder, function, tmp_path):
    model = folder(SCALER | {"sample.json": '{"values": [1, 2]}'})
    packed = emberlet("pack", tar_of(model), "--sample", model / "sample.json", "-o", tmp_path / "m.mar")
    assert "Samples run: 1" in packed.stderr
    lambda_ = function(tmp_path / "m.mar")
    assert lambda_.invoke({"values": [1, 2]}) == SCALED
    event = http_event("url", "/invocations", b"\x01\x02", {"content-type": "application/octet-stream"})
    assert json.loads(body_of(lambda_.invoke(event))) == SCALED


@pytest.mark.parametrize(
    ("path", "program", "directory"),
    [
        (SCRIPT, "", ""),  # the only folder in the model
        ("code/serve.py", "serve", ""),
        ("inference.py", "inference.py", ""),
        ("src/serve.py", "serve.py", "file:///opt/ml/model/src"),
        ("code/serve.py", "/opt/ml/model/code/serve.py", "s3://bucket/model.tar.gz"),
    ],
)
def test_variables_say_where_the_script_is(client, monkeypatch, path, program, directory):
    monkeypatch.setenv("SAGEMAKER_PROGRAM", program)
    monkeypatch.setenv("SAGEMAKER_SUBMIT_DIRECTORY", directory)
    http = client({path: TRIPLE} | ({"model.onnx": DOUBLE} if program else {}))
    assert post(http, "[[1, 2, 3]]", JSON).json() == [[3, 6, 9]]


@pytest.mark.parametrize(
    ("files", "variables", "message"),
    [
        ({"inference.py": TRIPLE}, {}, "inference.py is a SageMaker script that would not be run: move it to code/"),
        ({SCRIPT: TRIPLE, "handler.py": ""}, {}, "has both handler.py and code/inference.py"),
        ({"code/serve.py": TRIPLE}, {}, "set SAGEMAKER_PROGRAM=serve.py"),
        ({"model/code/inference.py": TRIPLE}, {}, "model/code/inference.py is a SageMaker script"),
        ({SCRIPT: TRIPLE}, {"PROGRAM": "serve.py"}, "the model has no code/serve.py"),
        ({}, {"PROGRAM": "../serve.py"}, "must name a file inside the model"),
        ({}, {"PROGRAM": "a.py", "SUBMIT_DIRECTORY": "s3://bucket/sourcedir.tar.gz"}, "no code is fetched"),
        ({SCRIPT: "def input_handler(data, context): ..."}, {}, "defines none of model_fn"),
        ({SCRIPT: "def input_fn(data, kind): ..."}, {}, "needs a model_fn"),
        ({SCRIPT: "def model_fn(model_dir): return {}"}, {}, "needs a predict_fn: model_fn returned a dict"),
        ({SCRIPT: TRIPLE + "def input_fn(data): ..."}, {}, r"input_fn must take \(data, content_type\)"),
        ({SCRIPT: TRIPLE + "transform_fn = output_fn = print"}, {}, "transform_fn, which cannot be used with output"),
        ({SCRIPT: "import torch", "code/requirements.txt": "tiny"}, {}, "pip install -r .*requirements.txt torch"),
        ({SCRIPT: "from sagemaker_inference import model_server"}, {}, "Emberlet has only sagemaker_inference's"),
    ],
)
def test_a_script_that_cannot_run_never_leaves_the_model_file_to_answer(client, monkeypatch, files, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(f"SAGEMAKER_{name}", value)
    with pytest.raises(ModelError, match=message):
        client({"model.onnx": DOUBLE} | files)


def test_a_script_that_lists_its_folder_finds_none_of_emberlets_files(folder, serve):
    script = """
        import os
        def model_fn(folder): return folder
        def predict_fn(data, folder):
            paths = [os.path.join(folder, name) for name in os.listdir(folder)]
            return {"folder": folder, "files": [open(path).read() for path in paths if os.path.isfile(path)]}
    """
    files = {"emberlet.toml": '[[samples]]\ninput = "one.json"', "one.json": "[1]", "model": "weights"}
    server = serve(folder(files | {SCRIPT: script}))
    found = post(server.http, "[1]", JSON).json()
    assert found["files"] == ["weights"]
    server.stop()
    assert not os.path.exists(found["folder"])


def test_other_python_beside_a_model_file_is_left_alone(client):
    http = client({"model.onnx": DOUBLE, "inference.py": "import onnxruntime  # a demo"})
    assert post(http, "[1, 2, 3]", JSON).json() == [2, 4, 6]


def test_transform_fn_with_the_toolkits_helpers(client, tmp_path):
    script = """
        from sagemaker_inference import content_types, decoder, encoder
        from sagemaker_inference.errors import GenericInferenceToolkitError

        def model_fn(model_dir): return 2

        def transform_fn(model, data, content_type, accept):
            assert isinstance(data, str) == (content_type in content_types.UTF8_TYPES)
            rows = decoder.decode(data, content_type)
            if rows.min() < 0:
                raise GenericInferenceToolkitError(422, "no negatives")
            return encoder.encode(rows * model, accept), accept
    """
    http = client({SCRIPT: script})
    assert post(http, "\ufeff1,2\r\n3,4", CSV, CSV).text == "2,4\n6,8\n"
    assert post(http, "[1.5, NaN]", "application/json; charset=utf-8").text == "[3.0, NaN]"
    assert post(http, "[-1]", JSON).json() == {
        "code": 422,
        "type": "GenericInferenceToolkitError",
        "message": "no negatives",
    }
    refused = post(http, "<x/>", "text/xml"), post(http, "[1]", JSON, "text/xml"), post(http, "1,2\n3", CSV)
    assert [reply.status_code for reply in refused] == [415, 406, 400]

    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    stream = io.BytesIO()
    np.save(stream, np.array([Marker()]), allow_pickle=True)
    for body in (stream.getvalue(), pickle.dumps(Marker())):
        assert post(http, body, NPY).status_code == 400
    assert not (tmp_path / "unpickled").exists()


def test_an_output_fn_that_compares_accept_exactly_passes_its_samples(folder, client, tmp_path):
    script = TRIPLE + "def output_fn(rows, accept): return {'application/json': str(rows.tolist())}[accept]"
    assert post(client({SCRIPT: script}), "[1]", JSON, "application/json, text/plain, */*").json() == [3]
    config = '[[samples]]\ninput = "a.json"\nexpect = "a.out.json"'
    model = folder({SCRIPT: script, "emberlet.toml": config, "a.json": "[1]", "a.out.json": "[3]"})
    assert "compared and matching: 1" in emberlet("pack", model, "-o", tmp_path / "m.mar").stderr


def test_the_scikit_learn_containers_helpers(client):
    script = """
        from sagemaker_containers.beta.framework import content_types, encoders, env, modules, transformer, worker

        def model_fn(model_dir): return abs
        def output_fn(prediction, accept): return worker.Response(encoders.encode(prediction, accept), mimetype=accept)
    """
    reply = post(client({SCRIPT: script}), "[[-1, 2]]", JSON, CSV)
    assert (reply.text, reply.headers["content-type"]) == ("1,2\n", CSV)


def test_an_object_reaches_predict_fn_as_a_dict(client):
    script = "def model_fn(folder): ...\ndef predict_fn(data, model): return {'length': len(data.pop('inputs'))}"
    assert post(client({SCRIPT: script}), '{"inputs": "four"}', JSON).json() == {"length": 4}


def test_parameters_that_the_model_does_not_take_are_the_callers_fault(client):
    served = client({SCRIPT: "def model_fn(folder): return lambda text, times=1: text * times"})
    assert served.post("/invocations", json={"inputs": "a", "parameters": {"times": 2}}).json() == "aa"
    for parameters, words in (({"tims": 2}, "parameter 'tims'"), ({"text": "b"}, "'text'"), ([2], "be an object")):
        reply = served.post("/invocations", json={"inputs": "a", "parameters": parameters})
        assert reply.status_code == 400
        assert words in reply.json()["message"]


def test_an_estimator_needs_only_model_fn(client):
    features, species = load_iris(return_X_y=True, as_frame=True)
    saved = io.BytesIO()
    joblib.dump(DecisionTreeClassifier().fit(features, species), saved)
    script = "import joblib\ndef model_fn(folder): return joblib.load(folder + '/model.joblib')"
    http, rows = client({SCRIPT: script, "model.joblib": saved.getvalue()}), features[::50]
    assert post(http, rows.iloc[:, ::-1].to_csv(), CSV, CSV).text == "0\n1\n2\n"
    assert post(http, rows[2:].to_csv(header=False, index=False), CSV).json() == [2]
    assert post(http, json.dumps(rows.iloc[1].tolist()), JSON).json() == [1]
    assert "has 2 values; expected 4 values" in post(http, "[[1, 2]]", JSON).json()["message"]


ESTIMATOR = """
import json
import numpy as np
from sagemaker_inference import decoder
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
import emberlet

class Own:
    def __init__(self, predict): self.predict = predict

def refuse(rows): raise emberlet.InputError("too cold")
def for_training(rows): return rows + np.ones((3, 2))
def model_fn(folder): return LinearRegression().fit(np.eye(3)[:, :2], [1, 2, 3])
"""
WITH_STEP = "make_pipeline(FunctionTransformer(for_training), LinearRegression()).fit(np.eye(3)[:, :2], [1, 2, 3])"


@pytest.mark.parametrize(
    ("line", "body", "status"),
    [
        ("input_fn = lambda body, kind: json.loads(body)", "[[1, 2, 3]]", 400),
        ("input_fn = lambda body, kind: json.loads(body)", "[[1, 2], [3]]", 400),
        ("input_fn = lambda body, kind: json.loads(body)", "[[1, 2", 400),
        ("input_fn = lambda body, kind: np.float32(json.loads(body))", "[[0.1, 2, 3]]", 400),
        ("input_fn = lambda body, kind: decoder.decode(body, kind)", '[["a", "b"]]', 400),
        ("input_fn = lambda body, kind: json.loads(body)", "[1, 2]", 500),  # it lacks a reshape
        ("input_fn = lambda body, kind: np.array(json.loads(body))[:, 1:]", "[[1, 2]]", 500),
        ("input_fn = lambda body, kind: np.array(json.loads(body)) * np.nan", "[[1, 2]]", 500),
        ("input_fn = lambda body, kind: body", "[[1, 2]]", 500),
        ("input_fn = lambda body, kind: json.loads(body[1:])", "[[1, 2]]", 500),
        ("input_fn = lambda body, kind: decoder.decode(body + ']', kind)", "[[1, 2]]", 500),
        ("model_fn = lambda folder: abs\ninput_fn = lambda body, kind: {'inputs': 1, 'parameters': [1]}", "[1]", 500),
        ("model_fn = lambda folder: LinearRegression()", "[[1, 2]]", 500),
        ("model_fn = lambda folder: Own(lambda rows: rows.reshape(7))", "[[1, 2]]", 500),
        ("model_fn = lambda folder: Own(lambda rows, more: rows)", "[[1, 2]]", 500),
        (f"model_fn = lambda folder: {WITH_STEP}", "[[1, 2], [3, 4]]", 500),
        ("model_fn = lambda folder: Own(refuse)", "[[1, 2]]", 400),
    ],
)
def test_only_a_body_that_is_itself_wrong_is_a_400(client, line, body, status):
    reply = post(client({SCRIPT: ESTIMATOR + line}), body, JSON)
    assert reply.status_code == status, reply.text
    assert ("the log has the details" in reply.text) == (status == 500)


@pytest.mark.slow
def test_torch_needs_no_model_fn_and_gets_tensors(folder):
    model = folder(
        {SCRIPT: "def output_fn(prediction, accept): return [prediction.tolist(), prediction.requires_grad]"}
    )
    program = """
import sys, torch
from fastapi.testclient import TestClient
import emberlet

layer = torch.nn.Linear(2, 1, bias=False)
torch.nn.init.constant_(layer.weight, 2)
torch.jit.script(torch.nn.Sequential(torch.nn.Dropout(), layer)).save(sys.argv[1] + "/model.pth")
http = TestClient(emberlet.create_app(sys.argv[1], metrics_write_to="none"))
print(http.post("/invocations", content="1,2\\n3,4", headers={"content-type": "text/csv"}).text)
"""
    done = subprocess.run([environment("torch") / "python", "-c", program, model], capture_output=True, text=True)
    assert done.stdout == "[[[6.0], [14.0]], false]\n", done.stderr


def test_requirements_are_those_listed_and_those_that_the_container_had(folder):
    files = {
        SCRIPT: "import pandas, features\nif __name__ == '__main__':\n    import xgboost\n" + TRIPLE,
        "code/lib/features.py": "def load():\n    from scipy import sparse",
        "code/train.py": "import torch",
        "code/requirements.txt": "pandas==2.3.0\ntiny",
        "model.pkl": pickle.dumps(DecisionTreeClassifier()),
    }
    found = requirements_of(ModelFolder("m", folder(files), Config()))
    assert found == ("pandas==2.3.0", "tiny", "scipy", "scikit-learn")


def test_variables_become_settings_unless_emberlets_own_are_set(monkeypatch):
    variables = {"MODEL_SERVER_TIMEOUT": 7, "STARTUP_TIMEOUT": 8, "CONTAINER_LOG_LEVEL": 30, "MAX_PAYLOAD_IN_MB": 0}
    for name, value in variables.items():
        monkeypatch.setenv(f"SAGEMAKER_{name}", str(value))
    monkeypatch.setenv("EMBERLET_LOAD_TIMEOUT_SECONDS", "9")
    settings = read_settings()
    assert (settings.timeout_seconds, settings.load_timeout_seconds) == (7, 9)
    assert (settings.log_level, settings.max_request_mb) == ("warning", 100)
