"""Scripts for AWS's XGBoost container, against XGBoost's own reading of the same rows."""

import io
import json
import pickle

import numpy as np
import pytest
import scipy.sparse
import xgboost

from emberlet.core.errors import ModelError
from emberlet.model.config import Config
from emberlet.model.folder import ModelFolder
from emberlet_packager.requirements import requirements_of

JSON, CSV, LIBSVM = "application/json", "text/csv", "text/libsvm"
SCRIPT = "code/inference.py"
LOAD = """
import pickle

def model_fn(model_dir):
    with open(model_dir + "/xgboost-model", "rb") as file:
        return pickle.load(file)
"""
DECODE = f"""{LOAD}
import sagemaker_xgboost_container.encoder as encoder
from sagemaker_xgboost_container.constants import xgb_content_types

def input_fn(body, kind):
    return encoder.libsvm_to_dmatrix(body) if kind == xgb_content_types.LIBSVM else encoder.decode(body, kind)
"""
IN_A_TUPLE = f"""{LOAD}
load = model_fn
def model_fn(folder): return load(folder), "pkl"
def predict_fn(data, model): return model[0].predict(data)
"""
ROWS = np.array([[0.9, 0.1, 0.5], [np.nan, 0.8, 0], [0.2, 0.7, np.nan]])
AS_CSV = "0.9,0.1,0.5\n,0.8,0\n0.2,0.7,\n"
AS_LIBSVM = "1 0:0.9 1:0.1 2:0.5\n0 1:0.8 2:0\n1 0:0.2 1:0.7\n"


def train(names=None):
    random = np.random.default_rng(0)
    rows = np.where(random.random((300, 3)) < 0.2, np.nan, random.random((300, 3)))
    data = xgboost.DMatrix(rows, np.nan_to_num(rows, nan=2) @ [1, 3, 9], feature_names=names)
    return xgboost.train({"nthread": 1}, data, 8)


BOOSTER = train()
EXPECTED = BOOSTER.predict(xgboost.DMatrix(ROWS)).tolist()


@pytest.fixture
def script(client):
    return lambda source, model=BOOSTER, **settings: client(
        {SCRIPT: source, "xgboost-model": pickle.dumps(model)}, **settings
    )


def post(http, body, content_type, accept="*/*"):
    return http.post("/invocations", content=body, headers={"content-type": content_type, "accept": accept})


@pytest.mark.filterwarnings("ignore:(?s).*Text file input")
@pytest.mark.parametrize("source", [LOAD, DECODE], ids=["default", "encoder"])
def test_csv_and_libsvm_give_what_xgboost_gives(script, source, tmp_path):
    (tmp_path / "rows").write_text(AS_LIBSVM)
    assert BOOSTER.predict(xgboost.DMatrix(f"{tmp_path}/rows?format=libsvm")).tolist() == EXPECTED
    http = script(source)
    bodies = [
        (AS_CSV, CSV),
        ("\ufeff" + AS_CSV.replace("\n", "\r\n").replace(",0.8", "NaN,0.8"), "text/csv; charset=utf-8"),
        (AS_CSV.replace(",", "\t"), CSV),
        (AS_LIBSVM, LIBSVM),
        ("\ufeff1 qid:4 2:0.5 0:0.9 1:0.1\r\n\r\n1:0.8 2:0 # no label\r\n0:0.2 1:0.7", "text/x-libsvm"),
        ("# As scikit-learn writes\n#\n1 0:0.9 1:0.1 2:0.5\n0 0:nan 1:0.8 2:0\n1 0:0.2 1:0.7 2:NaN\n", LIBSVM),
    ]
    for body, content_type in bodies:
        assert post(http, body, content_type).json() == EXPECTED, body
    assert post(http, "0.9,0.1,0.5", CSV).json() == EXPECTED[:1]
    assert post(http, "1 0:0.2 1:0.7", LIBSVM, CSV).text == f"{np.float32(EXPECTED[2])!s}\n"


