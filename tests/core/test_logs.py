"""The log file, its rotation and the level."""

import json
import os
import time
from datetime import datetime

import pytest

from emberlet.core.log_file import next_rotation
from emberlet.settings.parsers import rotation
from support.servers import wait_for
from support.tools import emberlet

TALKATIVE = """
import logging, os

class Model:
    def predict(self, n: int, context):
        os.chdir(context.model_dir)
        logging.getLogger("mine").info("saw %d", n)
        logging.getLogger("mine").warning("said %d", n)
        return 1 / n
"""


@pytest.fixture
def logging_to(serve, folder, tmp_path):
    def run(path, *flags):
        server = serve(folder({"handler.py": TALKATIVE}), "--log-file", path, *flags, wait=False, cwd=tmp_path)
        wait_for(lambda: server.ping() == 200)
        return server

    return run


def records(*files):
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def said(lines):
    return [int(line["message"].split()[1]) for line in lines if line["message"].startswith("said")]


def test_the_file_takes_the_place_of_stderr_and_is_appended_to(logging_to, tmp_path):
    (file := tmp_path / "app.log").write_text('{"message": "earlier"}\n')
    server = logging_to("app.log", "--log-level", "warning")
    assert server.http.post("/invocations", json=0).status_code == 500
    assert server.stop().stderr == ""
    earlier, warning, error = (line for line in records(file) if line.get("status") != 503)  # pings while loading
    assert (earlier["message"], warning["logger"], warning["message"]) == ("earlier", "mine", "said 0")
    assert (error["level"], error["status"]) == ("ERROR", 500)
    assert "ZeroDivisionError" in error["traceback"]


@pytest.mark.slow
def test_rotation_loses_no_line(logging_to, tmp_path):
    server = logging_to("app.log", "--log-rotation-time", "1 S")
    sent = []

    def has_rotated_twice():
        sent.append(len(sent) + 1)
        server.http.post("/invocations", json=sent[-1])
        return len(list(tmp_path.glob("app.log.*"))) >= 2

    wait_for(has_rotated_twice)
    server.stop()
    assert said(records(*sorted(tmp_path.glob("app.log.*")), tmp_path / "app.log")) == sent


def test_a_stale_file_is_set_aside_without_replacing_another(logging_to, tmp_path):
    (file := tmp_path / "app.log").write_text("stale\n")
    os.utime(file, (then := time.time() - 3700, then))
    (taken := tmp_path / time.strftime("app.log.%Y-%m-%d_%H-%M-%S", time.localtime(then))).write_text("older\n")
    logging_to("app.log").stop()
    assert (taken.read_text(), (tmp_path / f"{taken.name}.1").read_text()) == ("older\n", "stale\n")
    assert records(file)[-1]["message"] == "Stopped"


@pytest.mark.parametrize(
    ("text", "due"),
    [
        ("30 S", "2025-01-15 10:20:30"),
        ("5 m", "2025-01-15 10:25"),
        ("1 H", "2025-01-15 11:20"),
        ("2 D", "2025-01-17 10:20"),
        ("midnight", "2025-01-16"),
        ("3 midnight", "2025-01-18"),
        ("W2", "2025-01-16"),
        ("W0", "2025-01-21"),
        ("2 W6", "2025-01-27"),
    ],
)
def test_when_a_file_begun_on_a_wednesday_ends(text, due):
    began = datetime(2025, 1, 15, 10, 20).timestamp()
    assert datetime.fromtimestamp(next_rotation(rotation(text), began)) == datetime.fromisoformat(due)


@pytest.mark.parametrize(("path", "cause"), [("missing/app.log", "No such file"), (".", "Is a directory")])
def test_a_file_that_cannot_be_opened_is_a_usage_error(folder, tmp_path, path, cause):
    model = folder({"handler.py": TALKATIVE})
    done = emberlet("serve", model, "--port", 0, "--log-file", path, cwd=tmp_path, status=2, timeout=60)
    assert cause in done.stderr
    assert "--log-file" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_full_disk_fails_no_request(logging_to, tmp_path):
    (tmp_path / "app.log").symlink_to("/dev/full")
    server = logging_to("app.log")
    assert server.http.post("/invocations", json=2).json() == 0.5
    assert server.stop().stderr == ""


def test_a_rotation_time_with_no_file_draws_a_warning(serve, folder):
    server = serve(folder({"handler.py": TALKATIVE}), "--log-rotation-time", "midnight")
    assert "no effect without --log-file" in server.stderr


def test_the_library_logs_to_the_latest_file_only(client, tmp_path):
    first, second = tmp_path / "first.log", tmp_path / "second.log"
    files = {"handler.py": "class Model:\n def predict(self, n: int): return n"}
    client(files, log_file=first)
    client(files, log_file=second).post("/invocations", json="x")
    client(files).post("/invocations", json="x")
    assert [[line["status"] for line in records(file) if "status" in line] for file in (first, second)] == [[], [400]]


def test_a_worker_process_logs_to_the_same_file(logging_to, tmp_path):
    server = logging_to("app.log", "--isolation", "process")
    server.http.post("/invocations", json=7)
    assert server.stop().stderr == ""
    assert said(records(tmp_path / "app.log")) == [7]
