"""Bytecode for an image, whose read-only root means that what is not compiled now is compiled at every start."""

import marshal
import os
import posixpath
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet_packager.image.files import File, Files
from emberlet_packager.image.interpreter import Interpreter

_WORKER = Path(__file__).with_name("compile_worker.py")
_PLAIN_MARSHAL = 2  # a format that every version reads
# The bytes can depend on what a process has compiled before, so batches must not vary with the number of cores.
_BATCH_FILES = 200


def cache_name(source: str, version: tuple[int, int]) -> str:
    folder, name = posixpath.split(source.removesuffix(".py"))
    return posixpath.join(folder, "__pycache__", f"{name}.cpython-{version[0]}{version[1]}.pyc")


def bytecode_for(files: Files, folder: str, interpreter: Interpreter | None) -> Files:
    """The bytecode of the Python sources among `files`, which will lie under `folder` in the image."""
    if not interpreter:
        return {}
    sources = {name: file for name, file in files.items() if name.endswith(".py") and isinstance(file, File)}
    names = sorted(sources)
    batches = [names[start : start + _BATCH_FILES] for start in range(0, len(names), _BATCH_FILES)]

    def compile_batch(batch: list[str]) -> list[bytes | None]:
        return _run_worker([(f"{folder}/{name}", sources[name].read()) for name in batch], interpreter)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        compiled = [code for batch in pool.map(compile_batch, batches) for code in batch]
    return {
        cache_name(name, interpreter.version): File(code) for name, code in zip(names, compiled, strict=True) if code
    }


def _run_worker(jobs: list[tuple[str, bytes]], interpreter: Interpreter) -> list[bytes | None]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(
        [interpreter.executable, "-BPS", "-Wignore", _WORKER],
        input=marshal.dumps(jobs, _PLAIN_MARSHAL),
        env=environment | {"PYTHONHASHSEED": "0"},
        capture_output=True,
        check=False,
    )
    if done.returncode:
        raise EmberletError(f"{interpreter.executable} could not compile: {done.stderr.decode(errors='replace')}")
    return list(marshal.loads(done.stdout))
