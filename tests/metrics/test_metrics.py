"""What the server reports, as CloudWatch would read it."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from aws_embedded_metrics import MetricsContext
from aws_embedded_metrics.serializers.log_serializer import LogSerializer

from emberlet.core.machine import Machine
from support import emf
from support.models import DOUBLE
from support.servers import wait_for

MEASURED = """
class Model:
    def predict(self, n: int, context):
        context.metrics.count("Items", 2)
        context.metrics.record("Score", n, "Percent")
        context.metrics.record("Score", float("nan"), "Percent")
        print("unfinished", end="", flush=True)
        return 1 / n
"""
SAMPLED = {"emberlet.toml": '[[samples]]\ninput = "one.json"', "one.json": "1"}


@pytest.mark.slow
def test_counts_add_up_exactly_under_load(serve, folder):
    server = serve(folder({"handler.py": MEASURED} | SAMPLED), "--metrics-interval-seconds", 0.05)
    bodies = [1] * 500 + [0] * 20 + ["x"] * 30
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda body: server.http.post("/invocations", json=body), bodies))
    server.http.post("/predictions/made-up", json=1)
    assert server.ping() == server.ping() == server.http.get("/openapi.json").status_code
    found = server.stop().metrics()

    totals = {"PredictTotal": 551, "Predict4XX": 31, "Predict5XX": 20, "PingTotal": 2, "APIDescriptionTotal": 1}
    totals |= {"ColdStart": 1, "Items": 1040, "Score": 500}
    assert {name: emf.total(found, name) for name in totals} == totals
    assert emf.total(found, "PredictTotal", model="m") == 550
    counts = {"LatencyOverall": 551, "QueueTime": 550, "LatencyPreprocess": 520, "LatencyInference": 500}
    counts |= {"LatencyPostprocess": 500, "LoadTime": 1}
    assert {name: len(emf.values(found, name)) for name in counts} == counts
    for resource in ("CPU", "Memory", "Disk"):
        assert 0 < max(emf.values(found, f"{resource}Utilization")) <= 100
    assert "made-up" not in server.stdout
    for document in found:
        sets = [["service"], ["service", "model"]] if "model" in document else [["service"]]
        assert (emf.directive(document)["Namespace"], emf.directive(document)["Dimensions"]) == ("Emberlet", sets)
        assert document["host"] == socket.gethostname()


def test_the_library_would_write_the_same_document(serve, folder):
    flags = ["--metrics-service", "shop", "--metrics-namespace", "Team/Models", "--metrics-host-dimension"]
    server = serve(folder({"model.onnx": DOUBLE}), *flags)
    for _ in range(3):
        server.http.post("/invocations", json=[1, 2, 3])
    [ours] = (document for document in server.stop().metrics() if "model" in document)

    context = MetricsContext(namespace="Team/Models")
    sets = [{"service": "shop"}, {"service": "shop", "model": "m"}]
    context.set_dimensions(sets + [each | {"host": socket.gethostname()} for each in sets])
    for metric in emf.directive(ours)["Metrics"]:
        for value in emf.values([ours], metric["Name"]):
            context.put_metric(metric["Name"], value, metric["Unit"])
    context.meta["Timestamp"] = ours["_aws"]["Timestamp"]
    assert emf.documents("\n".join(LogSerializer.serialize(context))) == [ours]


def test_many_metrics_split_into_short_lines_and_none_is_lost(serve, folder):
    source = """
        class Model:
            def predict(self, context):
                for name in range(150):
                    context.metrics.count(f"Short{name}")
                    for value in range(130):
                        context.metrics.record("x" * 200 + str(name), value / 7)
    """
    server = serve(folder({"handler.py": source}))
    assert server.http.post("/invocations").status_code == 200
    found = server.stop().metrics()
    for name in range(150):
        assert emf.values(found, "x" * 200 + str(name)) == [value / 7 for value in range(130)]
        assert emf.values(found, f"Short{name}") == [1]


@pytest.mark.parametrize("call", ["count('model')", "count('PredictTotal')", "count('é')", "record('A', 1, 'ms')"])
def test_a_metric_that_would_corrupt_the_document_is_refused(client, caplog, call):
    source = f"class Model:\n def predict(self, context): context.metrics.{call}"
    assert client({"handler.py": source}).post("/invocations").status_code == 500
    assert "ValueError" in caplog.records[-1].traceback


def test_the_agent_sink(serve, folder):
    with socket.create_server(("127.0.0.1", 0)) as agent:
        env = {"AWS_EMF_AGENT_ENDPOINT": f"tcp://127.0.0.1:{agent.getsockname()[1]}"}
        server = serve(folder({"model.onnx": DOUBLE}), "--metrics-write-to", "agent", env=env)
        server.http.post("/invocations", json=[1, 2, 3])
        assert server.stop().stdout == ""
        agent.settimeout(10)
        with agent.accept()[0] as connection, connection.makefile() as stream:
            found = emf.documents(stream.read())
    assert emf.total(found, "PredictTotal", model="m") == 1
    assert {document["_aws"]["LogGroupName"] for document in found} == {"emberlet-metrics"}


@pytest.mark.slow
def test_the_library_works_in_a_handler_without_probing(serve, folder):
    source = """
        from aws_embedded_metrics import metric_scope
        from aws_embedded_metrics.config import get_config

        assert get_config().environment == "local"  # checked first: any other value would probe

        @metric_scope
        def report(metrics):
            metrics.put_metric("Mine", 3, "Count")

        class Model:
            def predict(self):
                report()
    """
    server = serve(folder({"handler.py": source}), env={"AWS_EMF_ENVIRONMENT": None, "PYTHONUNBUFFERED": None})
    assert server.http.post("/invocations").status_code == 200
    assert wait_for(lambda: emf.total(server.metrics(), "Mine")) == 3


@pytest.mark.parametrize(
    "groups",
    [
        {
            "proc/self/cgroup": "0::/task/container",
            "sys/fs/cgroup/task/container/cpu.max": "max 100000",
            "sys/fs/cgroup/task/container/memory.max": "max",
            "sys/fs/cgroup/task/cpu.max": "50000 100000",
            "sys/fs/cgroup/task/memory.max": "1000",
            "sys/fs/cgroup/task/memory.current": "700",
            "sys/fs/cgroup/task/memory.stat": "anon 1\ninactive_file 300",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/unmounted\n1:cpu,cpuacct:/docker/unmounted",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "700",
            "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 300",
        },
    ],
    ids=["cgroup-2", "cgroup-1"],
)
def test_limits_come_from_the_container(folder, groups):
    machine = Machine(root=folder(groups | {"proc/meminfo": "MemTotal: 8000 kB\nMemAvailable: 6000 kB"}))
    assert (machine.cpus, machine.memory()) == (0.5, (400, 1000))


def test_cpu_and_lambda_memory_include_children(monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1024")
    work = "import time\nheld = b'x' * (100 << 20)\nwhile time.process_time() < 0.5: pass\nprint(flush=True)\ninput()"
    machine = Machine()
    cpu_before, memory_before = machine.cpu_seconds(), machine.memory().used_bytes
    # By way of a shell, so that the work is a grandchild's.
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", work]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        cpu_running, memory_running = machine.cpu_seconds(), machine.memory().used_bytes
        child.communicate(b"\n")
    assert 95 << 20 < memory_running - memory_before < 150 << 20
    assert machine.memory().used_bytes - memory_before < 50 << 20
    assert cpu_running - cpu_before > 0.45
    assert 0.45 < machine.cpu_seconds() - cpu_before < 0.95  # once, now that it has ended
