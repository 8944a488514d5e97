"""Run by path in the samples' environment, which has no Emberlet of its own: `launch.py JOB_FILE`.

It lends the packager and its copy of the runtime to the job's script, and calls that script's `main(job, folder)`.
"""

import importlib.util
import json
import runpy
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any


class _HideOtherPackages(PathFinder):
    allowed: frozenset[str] = frozenset()

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> Any:
        spec = super().find_spec(fullname, path, target)
        if spec is None or path is not None or fullname in cls.allowed:
            return spec
        place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
        return None if {"site-packages", "dist-packages"} & set(place.parts[-3:]) else spec


def main(job_file: Path) -> None:
    job = json.loads(job_file.read_text(encoding="utf-8"))
    for name, file in job["lent"].items():
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    if job["allowed_packages"] is not None:
        _HideOtherPackages.allowed = frozenset(job["allowed_packages"])
        sys.meta_path[:] = [_HideOtherPackages if finder is PathFinder else finder for finder in sys.meta_path]

    from emberlet.core.errors import EmberletError

    try:
        result = runpy.run_path(job["script"])["main"](job, job_file.parent)
    except EmberletError as error:
        result = {"error": f"{error}\n{error.traceback or ''}".strip()}
    job_file.with_name("result.json").write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
