"""What a build must know about its base, found by reading its files and never by running them."""

import posixpath
import re
import struct
from collections.abc import Iterator

import msgspec
from packaging.utils import canonicalize_name

from emberlet_packager.image.bytecode import cache_name
from emberlet_packager.image.filesystem import Filesystem, StoredFile
from emberlet_packager.image.layers import Place
from emberlet_packager.image.layout import HOME, Python
from emberlet_packager.image.oci import MACHINES, BaseError, Image
from emberlet_packager.image.store import Store
from emberlet_packager.system.prefix import DEFAULT_PATH

OLDEST_PYTHON = (3, 11)
_NEVER_IMPORTED = frozenset({"__pycache__", "site-packages", "dist-packages", "test", "tests", "idlelib", "turtledemo"})


class BaseInfo(msgspec.Struct, frozen=True):
    python: Python
    glibc: tuple[int, int]
    home: Place
    libraries: dict[str, str]  # those that the loader would find, each with the name of the file that it leads to
    programs: list[str]
    packages: dict[str, str]  # the Python packages that it ships, and their versions
    stdlib: str
    uncompiled: tuple[str, ...]  # the modules in `stdlib` with no bytecode that Python would accept


def inspect_base(base: Image, files: Filesystem, store: Store) -> BaseInfo:
    key = ("base", base.digest)
    return store.load_record(key, BaseInfo) or store.save_record(key, _inspect(base, files))


def programs_in(image: Image, files: Filesystem) -> list[str]:
    """On its PATH, or in the usual places."""
    folders = _split(f"{image.environment.get('PATH', '')}:{DEFAULT_PATH}")
    return sorted({name for folder in folders for name in files.names(folder) if files.file(f"{folder}/{name}")})


def _inspect(base: Image, files: Filesystem) -> BaseInfo:
    if files.names(HOME):
        raise BaseError(f"the base already has {HOME}; build on the image that it was built from")
    environment = base.environment
    command, stdlib, version = _find_python(files, environment.get("PATH", DEFAULT_PATH))
    executable, lib = files.real_path(command), posixpath.dirname(stdlib)
    short_version = f"{version[0]}.{version[1]}"

    library_folders = [*_split(environment.get("LD_LIBRARY_PATH", "")), *_loader_folders(files, base.platform), lib]
    libraries = {
        name: f"{folder}/{name}"
        for folder in reversed(library_folders)
        for name in files.names(folder)
        if ".so" in name and files.file(f"{folder}/{name}")
    }
    if "libc.so.6" not in libraries:
        raise BaseError("the base has no glibc, which the wheels need; Alpine and other musl bases cannot be used")

    interpreter = [executable, libraries.get(f"libpython{short_version}.so.1.0", executable)]
    modules = {name: f"{stdlib}/{cache_name(name, version)}" for name in _modules(files, stdlib)}
    content = files.read([libraries["libc.so.6"], *interpreter, *modules.values()])
    patch = re.search(rb"(?<![\d.])%d\.%d\.(\d{1,2})\+?\0" % version, b"".join(content[path] for path in interpreter))

    search_path = _split(environment.get("PYTHONPATH", ""))
    if files.file(f"{(venv := posixpath.dirname(posixpath.dirname(command)))}/pyvenv.cfg"):
        search_path.append(f"{venv}/lib/python{short_version}/site-packages")
    debian_folders = [f"/usr/local/lib/python{short_version}/dist-packages", f"{lib}/python3/dist-packages"]
    return BaseInfo(
        python=Python(executable, (*version, int(patch[1]) if patch else 0), tuple(search_path)),
        glibc=_glibc_version(content[libraries["libc.so.6"]]),
        home=_place(files, HOME),
        libraries={name: posixpath.basename(files.real_path(path)) for name, path in sorted(libraries.items())},
        programs=programs_in(base, files),
        packages=_packages(files, [*search_path, f"{stdlib}/site-packages", *debian_folders]),
        stdlib=stdlib,
        uncompiled=tuple(
            name
            for name, cached in modules.items()
            if not _is_current(content.get(cached, b""), files.file(f"{stdlib}/{name}"))
        ),
    )


