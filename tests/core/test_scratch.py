"""Temp folders are private, and those of killed runs are swept."""

import os
import shutil

import pytest

from emberlet.core.scratch import scratch_folder
from support.models import DOUBLE


@pytest.fixture
def temp(tmp_path, monkeypatch):
    (temp := tmp_path / "temp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temp))
    return temp


def test_a_killed_servers_model_is_swept_and_a_live_ones_is_not(serve, folder, temp, tmp_path):
    archive = shutil.make_archive(tmp_path / "m", "zip", folder({"model.onnx": DOUBLE}))
    server = serve(archive, env={"TMPDIR": str(temp)})
    with scratch_folder():
        assert len(list(temp.rglob("model.onnx"))) == 1
    server.kill()
    with scratch_folder() as scratch:
        assert not list(temp.rglob("model.onnx"))
        assert not list(scratch.iterdir())
    assert not list(temp.iterdir())


def test_folders_of_one_process_are_private_and_outlast_each_other(temp):
    with scratch_folder() as first:
        with scratch_folder() as second:
            assert [path.stat().st_mode & 0o777 for path in (first, second)] == [0o700, 0o700]
        assert (first.exists(), second.exists()) == (True, False)


def test_only_this_users_own_scratch_folders_are_swept(folder, temp):
    kept = [
        folder({"notes.txt": ""}, "temp/emberlet-scratch-by-hand"),
        folder({"emberlet.lock": ""}, "temp/other"),
        link := temp / "emberlet-scratch-link",
    ]
    link.symlink_to(folder({"emberlet.lock": ""}, "elsewhere"))
    if os.geteuid() == 0:
        kept.append(folder({"emberlet.lock": ""}, "temp/emberlet-scratch-theirs"))
        os.chown(kept[-1], 12345, 12345)
    folder({"emberlet.lock": "", "read-only/file": ""}, "temp/emberlet-scratch-dead").joinpath("read-only").chmod(0o500)
    with scratch_folder():
        pass
    assert sorted(temp.iterdir()) == sorted(kept)
    assert all(list(path.iterdir()) for path in kept)
