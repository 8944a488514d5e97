"""A script: `interrupted.py FOLDER EVERY COMMAND...` kills a command at each change that it makes on disk, in turn.

Each try starts from a fresh FOLDER/work, which holds the caches, the temp folder and the output `out`. After the kill
the command is run again to its end. For each try, one line of JSON gives the output's checksum at both points.
"""

import hashlib
import json
import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import emberlet_packager.engines.onnx.optimise  # noqa: F401  so that no try pays for importing onnx
from emberlet.cli import main
from emberlet_packager.image import requirements

_CHANGES = ("os.rename", "os.link", "os.remove", "os.chmod", "subprocess.Popen")


def run(command, kill_at=None):
    """Gives the exit status."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    changes = count()

    def watch(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in _CHANGES) and next(changes) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    os.dup2(2, 1)
    try:
        os._exit(main(command))
    finally:
        os._exit(70)


def checksum(path):
    files = [file for file in sorted([path, *path.rglob("*")]) if file.is_file()]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest() if files else None


if __name__ == "__main__":
    work, every, command = Path(sys.argv[1], "work"), int(sys.argv[2]), sys.argv[3:]
    requirements.runtime_requirements = list  # an image then has only its model's packages, and is quick to build
    os.environ.update(XDG_CACHE_HOME=str(work / "cache"), TMPDIR=str(work))
    for moment in count(0, every):
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        status = run([*command, "-o", str(work / "out")], moment)
        left = checksum(work / "out")
        rerun = run([*command, "-o", str(work / "out")])
        print(json.dumps({"status": status, "left": left, "rerun": rerun, "made": checksum(work / "out")}), flush=True)
        if status != -signal.SIGKILL:
            break
