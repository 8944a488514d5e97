"""Runs an image as Lambda would: an unknown user, a read-only root, no shared memory, and only the image's settings."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from support.bases import require_root
from support.tools import require

START_SECONDS = 120


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@contextmanager
def unpacked(source):
    """`source` is an image as skopeo names it."""
    require_root()
    require("skopeo", "umoci", "bwrap", "setpriv")
    folder = Path(tempfile.mkdtemp(prefix="emberlet-test-"))  # the user cannot enter pytest's own folders
    try:
        run("skopeo", "copy", source, f"oci:{folder}/layout:image")
        run("umoci", "unpack", "--image", f"{folder}/layout:image", folder / "bundle")
        for path in (folder, folder / "bundle"):
            path.chmod(0o755)
        settings = json.loads(run("skopeo", "inspect", "--config", f"oci:{folder}/layout:image"))["config"]
        yield Unpacked(folder / "bundle/rootfs", settings)
    finally:
        shutil.rmtree(folder)


class Unpacked:
    def __init__(self, root, settings):
        self.root, self.settings = root, settings

    def command(self, arguments, *, env=None, entry_point=None, mounts=None, options=()):
        # conftest.py's variables keep the libraries, and the server's address, on loopback.
        offline = ("AWS_EC2_METADATA_DISABLED", "AWS_EMF_ENVIRONMENT", "ORT_DISABLE_TELEMETRY", "EMBERLET_HOST")
        variables = dict(setting.split("=", 1) for setting in self.settings["Env"])
        variables |= {name: os.environ[name] for name in offline} | (env or {})
        return [
            *("setpriv", "--reuid", "993", "--regid", "990", "--clear-groups"),
            *("bwrap", "--unshare-pid", "--as-pid-1", "--die-with-parent", "--clearenv", *options),
            *("--ro-bind", str(self.root), "/", "--dev", "/dev", "--remount-ro", "/dev"),
            *("--proc", "/proc", "--tmpfs", "/tmp", "--chdir", self.settings["WorkingDir"]),
            *(word for inside, source in (mounts or {}).items() for word in ("--ro-bind", str(source), inside)),
            *(word for name, value in variables.items() for word in ("--setenv", name, str(value))),
            *([entry_point] if entry_point else self.settings["Entrypoint"]),
            *map(str, arguments or self.settings.get("Cmd") or ()),
        ]

    def python(self, code):
        return run(*self.command(["-c", code], entry_point="python"))

    @contextmanager
    def start(self, *arguments, **how):
        with tempfile.TemporaryDirectory() as logs:
            container = Container(self, arguments, Path(logs), how)
            try:
                yield container
            finally:
                container.process.kill()
                container.process.wait()


class Container:
    def __init__(self, image, arguments, logs, how):
        self._logs = logs
        with (logs / "out").open("w") as out, (logs / "err").open("w") as err, (logs / "info").open("w") as info:
            command = image.command(arguments, options=("--info-fd", str(info.fileno())), **how)
            self.process = subprocess.Popen(command, stdout=out, stderr=err, pass_fds=[info.fileno()])

    @property
    def stdout(self):
        return (self._logs / "out").read_text()

    @property
    def stderr(self):
        return (self._logs / "err").read_text()

    def wait_for(self, url, status):
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if httpx.get(url, trust_env=False).status_code == status:
                    return
            time.sleep(0.05)
        raise AssertionError(f"{url} never gave {status}\n{self.stdout}\n{self.stderr}")

    def stop(self):
        """As `docker stop` does. Gives the exit status."""
        os.kill(json.loads((self._logs / "info").read_text())["child-pid"], signal.SIGTERM)
        return self.process.wait(timeout=START_SECONDS)