@pytest.mark.parametrize("source", [LOAD, DECODE], ids=["default", "encoder"])
def test_a_row_with_no_values_keeps_its_place(script, source):
    http, [empty] = script(source), BOOSTER.predict(xgboost.DMatrix(np.full((1, 3), np.nan))).tolist()
    assert post(http, ",,\n0.9,0.1,0.5\n,,\n", CSV).json() == [empty, EXPECTED[0], empty]
    assert post(http, "0:nan\n0:0.9 1:0.1 2:0.5\n1\n", LIBSVM).json() == [empty, EXPECTED[0], empty]


@pytest.mark.parametrize("source", [LOAD, DECODE, IN_A_TUPLE], ids=["default", "encoder", "tuple"])
def test_a_bad_body_is_the_callers_fault(script, source):
    http = script(source)
    refusals = {
        ("1,2", CSV): "rows of 3 values, but got 2",
        ("1,2,3,4", CSV): "rows of 3 values, but got 4",
        ("1,2,3\n1,x,3", CSV): "line 2, column 2",
        ("1,2,1e39", CSV): "out of range",
        ("", CSV): "no body",
        ("1 3:1", LIBSVM): "the model",
        ("1 2000000000:1", LIBSVM): "the model",
        ("1 99999999999:1", LIBSVM): "has the index 99999999999",
        ("1 0:1\n1 1:1 1:2", LIBSVM): "instance 1 has an index twice",
        ("1 0:1\n1:2.5 0:1", LIBSVM): "line 2 may begin with label:weight",
        ("1,2,3", LIBSVM): "not index:value",
        ("\n", LIBSVM): "no body",
    }
    for request, words in refusals.items():
        reply = post(http, *request)
        assert (reply.status_code, reply.json()["type"]) == (400, "InputError"), request
        assert words in reply.json()["message"], request
    assert post(http, "x", "application/x-recordio-protobuf").status_code == 415


@pytest.mark.parametrize(
    "source",
    [
        LOAD + "def predict_fn(data, model): return model.predict(data)",
        IN_A_TUPLE,
        LOAD + "import xgboost as x\n"
        "def predict_fn(data, model): return model.predict(data if isinstance(data, x.DMatrix) else x.DMatrix(data))",
    ],
    ids=["alone", "tuple", "takes either"],
)
def test_the_default_takes_more_formats_and_columns_by_name(script, source):
    http = script(source, train(["a", "b", "c"]))
    npy, npz = io.BytesIO(), io.BytesIO()
    np.save(npy, ROWS)
    scipy.sparse.save_npz(npz, xgboost.DMatrix(ROWS).get_data())
    bodies = {
        CSV: "c,a,b\n0.5,0.9,0.1\n0,,0.8\n,0.2,0.7\n,,\n,,\n",
        JSON: json.dumps(ROWS.tolist()).replace("NaN", "null"),
        "application/x-npy": npy.getvalue(),
        "application/x-npz": npz.getvalue(),
        LIBSVM: AS_LIBSVM,
    }
    for content_type, body in bodies.items():
        assert post(http, body, content_type).json() == EXPECTED, content_type
    for body in ("[[1, 2, 3], [1]]", '{"a": 1}', "[]", '[["x", 1, 2]]', "[[[1, 2, 3]]]", "[1, 2, Infinity]"):
        assert post(http, body, JSON).status_code == 400, body


def test_a_predict_fn_that_makes_its_own_dmatrix_gets_an_array(script):
    rest = """
import xgboost
def wrap(rows): return xgboost.DMatrix(rows)
def predict_fn(data, model): return model.predict(wrap(data))
"""
    assert post(script(LOAD + rest), "0.9,0.1,0.5\n0.9,0.1,0.5", CSV).json() == EXPECTED[:1] * 2


def test_libsvm_in_batch_transform_gets_a_line_for_each_line(script):
    reply = post(script(LOAD, batch_transform=True), AS_LIBSVM.replace("\n", "\n\n# note\n", 1), LIBSVM)
    first, second, third = (str(np.float32(each)) for each in EXPECTED)
    assert (reply.headers["content-type"], reply.text) == (CSV, f"{first}\n\n\n{second}\n{third}\n")


