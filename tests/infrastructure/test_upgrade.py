"""Stacks and images of commit f386875. released.tar.gz is a `git archive` of its templates and its settings."""

import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from emberlet_packager.targets import TARGETS
from emberlet_packager.templates import load_template, parse_template
from infrastructure.cloudformation import replaced, sam_stack
from infrastructure.meaning import variables_of
from infrastructure.variants import VARIANTS, target_of

pytestmark = pytest.mark.slow

NEWER = [variant for variant in VARIANTS if variant.endswith(("-public", "-granted", "-canary"))]
MADE_ANEW_BY_ANY_RELEASE = ("FunctionVersion", "Model", "EndpointConfig", "TaskDefinition")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("released.tar.gz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


def old_template(released, variant):
    return parse_template((released / f"sam/{target_of(variant)}.yaml").read_text())


@pytest.mark.parametrize("target", TARGETS)
def test_old_parameters_take_the_same_values_and_new_ones_are_optional(target, released):
    def rules(template):
        return {name: rule | {"Description": ""} for name, rule in template["Parameters"].items()}

    before, after = rules(old_template(released, target)), rules(load_template(target))
    assert {name: after[name] for name in before} == before
    assert all("Default" in after[name] for name in after.keys() - before.keys())


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant not in NEWER])
def test_a_stack_updates_in_place(variant, released):
    before, after = sam_stack(variant, str, old_template(released, variant)), sam_stack(variant, str)
    touched = replaced(before, after) | (before.resources.keys() - after.resources.keys())
    assert [name for name in touched if not name.startswith(MADE_ANEW_BY_ANY_RELEASE)] == []
    assert after.outputs.items() >= before.outputs.items()
    # Lambda refuses a new version of an unchanged function, and SageMaker an update with the same configuration.
    if target_of(variant) == "lambda":
        assert before["Function"] != after["Function"]
    if target_of(variant) == "sagemaker":
        assert "Model" in touched


@pytest.mark.parametrize("variant", [variant for variant in NEWER if variant != "fargate-public"])
def test_new_settings_keep_an_old_stacks_address_and_logs(variant, released):
    private = {"public": False} if target_of(variant) == "fargate" else {}  # a public load balancer is another one
    before = sam_stack(target_of(variant), str, old_template(released, variant))
    after = sam_stack(variant, str, **private)
    kept = [name for name in before.resources if not name.startswith(MADE_ANEW_BY_ANY_RELEASE)]
    assert after.resources.keys() >= set(kept)
    assert not replaced(before, after).intersection(kept)


@pytest.mark.parametrize("variant", ["lambda", "sagemaker", "fargate", *NEWER])
def test_an_old_image_starts_unless_it_would_be_without_its_key(variant, released):
    variables = variables_of(sam_stack(variant))
    needs_key = "EMBERLET_API_KEYS=" in variables.get("EMBERLET_SECRETS", "")
    assert needs_key or not VARIANTS[variant].get("public")
    done = subprocess.run(
        [sys.executable, "-S", "-c", "from emberlet.settings import read_settings; read_settings()"],
        cwd=released / "runtime",
        env=variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "did you mean EMBERLET_API_KEYS?" in done.stderr) == (needs_key, needs_key)
