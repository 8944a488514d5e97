"""Types the commands of the README and the first guide into a shell, in order and as they are printed.

CI types them beside this installation. With FULL_CONFORMANCE they go into a fresh clone, and the slow ones too.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest

from support.servers import Process, wait_for
from support.tools import ROOT, free_port, require

pytestmark = pytest.mark.slow

FULL = bool(os.environ.get("FULL_CONFORMANCE"))
FOR_AWS = ("deploy", "destroy", "invoke", "logs", "rollback", "status")
NEED_AWS_OR_DOCKER = (*(f"emberlet {name}" for name in FOR_AWS), "emberlet build", "docker run")
WOULD_RUN_THIS_TEST = ("make test",)
SLOW = () if FULL else ("pip install", "emberlet serve hf://", "emberlet check")
SERVERS = ("make run", "emberlet serve")
GUIDE = "docs/guides/model-to-endpoint.md"
# What a page's command must print, by a part of it.
RESULTS = {
    "README.md": {
        "seven.json": '"label":[7]',
        "customer.json": '"label":"leaves"',
        '"great"': '{"label":"positive","score":2.0}',
        "pack": "matching: 1",
    },
    GUIDE: {"curl": '{"label":"setosa"', "pack": "matching: 1", "inspect": "compiled from model.joblib"},
}


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    return [line for block in code_blocks(page, "sh") for line in block.splitlines() if line and line[0] != "#"]


def make_clone(folder):
    """Gives the bin folder of the user's virtual environment."""
    if FULL:
        subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
        subprocess.run([sys.executable, "-m", "venv", folder.with_name("environment")], check=True)
        return folder.with_name("environment") / "bin"
    (folder / ".venv").mkdir(parents=True)
    for name in ("Makefile", "pyproject.toml", "requirements.lock", "sample_models"):
        (folder / name).symlink_to(ROOT / name)
    (folder / ".venv/bin").symlink_to(Path(sys.executable).parent)
    (folder / ".venv/.installed").touch()
    return Path(sys.executable).parent


class Terminal:
    """A server runs until the next is started. Port 8080 may be taken, so both ends are steered to a free one."""

    def __init__(self, folder):
        self.folder, self.clone, self.server = folder, folder / "clone", None
        path, port = f"{make_clone(self.clone)}:{os.environ['PATH']}", free_port()
        (folder / ".curlrc").write_text(f"connect-to = localhost:8080:127.0.0.1:{port}\nfail\nnoproxy = *\n")
        self.env = {"PATH": path, "EMBERLET_PORT": str(port), "CURL_HOME": str(folder), "MAKEFLAGS": ""}

    def run(self, command):
        options = {"cwd": self.clone, "env": os.environ | self.env, "stdout": subprocess.PIPE, "text": True}
        done = subprocess.run(["sh", "-c", command], stderr=subprocess.STDOUT, check=False, **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        return done.stdout

    def serve(self, command):
        self.stop()
        server = self.server = Process(
            ["sh", "-c", command], self.folder / "server", self.env, cwd=self.clone, start_new_session=True
        )
        wait_for(lambda: server.process.poll() is not None or "Ready" in server.stderr, 500)
        assert server.process.poll() is None, f"{command}\n{server.stderr}"

    def stop(self):
        if self.server:
            with suppress(ProcessLookupError):
                os.killpg(self.server.process.pid, signal.SIGKILL)
            self.server.process.wait()
            self.server = None


def check_flags(command):
    _, name, *arguments = shlex.split(command, comments=True)
    import_module(f"emberlet_packager.commands.{name}").configure(parser := argparse.ArgumentParser(allow_abbrev=False))
    parser.parse_args(arguments)


@pytest.mark.parametrize("page", RESULTS)
def test_the_pages_commands_work(page, tmp_path):
    require("curl", "git", "make")
    terminal, checked = Terminal(tmp_path), set()
    try:
        if page == GUIDE:
            (terminal.clone / "train.py").write_text(*code_blocks(page, "python"))
            if FULL:
                terminal.run("pip install '.[sklearn]' pandas")
        for command in commands(page):
            if command.startswith(WOULD_RUN_THIS_TEST):
                assert "pytest" in terminal.run(command.replace("make", "make --dry-run", 1))
            elif command.startswith(NEED_AWS_OR_DOCKER + SLOW):
                terminal.stop()
                if re.match(f"emberlet (build|check|{'|'.join(FOR_AWS)})", command):
                    check_flags(command)
            elif command.startswith(SERVERS):
                terminal.serve(command)
            elif terminal.server or not command.startswith("curl"):  # otherwise it calls a container
                output = terminal.run(command)
                for part in (part for part in RESULTS[page] if part in command):
                    assert RESULTS[page][part] in output
                    checked.add(part)
    finally:
        terminal.stop()
    assert checked == set(RESULTS[page])
