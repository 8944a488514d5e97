"""Readies a process for a model's `system_packages`, which the packager installs and puts on the search paths."""

import json
import os
import re
import shlex
from functools import cache
from pathlib import Path

from emberlet.core.extras import in_image
from emberlet.core.logs import log

# In the folder that holds the packages.
NAMED_PROGRAMS = "bin-named"
EXTRA_LIBRARIES = "lib-extra"
SUMMARY = "emberlet.json"

NOT_IN_IMAGE = "lists system packages that this image was built without."


def package_name(spec: str) -> str:
    return re.split(r"[ =<>!~]", spec, maxsplit=1)[0].lower()


@cache
def activate(model: str, specs: tuple[str, ...]) -> None:
    prefixes = (Path(folder).parent for folder in os.get_exec_path() if os.path.basename(folder) == NAMED_PROGRAMS)
    installed = set()
    if prefix := next((prefix for prefix in prefixes if (prefix / SUMMARY).is_file()), None):
        summary = json.loads((prefix / SUMMARY).read_bytes())
        installed = set(map(package_name, summary["packages"]))
        for name, value in summary["variables"].items():
            os.environ.setdefault(name, value)
        _find_libraries_in(prefix / EXTRA_LIBRARIES)
    if not (absent := [spec for spec in specs if package_name(spec) not in installed]):
        return
    if in_image():
        advice = "Build it with " + " ".join(f"--system-package {shlex.quote(spec)}" for spec in absent)
        log.warning("%s %s %s", model, NOT_IN_IMAGE, advice)
    else:
        log.warning(
            "%s lists system_packages, which `pack`, `check` and images install. Here it uses this machine's own "
            "programs and libraries. If they are missing, try: conda install -c conda-forge %s",
            *(model, shlex.join(absent)),
        )


@cache
def _find_libraries_in(folder: Path) -> None:
    """Bindings such as pyzbar and python-magic ask `find_library`, which knows only what ldconfig has listed."""
    import ctypes.util

    find_in_system = ctypes.util.find_library

    def find_library(name: str) -> str | None:
        pattern = re.compile(rf"lib{re.escape(name)}(?:\.so[.\d]*|\.dylib)")
        ours = (str(folder / file) for file in sorted(os.listdir(folder)) if pattern.fullmatch(file))
        return next(ours, None) or find_in_system(name)

    ctypes.util.find_library = find_library
