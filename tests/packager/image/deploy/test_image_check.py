"""`deploy` runs the image that it would push."""

import pytest

from support.tools import require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]

HANDLER = """import os, subprocess
assert os.environ["TOKEN"] == "s3cret-stand-in"
class Handler:
    def predict(self, value):
        return subprocess.check_output(["as", "--version"] if value else ["true"], text=True)
"""


def test_a_dry_run_fails_on_a_program_that_only_this_machine_has(cloud, debian, folder):
    require("bwrap")
    require("gcc")
    model = folder({"handler.py": HANDLER, "none.json": "0", "assembler.json": "1"})
    secret = "TOKEN=arn:aws:ssm:us-east-1:123456789012:parameter/token"
    flags = ("--target", "lambda", "--base", debian, "--secret", secret, "--stand-in", "TOKEN=s3cret-stand-in")
    passed = cloud.run("deploy", model, *flags, "--dry-run", "--json", "--sample", model / "none.json")
    assert "The image of " in passed.stderr
    assert "s3cret" not in passed.stdout + passed.stderr
    failed = cloud.run("deploy", model, *flags, "--dry-run", "--sample", model / "assembler.json", status=1)
    assert "It needs the program as" in failed.stderr
    assert cloud.repositories() == []
