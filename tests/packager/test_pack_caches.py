"""The packager's caches stay within their limit, and keep what a live run uses."""

import os
import subprocess
import sys

import pytest

from support.tools import emberlet

ENTRIES = (
    *("environments/a/lib/x", "images/blobs/b", "graphs/c/0", "pythons/d/bin/x"),
    *("exports/e/x", "copies/f", "images/records/g"),
)
_USER = (
    "import pathlib, sys; from emberlet_packager.caches import use; use(pathlib.Path(sys.argv[1])); print(); input()"
)


@pytest.fixture
def cache(folder, tmp_path, monkeypatch):
    """Entries of 1 MiB in each cache, the least recently used first."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    root = folder(dict.fromkeys(ENTRIES, bytes(1 << 20)), "emberlet")
    for age, path in enumerate(ENTRIES):
        for entry in (root / path, *(root / path).parents[:2]):
            os.utime(entry, (1e9 + age, 1e9 + age))
    return root


@pytest.fixture
def pack(cache, folder, tmp_path):
    """Uses one more entry of 1 MiB. Gives which of the others are left."""
    model = folder({"handler.py": "class Model:\n def predict(self, x): return x", "large.bin": bytes(1 << 20)})

    def pack(limit_mb):
        emberlet("pack", model, cwd=tmp_path, env={"EMBERLET_MAX_CACHE_MB": str(limit_mb)})
        return tuple(path for path in ENTRIES if (cache / path).exists())

    return pack


def test_the_least_recently_used_go_first(cache, pack):
    assert pack(7.5) == ENTRIES[1:]
    assert pack(3.5) == ENTRIES[-2:]
    assert pack(0.5) == ()
    assert len(list(cache.glob("copies/*"))) == 1  # what the run itself used


@pytest.mark.slow
def test_what_a_live_run_uses_stays_until_it_is_killed(cache, pack):
    command = [sys.executable, "-u", "-c", _USER, cache / "environments/a"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            assert pack(0.5) == ENTRIES[:1]
        finally:
            other.kill()
    assert pack(0.5) == ()
    assert os.listdir(cache / "runs") == ["lock"]
