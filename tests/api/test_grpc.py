"""`serve --grpc-port`, through generated clients."""

import re
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import reduce

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from emberlet.compat.angel.grpc import check_may_manage
from emberlet.core.errors import Forbidden
from emberlet.settings import read_settings
from support.angel_serving import PROTOS, Client, config_text, dense, failure
from support.models import COUNTER, DOUBLE, PEOPLE, identity, scaled, write_folder
from support.servers import Server, wait_for
from support.tools import free_port

ONES = dense([1, 1, 1])
FOR_EVER = {"l": 2**60}
SLOW_LOAD = """
import os, time

class Slow:
    def load(self):
        while os.path.exists(os.environ["GATE"]):
            time.sleep(0.005)

    def predict(self, value):
        return value
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("grpc")
    files = {f"scale/{number}/m.onnx": scaled(number) for number in (1, 2, 3)}
    files |= {"people/m.onnx": PEOPLE, "counter/m.onnx": COUNTER, "matrix/m.onnx": identity("int32[n, 2, 2]")}
    files |= {"allowed/ten/1/m.onnx": scaled(10), "allowed/broken/1/m.onnx": b"no", "elsewhere/1/m.onnx": DOUBLE}
    write_folder(root, files | {"scale/0/m.onnx": b"no"})
    models = {name: (root / name, "onnx") for name in ("people", "counter", "matrix")}
    models["scale"] = (root / "scale", "onnx", 'version_labels { key: "old" value: 1 }')
    (root / "models.config").write_text(config_text(**models))
    grpc_port, port = free_port(), free_port()
    flags = ["--model-config-file", root / "models.config", "--grpc-port", grpc_port, "--max-request-mb", 1]
    flags += ["--port", port, "--management-address", port, "--allow-source", root / "allowed", "--poll-seconds", 0]
    server = Server(flags, root, port=port)
    server.root, server.grpc = root, Client(grpc_port)
    try:
        yield server.wait_ready()
        server.stop()
    finally:
        server.kill()


@pytest.fixture
def reload(server):
    """Sends the start-up list with some changes, and puts it back afterwards."""

    def send(**changes):
        models = {name: {} for name in ("people", "counter", "matrix")} | {"scale": {"version_labels": {"old": 1}}}
        server.grpc.reload(
            *(
                {"name": name, "base_path": str(server.root / name), "model_platform": "onnx"} | fields
                for name, fields in (models | changes).items()
                if fields is not None
            )
        )

    yield send
    send()


def factor(server, model, version=None):
    [prediction] = server.grpc.predict(model, ONES, version=version)
    return prediction.mv.s2list_map["y"].f[0]


def test_the_compiled_descriptors_are_those_of_the_proto_files(tmp_path):
    names = sorted(file.name for file in PROTOS.glob("*.proto"))
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={tmp_path}/new", *names]
    subprocess.run(command, cwd=PROTOS, check=True)
    new, kept = (
        FileDescriptorSet.FromString(file.read_bytes()) for file in (tmp_path / "new", PROTOS / "compiled.binpb")
    )
    assert {file.name: file for file in new.file} == {file.name: file for file in kept.file}


def test_the_field_numbers_are_angels(server):
    """Written out byte by byte, so that a slip in the .proto files cannot cancel itself."""

    def field(number, *content):
        return bytes([number << 3 | 2, len(body := b"".join(content))]) + body

    spec = field(1, field(1, b"scale"), field(2, b"\x08\x03"), field(3, b"predict"))
    values = field(12, field(4, struct.pack("<3f", 1, 2, 3)))
    instance = field(3, b"\x08\x01", field(2, b"a"), b"\x18\x02", field(4, field(2, b"\x08\x03")), values)
    answer = server.grpc.channel.unary_unary("/angel.serving.PredictionService/Predict")(spec + instance)
    outputs = field(13, field(8, field(1, b"y"), field(2, field(4, struct.pack("<3f", 3, 6, 9)))))
    assert answer == spec + field(2, field(2, b"a"), b"\x18\x08", outputs)
    status = server.grpc.channel.unary_unary("/angel.serving.ModelService/GetModelStatus")(spec)
    assert status == field(1, b"\x08\x03\x10\x1e")


def test_versions_and_labels(server):
    assert [factor(server, "scale", version) for version in (None, 3, 1, "old")] == [3, 3, 1, 1]
    assert server.grpc.versions("scale") == [3, 1]
    assert [each.version for each in server.grpc.status("scale", "old").model_version_status] == [1]
    _, call = server.grpc.predictions.Predict.with_call(server.grpc.request("scale", ONES))
    assert dict(call.trailing_metadata())["x-model-version"] == "3"
    for call in (lambda *a, **k: server.grpc.predict(*a, ONES, **k), server.grpc.status):
        assert failure(call, "scael") == "NOT_FOUND: unknown model 'scael'; did you mean 'scale'?"
        assert failure(call, "scale", version=0).startswith("NOT_FOUND: scale has no version '0'")
        assert failure(call, "") == "INVALID_ARGUMENT: model_spec.name is required"


def test_a_graphs_instances_are_its_rows(server):
    people = [{"name": city, "mv": {"s2i_map": {"age": 30}, "s2s_map": {"city": city}}} for city in ("Oslo", "Åre")]
    for prediction, city in zip(server.grpc.predict("people", *people), ("Oslo", "Åre"), strict=True):
        outputs = prediction.mv.s2list_map
        assert (prediction.name, outputs["next_age"].l, outputs["town"].s) == (city, [31], [city])
    flat = {"shape": {"dim": [{"size": 2}, {"size": 2}]}, "lv": {"i": [1, 2, 3, 4]}}
    nested = {"lv": {"vlist": [{"l": [1, 2]}, {"l": [3, 4]}]}}
    for prediction in server.grpc.predict("matrix", flat, nested):
        assert [row.i for row in prediction.mv.s2list_map["y"].vlist] == [[1, 2], [3, 4]]
    assert server.grpc.predict("counter", {"l": 5})[0].mv.s2f_map == {"count": 5}


@pytest.mark.parametrize(
    ("instances", "words"),
    [
        ([], "the request has no instances"),
        ([ONES, {"name": "empty"}], "instance 1 has no value"),
        ([dense([1, 2])], "input 'x' expects"),
        ([{"f": 1}, {"f": 2}, {"f": 3}], "each instance must be one row"),
        ([{"lv": {"f": [1, 2], "d": [3]}}], "instance 0 has values in both f and d"),
        ([ONES | {"lv": {"f": [1]}}], "instance 0 has the shape [3], but 1 values"),
        ([{"mv": {"i2f_map": {1: 1}, "l2f_map": {1: 2}}}], "instance 0 has the key 1 in two maps"),
        ([{"mv": {"i2f_map": {1: 1}, "s2f_map": {"a": 2}}}], "instance 0 has both names and numbers"),
        ([{"mv": {"i2f_map": {1: 1}}}], "only a model of the platform angel takes sparse"),
        ([{"shape": {"dim": [{"size": 2**40}] * 2}, "lv": {"f": [1]}}], "instance 0 has the shape [1099511627776, 1"),
        ([{"shape": {"dim": [{"size": 99}] + [{"size": 1}] * 31}, "lv": {"i": [1] * 99}}], "instance 0 has the shape"),
        ([{"bs": b"\xff"}], "instance 0 has bytes that are not UTF-8"),
    ],
)
def test_a_bad_instance_fails_the_call(server, instances, words):
    assert failure(server.grpc.predict, "scale", *instances).startswith(f"INVALID_ARGUMENT: {words}")


def test_the_other_methods(server):
    client = server.grpc
    assert failure(client.predictions.Classify, client.request("scale", ONES)).startswith("UNIMPLEMENTED: Classify is")
    assert client.predictions.GetModelMetadata(client.messages.GetModelMetadataRequest()).ByteSize() == 0
    raw = client.channel.unary_unary
    assert failure(raw("/angel.serving.PredictionService/Guess"), b"").startswith("UNIMPLEMENTED")
    for garbage in (b"\xff", client.request("scale").SerializeToString() + b"\x1a\x01\xff"):
        assert "not valid protobuf" in failure(raw("/angel.serving.PredictionService/Predict"), garbage)


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_the_size_limit_holds_after_decompression(server, compression):
    words = failure(server.grpc.predict, "scale", {"s": "0" * 2**20}, compression=compression)
    assert words.startswith("RESOURCE_EXHAUSTED")
    assert len(server.grpc.predict("scale", *[ONES] * 1000, compression=compression)) == 1000


def test_the_nesting_limit_holds(server):
    def nested(levels):
        return {"lv": reduce(lambda inner, _: {"vlist": [inner]}, range(levels - 1), {"f": [1]})}

    assert "input 'x' expects" in failure(server.grpc.predict, "scale", nested(64))
    assert failure(server.grpc.predict, "scale", nested(65)).endswith("64 levels (--max-nesting-levels)")


def test_metadata_does_not_change_how_a_message_is_read(server):
    assert len(server.grpc.predict("scale", ONES, metadata=[("content-encoding", "gzip")])) == 1


def test_a_deadline_stops_the_work(server):
    for _ in range(3):  # one more than the threads that run graphs
        assert failure(server.grpc.predict, "counter", FOR_EVER, timeout=0.2).startswith("DEADLINE_EXCEEDED")
    assert factor(server, "scale") == 3
    assert "the server stopped" not in server.stderr


def test_health(server):
    health = HealthStub(server.grpc.channel)
    for service in ("", "angel.serving.PredictionService"):
        assert health.Check(HealthCheckRequest(service=service)).status == HealthCheckResponse.SERVING
    assert failure(health.Check, HealthCheckRequest(service="other")).startswith("NOT_FOUND")
    watch = health.Watch(HealthCheckRequest(service="other"))
    assert next(watch).status == HealthCheckResponse.SERVICE_UNKNOWN
    watch.cancel()


def test_a_reload_adds_changes_and_removes_models(server, reload):
    ten = {"base_path": str(server.root / "allowed/ten")}
    server.http.post("/models", params={"url": ten["base_path"], "model_name": "registered", "initial_workers": 1})
    reload(new=ten, scale={"model_version_policy": {"specific": {"versions": [2]}}, "version_labels": {"next": 3}})
    assert [factor(server, "new"), factor(server, "scale"), factor(server, "scale", "next")] == [10, 2, 3]
    assert server.grpc.versions("scale") == [3, 2]
    assert server.http.post("/predictions/new", json=[1, 1, 1]).json() == [10, 10, 10]
    reload()
    assert failure(server.grpc.status, "new").startswith("NOT_FOUND")
    assert (server.grpc.versions("scale"), factor(server, "registered")) == ([3, 1], 10)


def test_a_model_that_moves_misses_no_request(server, reload):
    places = [write_folder(server.root / f"allowed/place-{n}", {"m.onnx": scaled(n)}) for n in (4, 5)]
    reload(moving={"base_path": str(places[0])})
    seen, done = set(), threading.Event()

    def ask():
        while not done.is_set():
            seen.add(factor(server, "moving"))

    with ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(ask) for _ in range(2)]
        try:
            for place in places * 3:
                reload(moving={"base_path": str(place)})
                assert factor(server, "moving") == int(place.name[-1])
        finally:
            done.set()
    assert [asker.result() for asker in askers] == [None, None]
    assert seen <= {4, 5}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"z": {"base_path": "{root}/elsewhere"}}, "PERMISSION_DENIED: .* is not an allowed source"),
        ({"z": {"base_path": "{root}/allowed/../elsewhere"}}, "PERMISSION_DENIED"),
        ({"scale": {"base_path": "{root}/elsewhere"}}, "PERMISSION_DENIED"),
        ({"z": {"base_path": "{root}/allowed/broken"}}, "INVALID_ARGUMENT: version 1"),
        ({"z": {"base_path": "{root}/allowed/absent"}}, "INVALID_ARGUMENT: there is no model"),
        ({"z": {"base_path": "relative"}}, "INVALID_ARGUMENT: in the config 'z'"),
        ({"scale": {"model_platform": "pmml"}}, "INVALID_ARGUMENT: a reload cannot change the platform"),
        ({"scale": {"version_labels": {"old": 9}}}, "NOT_FOUND: scale has no version 9 to label"),
        ({"scale": {"version_labels": {"old": 0, "new": 2}}}, "INVALID_ARGUMENT: version 0"),
    ],
)
def test_a_reload_that_fails_changes_nothing(server, reload, changes, words):
    [(name, fields)] = changes.items()
    if "base_path" in fields:
        fields = {"base_path": fields["base_path"].format(root=server.root)}
    others = {"people": None, "new": {"base_path": str(server.root / "allowed/ten")}}
    with pytest.raises(grpc.RpcError) as raised:
        reload(**others, **{name: fields})
    assert re.match(words, f"{raised.value.code().name}: {raised.value.details()}")
    assert failure(server.grpc.status, "new").startswith("NOT_FOUND")
    assert (server.grpc.versions("people"), server.grpc.versions("scale")) == ([1], [3, 1])
    assert factor(server, "scale", "old") == 1


@pytest.mark.parametrize(
    ("management", "peer", "is_allowed"),
    [
        ("8081", "ipv4:127.0.0.1:5000", True),
        ("8081", "ipv6:%5B::1%5D:5000", True),
        ("8081", "ipv4:192.0.2.1:5000", False),
        ("0.0.0.0:8081", "ipv4:192.0.2.1:5000", True),
        ("unix:/run/admin", "ipv4:127.0.0.1:5000", False),
    ],
)
def test_a_reload_is_for_callers_who_could_reach_the_management_api(management, peer, is_allowed):
    settings = read_settings({"host": "0.0.0.0", "management_address": management})
    with nullcontext() if is_allowed else pytest.raises(Forbidden):
        check_may_manage(settings, peer)


@pytest.mark.slow
def test_tls_keys_and_the_life_of_a_server(serve, folder, tmp_path, gate):
    authority, port = trustme.CA(), free_port()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    models = folder({"m.onnx": DOUBLE}), folder({"handler.py": SLOW_LOAD}, "slow")
    flags = "--grpc-port", port, "--api-keys", "one,two", "--tls-certificate-file", tmp_path / "tls.pem"
    server = serve(*models, *flags, wait=False, env={"GATE": str(gate)})
    wait_for(lambda: "gRPC is on" in server.stderr)
    client = Client(port, grpc.ssl_channel_credentials(authority.cert_pem.bytes()))
    key = {"metadata": [("x-api-key", "one")]}
    watch = HealthStub(client.channel).Watch(HealthCheckRequest())
    assert next(watch).status == HealthCheckResponse.NOT_SERVING
    assert failure(client.predict, "m", ONES, **key) == "UNAVAILABLE: the models are still loading"
    gate.open()
    assert next(watch).status == HealthCheckResponse.SERVING

    assert HealthStub(client.channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
    for metadata in ([], [("authorization", "Bearer three")], [("x-api-key-bin", b"one")]):
        assert failure(client.predict, "m", ONES, metadata=metadata).startswith("UNAUTHENTICATED")
    files = FileDescriptorSet.FromString((PROTOS / "compiled.binpb").read_bytes()).file
    services = {f"{file.package}.{each.name}".lstrip("."): each for file in files for each in file.service}
    assert {"MLChainService", "angel.serving.ModelService"} < services.keys()
    for name in services.keys() - {"grpc.health.v1.Health"}:
        for method in services[name].method:
            assert failure(client.channel.unary_unary(f"/{name}/{method.name}"), b"").startswith("UNAUTHENTICATED")
    [answer] = client.predict("m", ONES, metadata=[("authorization", "Bearer two")])
    assert answer.mv.s2list_map["y"].f == [2, 2, 2]
    assert failure(client.predict, "slow", ONES, **key).endswith("call this model over HTTP")
    assert failure(client.reload, **key).startswith("PERMISSION_DENIED: a reload is management, which is off")
    assert failure(Client(port).status, "m", **key).startswith("UNAVAILABLE")

    server.stop()
    assert [each.status for each in watch] == [HealthCheckResponse.NOT_SERVING]
    assert server.logs()[-1]["message"] == "Stopped"
