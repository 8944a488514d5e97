"""PMML files, against the scikit-learn models that they were exported from."""

import json

import psutil
import pytest
from fastapi.testclient import TestClient

import emberlet
from emberlet.core.errors import EmberletError
from emberlet.model.config import Overrides
from emberlet_packager.stage import stage_model
from support import tools
from support.angel_models import pmml_line
from support.angel_serving import Client
from support.aws_lambda import body_of, http_event
from support.models import write_folder
from support.pmml_exports import assert_agrees, export
from support.servers import Server, wait_for

pytestmark = pytest.mark.slow

NAMES = ["logistic", "forest", "boosted"]
HOUSE = {"size": 2.5, "weight": 0.25, "rooms": 3, "city": "Åre"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, port = tmp_path_factory.mktemp("pmml"), tools.free_port()
    files = export(root, *NAMES)
    (root / "line/1").mkdir(parents=True)
    (root / "line/1/model.txt").write_text(pmml_line().replace("UTF-8", "UTF-16"), "utf-16")
    write_folder(root / "gappy", {"model.pmml": pmml_line(), "emberlet.toml": "allow_missing = true"})
    server = Server([*files, root / "line", root / "gappy", "--grpc-port", port], root)
    server.root, server.grpc = root, Client(port)
    try:
        yield server.wait_ready()
    finally:
        server.kill()


def predict(server, model, *instances):
    return server.http.post(f"/v1/models/{model}:predict", json={"instances": instances})


def test_the_playground_offers_the_declared_values_and_a_row_that_works(server):
    forms = {model["name"]: model["form"] for model in server.http.get("/playground/models").json()["models"]}
    choices = {column["name"]: column["choices"] for column in forms["logistic"]["columns"]}
    assert choices == {"size": [], "weight": [], "rooms": [], "city": ['"A & B"', '"Oslo"', '"Åre"']}
    for name in ("logistic", "line"):
        assert server.http.post(f"/predictions/{name}", json=json.loads(forms[name]["row"])).status_code == 200


@pytest.mark.parametrize("name", NAMES)
def test_an_export_agrees_with_scikit_learn(server, name):
    assert_agrees(server.http, server.root / f"{name}.pmml")


def test_angels_forms_give_every_output_as_a_string(server):
    answer = server.http.post("/predictions/logistic", json=HOUSE).json()
    as_text = {name: str(value) for name, value in HOUSE.items()}
    first, *others = predict(server, "logistic", HOUSE, as_text, {"values": HOUSE, "key": 1}).json()["predictions"]
    assert {name: text if name == "kind" else float(text) for name, text in first.items()} == answer
    maps = {"s2d_map": {"size": 2.5, "weight": 0.25}, "s2i_map": {"rooms": 3}, "s2s_map": {"city": "Åre"}}
    assert [*others, server.grpc.predict("logistic", {"mv": maps})[0].mv.s2s_map] == [first] * 3
    types = {"size": "DT_DOUBLE", "weight": "DT_DOUBLE", "rooms": "DT_DOUBLE", "city": "DT_STRING"}
    assert server.http.get("/v1/models/logistic").json()["typeMap"] == types


def test_a_txt_file_with_one_field_and_a_missing_value(server):
    assert predict(server, "gappy", {"x": 2}, {"x": None}).json() == {"predictions": [{"y": "5.0"}, {"y": "N/A"}]}
    assert "input 'x' at [1, 0] is missing" in predict(server, "line", {"x": 2}, {"x": None}).json()["error"]
    reply = server.http.post("/predictions/line", content="x\n1\n2\n", headers={"content-type": "text/csv"})
    assert list(map(float, reply.text.split())) == [3, 5]


@pytest.mark.parametrize(
    ("instance", "words"),
    [
        ({"size": 1, "weight": 1, "city": "Oslo"}, "instance 1 lacks the field 'rooms'"),
        (HOUSE | {"size": "big"}, "instance 1, field 'size': "),
        (HOUSE | {"size": "Infinity"}, "instance 1, field 'size': inf is not a finite number"),
        (HOUSE | {"city": "Rome"}, "instance 1, field 'city': 'Rome' is not among the model's values"),
        ([1, 2, 3, 4], "instance 1 is [1, 2, 3, 4]; expected an object with the fields"),
    ],
)
@pytest.mark.parametrize("name", NAMES)
def test_no_instance_is_dropped_or_answered_by_guess(server, name, instance, words):
    reply = predict(server, name, HOUSE, instance)
    assert reply.status_code == 400, reply.text
    assert reply.json()["error"].startswith(words)


def test_java_keeps_to_loopback_and_is_started_again(server):
    [java] = [child for child in psutil.Process(server.process.pid).children() if child.name() == "java"]
    listening = {each.laddr.ip.removeprefix("::ffff:") for each in java.net_connections() if each.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    java.kill()
    assert wait_for(lambda: predict(server, "line", {"x": 1}).json().get("predictions")) == [{"y": "3.0"}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (pmml_line('<!DOCTYPE PMML [<!ENTITY one "1">]>', "&one;"), "expands no XML entities"),
        (pmml_line('<!DOCTYPE PMML [<!ENTITY one SYSTEM "one.txt">]>', "&one;"), "expands no XML entities"),
        (pmml_line('<!DOCTYPE PMML SYSTEM "one.txt">'), "expands no XML entities"),
        (pmml_line()[:-20], "is not well-formed XML"),
        ("<html/>", "is not PMML"),
    ],
    ids=["entity", "file entity", "dtd", "truncated", "other xml"],
)
def test_a_bad_file_is_neither_loaded_nor_packed(folder, tmp_path, text, words):
    model = folder({"m.pmml": text, "one.txt": "1"})
    with pytest.raises(EmberletError, match=rf"m\.pmml .*{words}"):
        TestClient(emberlet.create_app(model, metrics_write_to="none"))
    with pytest.raises(EmberletError, match=words):
        stage_model(str(model), tmp_path / "staged", Overrides(), verify=False)


def test_the_load_says_that_it_needs_java(folder, tmp_path):
    done = tools.emberlet(
        "predict", folder({"m.pmml": pmml_line()}), "-", env={"JAVA_HOME": str(tmp_path)}, input="[1]", status=1
    )
    assert "PMML models need Java 8 or later, but there is no java in JAVA_HOME" in done.stderr


def test_it_is_packed_and_runs_on_lambda(folder, tmp_path, function):
    tools.require("java")
    staged = stage_model(str(folder({"m.pmml": pmml_line()})), tmp_path / "staged", Overrides(), verify=False)
    assert staged.requirements == ("pypmml>=1.5",)
    fn = function(f"m={staged.folder}")
    assert fn.invoke({"x": 2}) == {"y": 5}
    event = http_event("url", "/v1/models/m:predict", b'{"instances": [{"x": 3}]}')
    assert json.loads(body_of(fn.invoke(event))) == {"predictions": [{"y": "7.0"}]}