def test_a_body_that_would_outgrow_memory_is_refused(script):
    assert post(script(LOAD, max_request_mb=1, max_queue_mb=4), "0:1\n" * 100_000, LIBSVM).status_code == 413


@pytest.mark.parametrize(
    "made",
    [
        "numpy.ones((1, 3))",
        "xgboost.DMatrix(numpy.ones((1, 5)))",
        "encoder.csv_to_dmatrix(body + ',1')",
        "encoder.csv_to_dmatrix(body + 'x')",
        "encoder.csv_to_dmatrix('')",
        "encoder.libsvm_to_dmatrix(body)",
    ],
)
def test_a_wrong_input_fn_is_not_the_callers_fault(script, made):
    http = script(f"{DECODE}\nimport numpy, xgboost\ndef input_fn(body, kind): return {made}")
    assert post(http, "1,2,3", CSV).status_code == 500


def test_flasks_response_and_json_lines(script):
    rest = """
import flask
def output_fn(prediction, accept):
    lines = encoder.json_to_jsonlines({"predictions": [{"score": score} for score in prediction.tolist()]})
    return flask.Response(lines, 201, {"X-Rows": len(prediction)}, mimetype="application/jsonlines")
"""
    reply = post(script(DECODE + rest), AS_CSV, CSV)
    assert (reply.status_code, reply.headers["x-rows"]) == (201, "3")
    assert reply.headers["content-type"] == "application/jsonlines"
    assert [json.loads(line)["score"] for line in reply.text.splitlines()] == EXPECTED


def test_a_file_that_also_trains_loads(script):
    imports = """
import sagemaker_containers, sagemaker_training.files
from sagemaker_algorithm_toolkit import exceptions
from sagemaker_containers import entry_point
from sagemaker_training import content_types, environment
from sagemaker_xgboost_container import checkpointing, distributed
from sagemaker_xgboost_container.algorithm_mode import hyperparameter_validation
from sagemaker_xgboost_container.data_utils import get_dmatrix

assert content_types.CSV == "text/csv"
DEFAULTS = environment.Environment().num_cpus, sagemaker_containers.training_env().hyperparameters["depth"]
"""
    assert post(script(imports + LOAD), AS_CSV, CSV).json() == EXPECTED


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data_utils.get_dmatrix('.')", "uses sagemaker_xgboost_container.data_utils.get_dmatrix, which Emberlet"),
        ("data_utils.CSV == 'csv'", "uses sagemaker_xgboost_container.data_utils.CSV"),
        (
            "f'{environment.Environment().model_dir}/a'",
            r"uses sagemaker_training.environment.Environment\(\).model_dir",
        ),
        ("from sagemaker_xgboost_container.algorithm_mode import serve_utils", "Emberlet has only"),
        ("from sagemaker_training.encoders import array_to_recordio_protobuf", "Emberlet has only"),
    ],
)
def test_what_is_only_importable_never_passes_for_a_value(script, line, message):
    imports = "from sagemaker_xgboost_container import data_utils\nfrom sagemaker_training import environment\n"
    with pytest.raises(ModelError, match=message):
        script(imports + line + LOAD)


def test_an_image_gets_the_xgboost_that_saved_the_model(folder):
    def needs(source, model, listed=""):
        files = {SCRIPT: source, "xgboost-model": model, "code/requirements.txt": listed}
        return requirements_of(ModelFolder("m", folder(files), Config()))

    assert needs(LOAD, pickle.dumps(BOOSTER), "sagemaker_training") == (f"xgboost=={xgboost.__version__}",)
    old = b"binf" + bytes(20) + b"\x01\0\0\0\x07\0\0\0"
    assert needs(DECODE + "import pandas", old) == ("xgboost==1.7.*", "numpy<2", "pandas<3")
    assert needs(DECODE, old, "xgboost==2.1.4") == ("xgboost==2.1.4",)
