"""Batches: every caller gets its own rows, and one bad request fails alone."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import emberlet
from emberlet.core.errors import ModelError
from support.models import DOUBLE, identity
from support.runs import watch_runs
from support.servers import wait_for

FOREVER = "max_delay_ms = 30000"  # so a batch runs only once it is full
ECHO = identity("int64[n, t]")
MARKED = """
import os, time, emberlet

class Model:
    @emberlet.batch({})
    {}def predict(self, words: list[str]) -> list[dict]:
        if "poison" in words: raise KeyError
        if "short" in words: return []
        while os.path.exists(words[0]):
            open(words[0] + ".entered", "w").close()
            time.sleep(0.005)
        return [emberlet.InputError("no") if w == "no" else {{"word": w, "size": len(words)}} for w in words]
"""


@pytest.fixture
def runs(monkeypatch):
    return watch_runs(monkeypatch)


def together(http, bodies):
    with http, ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: http.post("/invocations", json=body), bodies))


@pytest.mark.parametrize(("prefix", "isolation"), [("", "auto"), ("async ", "auto"), ("", "process")])
def test_a_marked_predict_gets_a_list(client, prefix, isolation):
    http = client({"handler.py": MARKED.format(f"max_size=4, {FOREVER}", prefix)}, isolation=isolation)
    replies = together(http, ["a", 7, "no", "b"])
    assert [reply.status_code for reply in replies] == [200, 400, 400, 200]
    assert [replies[0].json(), replies[3].json()] == [{"word": "a", "size": 3}, {"word": "b", "size": 3}]


@pytest.mark.parametrize("bad", ["poison", "short"])
def test_a_request_that_breaks_the_batch_fails_alone(client, bad):
    replies = together(client({"handler.py": MARKED.format(f"max_size=3, {FOREVER}", "")}), ["a", bad, "b"])
    assert [reply.json().get("word") or reply.status_code for reply in replies] == ["a", 500, "b"]


def test_by_default_nothing_waits_and_a_free_worker_takes_what_is_queued(serve, folder, gate):
    server = serve(folder({"handler.py": MARKED.format("max_size=4", "")}), "--max-queue-requests", 7)
    first = gate.send(server, "/invocations", json=str(gate))
    wait_for(gate.is_entered)
    queued = [gate.send(server, "/invocations", json=f"word {number}") for number in range(7)]
    wait_for(lambda: any(pending.done() for pending in queued))  # the one refused shows that the rest are in
    gate.open()
    assert first.result().json()["size"] == 1
    assert sorted(pending.result().json().get("size", 0) for pending in queued) == [0, 2, 2, 4, 4, 4, 4]


def test_a_batch_that_does_not_fill_runs_after_its_delay_at_an_allowed_size(client):
    files = {"handler.py": MARKED.format("", ""), "emberlet.toml": "[batch]\nallowed_sizes = [2, 8]\nmax_delay_ms = 20"}
    assert client(files).post("/invocations", json="a").json() == {"word": "a", "size": 2}


def test_a_graph_is_not_batched_unless_asked(client, runs):
    together(client({"model.onnx": ECHO}, max_batch_delay_ms=1000), [[number] for number in range(8)])
    assert runs == [(1, 1)] * 8


def test_rows_are_joined_by_shape_and_handed_back_in_each_callers_form(client, runs):
    http = client({"model.onnx": ECHO}, max_batch_size=5, max_batch_delay_ms=30000)
    replies = together(http, [[[1, 2], [3, 4]], [5, 6], {"instances": [[7, 8]]}, [9, 9, 9], [0.5, 1]])
    assert [reply.json() for reply in replies[:4]] == [[[1, 2], [3, 4]], [5, 6], {"predictions": [[7, 8]]}, [9, 9, 9]]
    assert replies[4].status_code == 400
    assert sorted(runs) == [(1, 3), (4, 2)]


def test_no_run_has_more_rows_than_the_maximum_unless_one_request_does(client, runs):
    together(
        client({"model.onnx": ECHO}, max_batch_size=3, max_batch_delay_ms=30000), [[[1]] * 2, [[2]] * 2, [[3]] * 5]
    )
    assert sorted(runs) == [(2, 1), (2, 1), (5, 1)]


def test_padding_and_filling_never_reach_the_caller(client, runs):
    config = "[batch]\nmax_size = 4\nallowed_sizes = [4]\npad_value = 0\nmax_delay_ms = 30000"
    replies = together(client({"model.onnx": ECHO, "emberlet.toml": config}), [[1], [2, 3, 4], [5, 6], ["bad"]])
    assert [reply.json() for reply in replies[:3]] == [[1], [2, 3, 4], [5, 6]]
    assert runs == [(4, 3)]


def test_a_row_that_the_graph_refuses_fails_alone(client):
    graph = "g (int64[n] x) => (float[n] y) <float[2] table = {5, 6}> { y = Gather(table, x) }"
    replies = together(client({"model.onnx": graph}, max_batch_size=3, max_batch_delay_ms=30000), [[0], [9], [1]])
    assert [reply.json() if reply.is_success else reply.status_code for reply in replies] == [[5], 400, [6]]


def test_a_graph_between_a_handlers_steps_is_batched(client):
    source = """
        class Model:
            def preprocess(self, n: int): return [[n]]
            def postprocess(self, y, context):
                context.response.headers["x-n"] = y[0, 0]
                return len(y.base)  # the whole run's output
    """
    files = {"model.onnx": ECHO, "handler.py": source, "emberlet.toml": f"[batch]\nmax_size = 3\n{FOREVER}"}
    replies = together(client(files), [1, 2, 3])
    assert [(reply.headers["x-n"], reply.json()) for reply in replies] == [("1", 3), ("2", 3), ("3", 3)]


def test_under_load_every_caller_gets_its_own_rows(client, runs):
    http = client({"model.onnx": ECHO, "emberlet.toml": "[batch]\nmax_size = 8\npad_value = 0\nmax_delay_ms = 2"})
    bodies = [[[number] * (1 + number % 5)] * (1 + number % 3) for number in range(400)]
    with http, ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda body: http.post("/invocations", json=body).json(), bodies)) == bodies
    assert 3 < max(rows for rows, _ in runs) <= 8


@pytest.mark.parametrize(
    ("files", "config", "message"),
    [
        ({"model.onnx": identity("float[1, 3]")}, "", "free first axis"),
        ({"model.onnx": identity("float[?, ?]")}, "pad_value = 0", "to name an input's"),
        ({"model.onnx": ECHO}, "pad_value = 0.5", "does not fit input 'x'"),
        ({"model.onnx": DOUBLE}, "max_size = 3\nallowed_sizes = [4]", "largest of allowed_sizes"),
        ({"model.onnx": DOUBLE}, "max_sise = 3", "did you mean 'max_size'"),
        ({"handler.py": "class Model:\n def predict(self, x): 1"}, "", "@emberlet.batch"),
        ({"handler.py": "import emberlet\nclass M:\n @emberlet.batch\n def predict(self, a, b): 1"}, "", "one list"),
    ],
)
def test_batching_that_cannot_be_right_fails_the_load(folder, files, config, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        emberlet.create_app(folder(files | {"emberlet.toml": f"[batch]\n{config}"}))


def test_the_flag_alone_never_interleaves_a_handlers_steps(client, caplog):
    source = """
        class Model:
            def preprocess(self, user: str):
                self.user = user
                return [[1, 2, 3]]
            def postprocess(self, outputs): return self.user
    """
    http = client({"model.onnx": DOUBLE, "handler.py": source}, max_batch_size=3, max_batch_delay_ms=30000)
    assert [reply.json() for reply in together(http, ["ann", "bob", "cy"])] == ["ann", "bob", "cy"]
    assert "is not batched" in caplog.text


def test_a_predict_that_changes_its_items_spoils_neither_a_retry_nor_a_filled_batch(client):
    source = """
        import emberlet
        class Model:
            @emberlet.batch
            def predict(self, rows: list[list[float]]):
                for row in rows:
                    row[0] /= 10
                return [row[0] / row[1] for row in rows]
    """
    config = "[batch]\nallowed_sizes = [2]\n" + FOREVER
    good, bad = together(client({"handler.py": source, "emberlet.toml": config}), [[200, 1], [1, 0]])
    assert (good.json(), bad.status_code) == (20, 500)


def test_a_graph_whose_rows_are_compared_with_each_other_is_refused(folder):
    graph = "g (float[n, 1] x) => (float[n, n] y) { t = Transpose(x) y = MatMul(x, t) }"
    with pytest.raises(ModelError, match="would mix callers' rows"):
        emberlet.create_app(folder({"model.onnx": graph}), max_batch_size=2)


def test_graphs_that_wait_for_a_batch_hold_up_no_other(serve, folder, gate):
    waiting = {"model.onnx": DOUBLE, "emberlet.toml": "[batch]\nmax_size = 2\n" + FOREVER}
    server = serve(folder(waiting, "a"), folder({"model.onnx": DOUBLE}, "b"), "--workers", 1, "--max-queue-requests", 1)
    pending = [gate.send(server, "/predictions/a", json=[1, 2, 3]) for _ in range(2)]
    wait_for(lambda: any(each.done() for each in pending))  # the one refused shows that the other is in
    assert server.http.post("/predictions/b", json=[1, 2, 3]).json() == [2, 4, 6]
    assert not all(each.done() for each in pending)
