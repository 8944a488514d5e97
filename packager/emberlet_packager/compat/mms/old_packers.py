"""What `model-archiver` and `mxnet-model-export` share: they pack a folder, and never change it."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from emberlet.compat.mms.layout import KEPT_MANIFEST_FILE, LEGACY_MANIFEST_FILE
from emberlet.core.errors import ModelError, listing
from emberlet_packager import progress
from emberlet_packager.archive.files import files_in, link_into
from emberlet_packager.archive.formats import write_archive
from emberlet_packager.archive.selection import Selection
from emberlet_packager.atomic import atomic_output, scratch_in

_NAME = r"[A-Za-z0-9][A-Za-z0-9_\-.]*"


def check_arguments(name: str, folders: Mapping[str, Path]) -> None:
    """`folders` is by flag."""
    if not re.fullmatch(_NAME, name):
        raise ModelError(f"--model-name must match ^{_NAME}$, and {name!r} does not")
    for flag, folder in folders.items():
        if not folder.is_dir():
            raise ModelError(f"{flag} must be a folder, and {folder} is not")


def sole_file(folder: Path, suffix: str) -> Path | None:
    found = sorted(file for file in folder.iterdir() if file.name.endswith(suffix) and not file.name.startswith("._"))
    if len(found) > 1:
        raise ModelError(f"--model-path may hold only one {suffix} file, not {listing(file.name for file in found)}")
    return found[0] if found else None


@contextmanager
def gathered(source: Path, output: Path) -> Iterator[Path]:
    """A scratch copy of what is to be packed. Its files may be hard links: unlink one before writing it."""
    selection = Selection(source)
    for entry, is_packed in _entries(source, output.resolve()):
        path = entry.relative_to(source).as_posix() + "/" * entry.is_dir()
        if not is_packed:
            selection.leave_out([path], "hidden folders, caches, manifests and earlier archives")
        elif path != KEPT_MANIFEST_FILE:
            selection.files[path] = entry
    selection.leave_out_credentials([file for file in selection.files.values() if file.suffix == ".py"])
    selection.report()
    with scratch_in(output.parent) as scratch:
        link_into(folder := scratch.absolute() / "model", selection.files)
        yield folder


def write(folder: Path, name: str, archive_format: str, output: Path) -> None:
    size = sum(file.stat().st_size for file in files_in(folder).values())
    with progress.step(f"Writing {output}", size) as advance, atomic_output(output) as draft:
        write_archive(folder, name, archive_format, draft, advance)


def _entries(folder: Path, output: Path) -> Iterator[tuple[Path, bool]]:
    """Each file, or folder that is not entered, and whether it is packed."""
    for entry in sorted(folder.iterdir()):
        if Path(os.path.realpath(entry)) == output:  # `resolve` raises on a loop of links
            continue
        if not entry.is_dir():
            is_packed = entry.name != LEGACY_MANIFEST_FILE and not entry.name.endswith((".pyc", ".DS_Store", ".mar"))
            if is_packed and not entry.is_file():
                raise ModelError(f"{entry} is a broken link or a special file: remove it")
            yield entry, is_packed
        elif entry.name.startswith(".") or entry.name in ("__MACOSX", "__pycache__"):
            yield entry, False
        elif entry.is_symlink():
            progress.warn(f"{entry} is a link to a folder, and is left out")
        else:
            yield from _entries(entry, output)
