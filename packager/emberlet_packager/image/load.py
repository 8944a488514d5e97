"""Streams an image into the container engine of this machine."""

import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.image.layers import counted
from emberlet_packager.image.oci import Image
from emberlet_packager.image.output import tar_chunks
from emberlet_packager.image.reference import Reference
from emberlet_packager.image.store import Store

_ENGINES = ("docker", "podman")


def find_engine() -> Path:
    for name in _ENGINES:
        if found := shutil.which(name):
            return Path(found)
    raise EmberletError("--load needs docker or podman on PATH; without one, use --output or --push")


def load(image: Image, tag: Reference, engine: Path, store: Store) -> None:
    size = sum(layer.size for layer in image.layers)
    # Its words go to a file, since a pipe that nobody reads could block it while it is being fed.
    with progress.step(f"Loading into {engine.stem}", size) as advance, tempfile.TemporaryFile() as log:
        process = subprocess.Popen([engine, "load"], stdin=subprocess.PIPE, stdout=log, stderr=log)
        assert process.stdin
        try:
            with suppress(BrokenPipeError), process.stdin as pipe:  # its exit status says why it stopped reading
                pipe.writelines(counted(tar_chunks(image, tag, store), advance))
        except BaseException:
            process.terminate()
            raise
        finally:
            process.wait()
        if process.returncode:
            log.seek(0)
            said = log.read().decode(errors="replace").strip()[-2000:]
            raise EmberletError(f"`{engine.stem} load` failed: {said or f'exit status {process.returncode}'}")
