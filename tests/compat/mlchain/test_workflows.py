"""Pipelines, where they do more than ML-Chain 0.3.1's. tests/conformance compares the rest."""

import pytest

from support.mlchain_servers import Run
from support.models import write_folder

PROJECT = """
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from mlchain import mlchain_context
from mlchain.base import ServeModel
from mlchain.workflows.pipeline import Pipeline, Step

class Model:
    shared = Pipeline(Step(abs, max_thread=2, max_calls=10_000), Step(str))

    def manual(self):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda size: self.shared(*range(0, -size, -1)), [3, 0, 200, 3]))

    def overlap(self):
        meeting = threading.Barrier(2, timeout=30)  # the second input's first step, and the first's second
        def meet_at(wanted): return lambda x: [x == wanted and meeting.wait(), x][1]
        return Pipeline(Step(meet_at(2)), Step(meet_at(1)))(1, 2)

    def endless(self):
        taken = count()
        pipeline = Pipeline(Step(lambda x: [x == 5 and pipeline.stop(), x][1]))
        done = pipeline.run(taken, max_processing_queue=1, loop_forever=True)
        return [[each.last_step_output for each in done], next(taken), pipeline.running]

    def context(self):
        return Pipeline(Step(abs), Step(lambda x: mlchain_context["x-who"]))(1)

serve_model = ServeModel(Model())
"""


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("manual", [list(map(str, range(size))) for size in (3, 0, 200, 3)]),
        ("overlap", [1, 2]),
        ("endless", [[0, 1, 2, 3, 4, 5], 6, False]),
        ("context", ["Ada"]),
    ],
)
def test_a_pipeline(http, function, expected):
    assert http.post(f"/call/{function}", headers={"x-who": "Ada"}).json()["output"] == expected


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("project"), {"server.py": PROJECT})
    server = Run(folder, folder=tmp_path_factory.mktemp("logs"))
    yield server.wait_ready().http
    server.kill()