def _find_python(files: Filesystem, search_path: str) -> tuple[str, str, tuple[int, int]]:
    """The first Python on the base's PATH that is new enough: its command, standard library and version."""
    too_old = []
    for folder in _split(search_path):
        versioned = [name for name in files.names(folder) if re.fullmatch(r"python3\.\d+", name)]
        for command in (f"{folder}/{name}" for name in ("python3", "python", *reversed(versioned))):
            for stdlib, version in _standard_libraries(files, command):
                if version >= OLDEST_PYTHON:
                    return command, stdlib, version
                too_old.append(version)
    needed = "Python {}.{} or later".format(*OLDEST_PYTHON)
    if too_old:
        raise BaseError(f"the base has Python {too_old[0][0]}.{too_old[0][1]}, but Emberlet needs {needed}")
    raise BaseError(f"the base has no python3 on its PATH ({search_path}); choose a --base with {needed}")


def _standard_libraries(files: Filesystem, command: str) -> Iterator[tuple[str, tuple[int, int]]]:
    if not files.file(command):
        return
    folder, program = posixpath.split(files.real_path(command))
    for lib in (f"{folder}/../lib", f"{folder}/../lib64"):
        for name in files.names(lib):
            match = re.fullmatch(r"python3\.(\d+)", name)
            if match and program in (name, "python3", "python") and files.file(f"{lib}/{name}/os.py"):
                yield files.real_path(f"{lib}/{name}"), (3, int(match[1]))


def _loader_folders(files: Filesystem, platform: str) -> list[str]:
    settings = ["/etc/ld.so.conf", *(f"/etc/ld.so.conf.d/{name}" for name in files.names("/etc/ld.so.conf.d"))]
    listed = re.findall(r"(?m)^\s*(/[^\s#]+)", b"\n".join(files.read(settings).values()).decode(errors="replace"))
    multiarch = f"{MACHINES[platform]}-linux-gnu"
    return [f"/lib/{multiarch}", f"/usr/lib/{multiarch}", "/lib64", "/usr/lib64", *listed, "/lib", "/usr/lib"]


def _glibc_version(libc: bytes) -> tuple[int, int]:
    """From its banner, or the text that confstr gives. Symbol versions would not do: distributions backport them."""
    found = re.search(rb"release version 2\.(\d{1,3})", libc) or re.search(rb"\0glibc 2\.(\d{1,3})", libc)
    if not found:
        raise BaseError("the base's libc.so.6 does not say which glibc it is")
    return 2, int(found[1])


def _place(files: Filesystem, path: str) -> Place:
    existing = folder = files.real_path(path)
    while not files.is_folder(existing):
        existing = posixpath.dirname(existing)
    return Place(folder, existing)


def _packages(files: Filesystem, folders: list[str]) -> dict[str, str]:
    names = (name for folder in reversed(folders) for name in files.names(folder))
    matches = (re.fullmatch(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info", name) for name in names)
    return {canonicalize_name(match[1]): match[2] for match in matches if match}


def _modules(files: Filesystem, stdlib: str) -> Iterator[str]:
    folders = [stdlib]
    for folder in folders:
        cache = f"{folder}/__pycache__"
        if files.real_path(cache) != cache:  # it lies behind a link, which a layer must not replace
            continue
        for name in files.names(folder):
            if name.endswith(".py") and name.isascii() and files.file(f"{folder}/{name}"):
                yield f"{folder}/{name}".removeprefix(f"{stdlib}/")
            elif name.isidentifier() and name not in _NEVER_IMPORTED and files.is_folder(f"{folder}/{name}"):
                folders.append(f"{folder}/{name}")


def _is_current(bytecode: bytes, source: StoredFile | None) -> bool:
    """Bytecode is tied to its source by hash, or by a time that tools which make images often reset (PEP 552)."""
    if len(bytecode) < 16 or not source:
        return False
    by_hash, mtime, size = struct.unpack_from("<III", bytecode, 4)
    return bool(by_hash) or (mtime, size) == (source.mtime % 2**32, source.size)


def _split(search_path: str) -> list[str]:
    return [folder.rstrip("/") for folder in search_path.split(":") if folder.startswith("/")]
