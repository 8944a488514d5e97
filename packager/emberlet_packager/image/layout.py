"""What goes where in an image.

HOME is a virtual environment on the base's Python. So its packages come before the base's, `.pth` files work, and a
child process finds them too, with no launcher and no variable to lose.
"""

import posixpath
from pathlib import Path, PurePosixPath

import msgspec

import emberlet
from emberlet.core.paths import BAKED_MODELS
from emberlet_packager.image.files import File, Files, Folder, Link, files_under, moved_into

HOME = BAKED_MODELS.parent.as_posix()
PYTHON = f"{HOME}/bin/python"
ENTRY_POINT = f"{HOME}/bin/emberlet"
SYSTEM = "system"  # in HOME, for the system packages

# -P and -s keep the script's folder and the user's packages off the import path.
_ENTRY_SCRIPT = f"""#!{PYTHON} -Ps
if __name__ == "__main__":
    from emberlet.container import main

    raise SystemExit(main())
"""
_TEXT_SUFFIXES = frozenset({".cfg", ".csv", ".ini", ".json", ".jsonl", ".md", ".toml", ".txt", ".yaml", ".yml"})
_SMALL_TEXT_BYTES = 32 << 10


class Python(msgspec.Struct, frozen=True):
    """The base's Python."""

    executable: str
    version: tuple[int, int, int]
    search_path: tuple[str, ...]  # where the base adds packages, by PYTHONPATH or a virtual environment of its own

    @property
    def short_version(self) -> str:
        return f"{self.version[0]}.{self.version[1]}"

    @property
    def site_packages(self) -> str:
        return f"lib/python{self.short_version}/site-packages"


def runtime_files(python: Python) -> Files:
    """The environment, the entry point and the installed copy of the runtime, relative to HOME."""
    settings = f"home = {posixpath.dirname(python.executable)}\ninclude-system-site-packages = true\n"
    metadata = f"Metadata-Version: 2.1\nName: emberlet\nVersion: {emberlet.__version__}\n"
    packages: Files = {f"emberlet-{emberlet.__version__}.dist-info/METADATA": File(metadata.encode())}
    installed = Path(emberlet.__file__).parent
    for name in files_under(installed):
        if (installed / name).is_file() and not posixpath.basename(name).startswith("."):
            packages[f"emberlet/{name}"] = File((installed / name).read_bytes())
    if python.search_path:
        packages["emberlet-base.pth"] = File("".join(f"{folder}\n" for folder in python.search_path).encode())
    return moved_into(python.site_packages, packages) | {
        "pyvenv.cfg": File(settings.encode()),
        "bin/python": Link(python.executable),
        "bin/python3": Link("python"),
        posixpath.relpath(ENTRY_POINT, HOME): File(_ENTRY_SCRIPT.encode(), executable=True),
        BAKED_MODELS.name: Folder(),
    }


def model_files(name: str, folder: Path) -> tuple[Files, Files]:
    """A model's weights and its code, relative to HOME. Code is all that is small and often edited."""
    weights: Files = {}
    code: Files = {}
    for path, entry in files_under(folder).items():
        suffix = PurePosixPath(path).suffix
        small_text = suffix in _TEXT_SUFFIXES and isinstance(entry, File) and entry.size <= _SMALL_TEXT_BYTES
        is_code = suffix == ".py" or path.startswith("MAR-INF/") or small_text or not isinstance(entry, File)
        (code if is_code else weights)[f"{BAKED_MODELS.name}/{name}/{path}"] = entry
    return weights, code
