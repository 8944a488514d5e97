import json
import platform
import sys
import tarfile

import pytest

from emberlet_packager.image.interpreter import find_interpreter
from support.bases import tool

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]


@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="this Python would be used, and none fetched")
def test_a_python_that_is_not_here_is_fetched_once(tmp_path, monkeypatch):
    prefix, archive = tool("python3.12").resolve(), tmp_path / "python.tar.gz"
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        for pattern in ("bin/python3.12", "lib/libpython3.12.so.*", "lib/python3.12/*.py", "lib/python3.12/encodings"):
            for path in prefix.glob(pattern):
                tar.add(path, f"python/{path.relative_to(prefix)}")
    download = {"name": "cpython", "major": 3, "minor": 12, "patch": 0, "url": archive.as_uri()}
    download |= {"os": "linux", "libc": "gnu", "arch": {"family": platform.machine()}}
    (tmp_path / "downloads.json").write_text(json.dumps({"cpython-3.12.0": download}))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS_JSON_URL", str(tmp_path / "downloads.json"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    for name in ("PATH", "PYENV_ROOT", "UV_PYTHON_INSTALL_DIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))

    assert find_interpreter((3, 12)) is None  # UV_PYTHON_DOWNLOADS is "never"
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "automatic")
    fetched = find_interpreter((3, 12))
    assert fetched.build.startswith("3.12.")
    archive.unlink()
    assert find_interpreter((3, 12)) == fetched
