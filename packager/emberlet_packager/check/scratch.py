"""A temporary folder that images and models may leave in any state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emberlet.core import scratch


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Resets permissions itself: before Python 3.11.8, TemporaryDirectory follows links when it does."""
    with scratch.scratch_folder() as root:
        try:
            yield root.resolve()
        finally:
            for parent, folders, _ in os.walk(root):
                for folder in (Path(parent, name) for name in folders):
                    if not folder.is_symlink():
                        folder.chmod(0o700)
