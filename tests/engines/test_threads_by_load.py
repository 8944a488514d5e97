"""A sole graph has all the cores for a lone run, and one core a run under load."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

from emberlet.engines.onnx.threads import SessionsByLoad
from support.models import DOUBLE, scaled, write_graph
from support.servers import wait_for


class Session:
    """Answers with its thread count, once as many runs as the input asks for have begun."""

    def __init__(self, threads):
        self.threads = threads

    def run(self, names, barrier, options):
        barrier.wait(30)
        return self.threads


def run_together(sessions, count, meanwhile=None):
    barrier = threading.Barrier(count, meanwhile)
    with ThreadPoolExecutor(count) as pool:
        return sorted(pool.map(lambda _: sessions.run([], barrier, None), range(count)))


def test_runs_get_one_thread_once_they_fill_over_half_the_cores(tmp_path):
    sessions = SessionsByLoad(write_graph(tmp_path / "model.onnx", DOUBLE), 4, Session)
    assert run_together(sessions, 2) == [4, 4]
    assert run_together(sessions, 3) == [1, 4, 4]


def test_a_crowd_outlasts_the_decoding_between_long_runs(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr("emberlet.engines.onnx.threads.monotonic", lambda: clock[0])
    sessions = SessionsByLoad(write_graph(tmp_path / "model.onnx", DOUBLE), 2, Session)
    run_together(sessions, 2, meanwhile=lambda: clock.insert(0, 0.4))
    for now, threads in ((0.7, 1), (5, 2)):
        clock[0] = now
        assert run_together(sessions, 1) == [threads]


def test_a_file_replaced_since_the_load_is_never_served(tmp_path):
    sessions = SessionsByLoad(write_graph(tmp_path / "model.onnx", DOUBLE), 2, Session)
    write_graph(tmp_path / "new.onnx", scaled(3)).replace(tmp_path / "model.onnx")
    assert run_together(sessions, 3) == [2, 2, 2]


def test_nor_is_one_that_was_overwritten_with_the_same_size_and_time(tmp_path):
    before = (file := write_graph(tmp_path / "model.onnx", DOUBLE)).stat()
    sessions = SessionsByLoad(file, 2, Session)
    wait_for(lambda: write_graph(file, scaled(3)).stat().st_ctime_ns != before.st_ctime_ns)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run_together(sessions, 3) == [2, 2, 2]
