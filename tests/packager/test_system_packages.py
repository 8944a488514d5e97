"""Programs that only this machine has, `system_packages`, and stand-ins for secrets, short of an image."""

import json
import os
import zipfile

import pytest

from emberlet.core.errors import ModelError
from emberlet.model.config import read_config
from emberlet.model.hints import hint_for
from emberlet_packager.check.sandbox import why_no_sandbox
from support.tools import emberlet, missing

SECRET = "s3cret-stand-in"


@pytest.fixture
def model(folder):
    def write(predict, load="pass", config=""):
        handler = (
            f"import ctypes.util, os, subprocess\nclass Handler:\n    def load(self, context):\n        {load}\n"
            f"    def predict(self, value):\n        return {predict}\n"
        )
        config += '\n[[samples]]\ninput = "one.json"\n'
        return folder({"handler.py": handler, "one.json": "1", "emberlet.toml": config})

    return write


def check(model, *flags, status=0, env=None):
    if obstacle := why_no_sandbox():
        missing(obstacle)
    done = emberlet("check", model, "--target", "lambda", "--json", *flags, status=status, env=env)
    assert SECRET not in done.stdout + done.stderr
    return json.loads(done.stdout)["findings"]


@pytest.mark.parametrize("spec", ["ffmpeg", "ffmpeg=7.1", "ffmpeg >=6,<8", "jq 1.8.*", "jq=1.8.2=h280c20c_1"])
def test_a_system_package_may_have_a_version(spec, folder):
    assert read_config(folder({"emberlet.toml": f"system_packages = [{spec!r}]"})).system_packages == (spec,)


@pytest.mark.parametrize(
    "spec", ["other::jq", "https://example.com/jq.conda", "./jq", "jq.conda", "jq[channel=other]", "jq sox", "jq,sox"]
)
def test_a_system_package_is_one_name_from_conda_forge(spec, folder):
    with pytest.raises(ModelError, match="is not a package of conda-forge's"):
        read_config(folder({"emberlet.toml": f"system_packages = [{spec!r}]"}))


@pytest.mark.parametrize(
    ("trace", "advice"),
    [
        ("OSError: libsndfile.so.1: cannot open shared object file: No such file", '["libsndfile"]'),
        ("ImportError: libglib-2.0.so.0: cannot open shared object file", '["libglib"]'),
        ("    import cv2\nImportError: libGL.so.1: cannot open shared object file", "opencv-python-headless"),
        ("ImportError: Unable to find zbar shared library", '["zbar"]'),
        ("ImportError: failed to find libmagic.  Check your installation", '["libmagic"]'),
        ("TesseractNotFoundError: tesseract is not installed or it's not in your PATH.", '["tesseract"]'),
        ("CalledProcessError: Command 'ffprobe -i a' returned non-zero exit status 127.", '["ffmpeg"]'),
        ("RuntimeError: /bin/sh: 1: pdftotext: not found", '["poppler"]'),
    ],
)
def test_a_missing_program_or_library_suggests_its_package(trace, advice):
    assert advice in hint_for(trace).advice


def test_other_errors_get_no_hint():
    assert not hint_for("FileNotFoundError: [Errno 2] No such file or directory: 'weights.bin'\nKeyError: 'AGE'")
    assert not hint_for("ValueError: " + "lib" * 100_000)


def test_pack_names_a_program_that_only_this_machine_has(model, tmp_path):
    handler = model("subprocess.getoutput('echo a | LC_ALL=C tar --version 2>&1; cd /')")
    log = emberlet("pack", handler, "-o", tmp_path / "a.mar").stderr
    [warning] = [line for line in log.splitlines() if line.startswith("warning")]
    assert "runs tar, which its image will lack" in warning
    assert "system_packages" in warning


def test_on_a_laptop_a_model_says_that_its_system_packages_are_not_installed(model):
    handler = model("subprocess.run(['no-such-program'])", config='system_packages = ["sox>=14"]')
    log = emberlet("predict", handler, handler / "one.json", status=1).stderr
    assert "conda install -c conda-forge 'sox>=14'" in log
    assert "It needs the program no-such-program" in log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "level"),
    [
        ("subprocess.check_output(['tar', '--version'], text=True)", "failure"),
        ("subprocess.check_output(['/bin/tar', '--version'], text=True)", "failure"),
        ("subprocess.getoutput('tar --version | head -1')", "warning"),  # which hides the failure
    ],
)
def test_check_keeps_this_machines_programs_from_the_model(call, level, model):
    [finding] = check(model(call), status=int(level == "failure"))
    assert (finding["level"], finding["code"]) == (level, "missing-program")
    assert 'system_packages = ["tar"]' in finding["fix"]


@pytest.mark.slow
def test_apts_name_for_a_package_gets_conda_forges(model, tmp_path):
    done = emberlet("pack", model("1"), "--system-package", "libgl1", "-o", tmp_path / "a.mar", status=1)
    assert "libgl1 is libgl" in done.stderr


def test_a_model_that_needs_a_secret_is_packed_with_a_stand_in(model, tmp_path):
    handler, archive = model("len(self.token)", load="self.token = os.environ['TOKEN']"), tmp_path / "a.mar"
    assert "--stand-in TOKEN=VALUE" in emberlet("pack", handler, "-o", archive, status=1).stderr
    emberlet("pack", handler, "-o", archive, "--record", "--stand-in", f"TOKEN={SECRET}")
    with zipfile.ZipFile(archive) as packed:
        assert json.loads(packed.read("one.out.json")) == len(SECRET)
        assert not any(SECRET.encode() in packed.read(name) for name in packed.namelist())


def test_an_answer_that_holds_a_stand_in_is_not_recorded(model, tmp_path):
    handler = model("{'debug': os.environ['TOKEN']}")
    arguments = ("-o", tmp_path / "a.mar", "--record", "--stand-in", "TOKEN")
    done = emberlet("pack", handler, *arguments, env={"TOKEN": SECRET}, status=1)
    assert "holds the stand-in for TOKEN" in done.stderr
    assert SECRET not in done.stderr
    assert sorted(os.listdir(handler)) == ["emberlet.toml", "handler.py", "one.json"]


@pytest.mark.slow
def test_check_takes_a_stand_in_and_never_reads_the_secret(model):
    handler = model("1", load="assert os.environ['TOKEN'].startswith('ok'), os.environ['TOKEN']")
    secrets = ("--env", "EMBERLET_SECRETS=TOKEN=arn:aws:ssm:us-east-1:123456789012:parameter/token")
    assert check(handler, *secrets, "--stand-in", "TOKEN=ok") == []
    assert "made-up TOKEN" in check(handler, *secrets, status=1)[0]["fix"]
    assert "<TOKEN>" in check(handler, "--stand-in", f"TOKEN={SECRET}", status=1)[0]["message"]
    [unset] = check(handler, status=1, env={"TOKEN": "ok"})
    assert (unset["code"], "--secret TOKEN=ARN" in unset["fix"]) == ("missing-variable", True)
