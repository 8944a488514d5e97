import json
import os
import subprocess
import sys
import sysconfig
import tomllib

import pytest
from uv import find_uv_bin

from support.tools import ROOT, emberlet

pytestmark = pytest.mark.slow


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("target", ["lambda", "sagemaker", "fargate"])
def test_sam_is_the_template_with_its_comments(target, tmp_path):
    done = emberlet("template", "--target", target, "--format", "sam", "-o", tmp_path / "new/folder")
    assert contents(tmp_path) == {"new/folder/template.yaml": (ROOT / f"sam/{target}.yaml").read_bytes()}
    assert done.stdout == f"{tmp_path}/new/folder/template.yaml\n"
    assert "sam deploy" in done.stderr


def test_a_cdk_app_asks_for_what_the_extra_does_and_not_for_emberlet(tmp_path):
    done = emberlet("template", "--target", "fargate", "--format", "cdk", "-o", tmp_path)
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["cdk"]
    assert (tmp_path / "requirements.txt").read_text().split() == extra
    assert json.loads((tmp_path / "cdk.json").read_text()) == {"app": "python3 app.py"}
    assert "pip install -r requirements.txt" in done.stderr


def test_an_edited_file_stops_everything_unless_forced(tmp_path):
    command = ["template", "--target", "lambda", "--format", "cdk", "-o", tmp_path]
    emberlet(*command)
    written = contents(tmp_path)
    emberlet(*command)  # the same files again are no conflict

    (tmp_path / "app.py").write_text("# mine\n")
    (tmp_path / "cdk.json").unlink()
    edited = contents(tmp_path)
    refusal = emberlet(*command, status=1).stderr
    assert "a different 'app.py', so nothing was written" in refusal
    assert "--force" in refusal
    assert contents(tmp_path) == edited

    emberlet(*command, "--force")
    assert contents(tmp_path) == written


def test_bad_arguments_are_named(tmp_path):
    assert "invalid choice: 'ec2'" in emberlet("template", "--target", "ec2", "-o", tmp_path, status=2).stderr
    (tmp_path / "file").touch()
    assert "file is a file" in emberlet("template", "--target", "lambda", "-o", tmp_path / "file", status=1).stderr
    (tmp_path / "template.yaml").mkdir()
    assert "is a folder" in emberlet("template", "--target", "lambda", "-o", tmp_path, "--force", status=1).stderr


def test_an_installed_wheel_writes_what_the_checkout_does(tmp_path):
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    install = ["pip", "install", "--python", sys.executable, "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*uv, *install, *tmp_path.glob("*.whl")], check=True)
    packages = {path.name for path in (tmp_path / "site").iterdir() if (path / "__init__.py").exists()}
    assert packages == {"emberlet", "emberlet_cdk", "emberlet_packager"}

    # With -S no .pth file is read, so the checkout's packages cannot be imported.
    path = {"PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{sysconfig.get_path('purelib')}"}
    for form in ("sam", "cdk"):
        arguments = ["template", "--target", "sagemaker", "--format", form, "-o"]
        emberlet(*arguments, tmp_path / "from-checkout")
        installed = [sys.executable, "-S", "-m", "emberlet", *arguments, "from-wheel"]
        subprocess.run(installed, cwd=tmp_path, env=os.environ | path, check=True)
    assert contents(tmp_path / "from-wheel") == contents(tmp_path / "from-checkout")
    assert {"template.yaml", "app.py", "emberlet_cdk/py.typed"} <= contents(tmp_path / "from-wheel").keys()
