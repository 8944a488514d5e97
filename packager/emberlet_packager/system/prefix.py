"""Makes installed packages findable, without hiding what a base or a wheel brings.

The programs of the packages that were asked for come before the base's, and those that merely came along after them.
The loader has no search path after the system's, so it is given links to only the libraries that nothing else has.
"""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from emberlet.model.system_packages import EXTRA_LIBRARIES, NAMED_PROGRAMS, SUMMARY
from emberlet_packager.system.conda import Solution, install

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CXX_LIBRARY, _ITS_HELPER = "libstdc++.so.6", "libgcc_s.so.1"
_EXPORT = re.compile(r"""(?m)^\s*export ([A-Z]\w*)=["']?\$\{?CONDA_PREFIX\}?["']?(/[\w./+-]+)["']?\s*$""")
_NEVER_USED = ("conda-meta", "man", "share/man", "share/info", "share/gtk-doc", "etc/conda")
_FOR_COMPILERS = ("include", "lib/cmake", "lib/pkgconfig", "share/pkgconfig", "share/gir-1.0")


def make_prefix(solution: Solution, folder: Path, used_at: str, others: Mapping[str, str]) -> None:
    """`others` are the libraries that are there already, each with the name of the file that it leads to."""
    install(solution, folder, used_at)
    records = [json.loads(file.read_bytes()) for file in sorted(folder.glob("conda-meta/*.json"))]
    for record in records:  # an image passes the packages on, and conda installs none of their licences
        if (licences := Path(record["extracted_package_dir"], "info/licenses")).is_dir():
            shutil.copytree(licences, folder / "share/licenses" / record["name"], symlinks=True, dirs_exist_ok=True)
    own = [name for record in records if record["name"] in solution.named for name in record["files"]]
    _link(folder, NAMED_PROGRAMS, "bin", [name[4:] for name in own if re.fullmatch(r"bin/[^./][^/]*", name)])
    _link(folder, EXTRA_LIBRARIES, "lib", list(_unshadowing(folder / "lib", others)))
    summary = {"packages": solution.pins, "variables": dict(_variables(folder, own, used_at))}
    (folder / SUMMARY).write_text(json.dumps(summary, indent=1), encoding="utf-8")
    for name in _NEVER_USED:
        shutil.rmtree(folder / name, ignore_errors=True)
    if not solution.has_compiler:
        for name in _FOR_COMPILERS:
            shutil.rmtree(folder / name, ignore_errors=True)
        for archive in folder.glob("lib/*.a"):
            archive.unlink()


def search_paths(prefix: str, first: str, programs: str, libraries: str) -> dict[str, str]:
    """Puts `prefix` into the given search paths. The folder `first` stays ahead of it."""
    folders = {
        "PATH": (first, f"{prefix}/{NAMED_PROGRAMS}", programs, f"{prefix}/bin"),
        "LD_LIBRARY_PATH": (f"{prefix}/{EXTRA_LIBRARIES}", libraries),  # Lambda's base lists the system's folders
    }
    return {name: ":".join(filter(None, path)) for name, path in folders.items()}


def _link(folder: Path, name: str, source: str, entries: Collection[str]) -> None:
    """Beside `source`, since a library looks for its own by a path from where it was found."""
    (folder / name).mkdir()
    for entry in set(entries):
        (folder / name / entry).symlink_to(f"../{source}/{entry}")


def _unshadowing(lib: Path, others: Mapping[str, str]) -> Iterator[str]:
    files = {path.name: os.path.basename(os.path.realpath(path)) for path in lib.glob("*") if path.exists()}
    replacing = (_CXX_LIBRARY, _ITS_HELPER) if _has_newer_cxx(files, others) else ()
    taken = (files.keys() & others.keys()) - {*replacing}
    # A name with no version is for linkers, and may lead to a release that cannot stand in for ours.
    hidden = {files[name] for name in taken if not name.endswith(".so")}
    for name, file in files.items():
        is_library = bool(re.search(r"\.so(\.|$)|\.dylib$", name))
        is_wanted = is_library or ((lib / name).is_dir() and f"lib/{name}" not in _FOR_COMPILERS)
        if is_wanted and name not in taken and file not in hidden:
            yield name


def _has_newer_cxx(files: Mapping[str, str], others: Mapping[str, str]) -> bool:
    """A process has one C++ library. A newer one serves code that was built for an older, and not the reverse."""
    ours, theirs = ([*map(int, re.findall(r"\d+", each.get(_CXX_LIBRARY, "")))] for each in (files, others))
    return len(theirs) > 1 and ours > theirs


def _variables(folder: Path, files: Collection[str], used_at: str) -> Iterator[tuple[str, str]]:
    """Those that activation scripts point at the packages' own data, such as JAVA_HOME. They are read, not run."""
    for script in (folder / name for name in files if re.fullmatch(r"etc/conda/activate\.d/.*\.sh", name)):
        for name, path in _EXPORT.findall(script.read_text("utf-8", "replace")):
            if (folder / path[1:]).exists():
                yield name, used_at + path
