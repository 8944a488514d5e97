"""The modules that `emberlet template` writes, under OpenTofu and the real AWS provider."""

import json
import os
import subprocess
from urllib.parse import parse_qsl, urlencode

import httpx
import pytest
from samtranslator.translator.transform import transform

from emberlet_packager.targets import TARGETS
from emberlet_packager.templates import parse_template
from infrastructure.cloudformation import Stack, sam_stack
from infrastructure.variants import REQUIRED, VARIANTS
from support.ecr import serving
from support.remote import Moto
from support.tools import ROOT, emberlet, missing

pytestmark = pytest.mark.slow

TOFU = ROOT / ".tools/tofu"
PROVIDER = {
    "region": "us-east-1",
    **dict.fromkeys(("skip_credentials_validation", "skip_metadata_api_check", "skip_requesting_account_id"), True),
}


class CloudFormation:
    """moto cannot evaluate these templates, so it is given only their parameters and their worked-out outputs."""

    def __init__(self, moto_url):
        self._moto_url, self.stacks = moto_url, {}

    def answer(self, request):
        form = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        if form["Action"] == "CreateStack":
            assert {"CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"} <= set(form.values())
            given = {form[key]: form[key.replace("Key", "Value")] for key in form if key.endswith("ParameterKey")}
            template = parse_template(form["TemplateBody"])
            lists = [name for name, rule in template["Parameters"].items() if rule["Type"].startswith("List")]
            values = given | {name: given[name].split(",") for name in lists}
            stack = self.stacks[form["StackName"]] = Stack(transform(template, values, None), values)
            outputs = {name: {"Value": value} for name, value in stack.outputs.items()}
            parameters = {name: {"Type": "String"} for name in given}
            form["TemplateBody"] = json.dumps({"Parameters": parameters, "Resources": {}, "Outputs": outputs})
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        reply = httpx.post(self._moto_url, content=urlencode(form), headers=headers, timeout=120, trust_env=False)
        return reply.status_code, {}, reply.content


def test_the_modules_are_valid_and_make_the_stacks_that_sam_does(tmp_path, start):
    if not TOFU.exists():
        missing("OpenTofu is not installed: run .ci/install-tools")
    # conda-forge files the provider under Terraform's registry, and OpenTofu looks under its own.
    [provider] = TOFU.glob("plugins/*/hashicorp/aws/*/*")
    link = (plugins := tmp_path / "plugins").joinpath("registry.opentofu.org", *provider.parts[-4:])
    link.parent.mkdir(parents=True)
    link.symlink_to(provider)
    (settings := tmp_path / "tofurc").touch()
    (root := tmp_path / "root").mkdir()
    for target in TARGETS:
        emberlet("template", "--target", target, "--format", "terraform", "-o", root / target)
    modules = {
        target: {"source": f"./{target}", **REQUIRED, **VARIANTS[f"{target}-granted"], "name": f"digits.{target}"}
        for target in TARGETS
    }
    for target in ("lambda", "sagemaker"):
        del modules[target]["vpc_id"]
    outputs = {target: {"value": f"${{module.{target}}}"} for target in TARGETS}
    (root / "main.tf.json").write_text(
        json.dumps({"provider": {"aws": PROVIDER}, "module": modules, "output": outputs})
    )

    cloud = CloudFormation(start(Moto).url)
    with serving(cloud.answer) as address:

        def tofu(*arguments):
            variables = {"AWS_ENDPOINT_URL": f"http://{address}", "TF_CLI_CONFIG_FILE": str(settings)}
            command = [TOFU / "bin/tofu", *arguments, "-no-color"]
            done = subprocess.run(
                command, cwd=root, env=os.environ | variables, capture_output=True, text=True, check=False, timeout=300
            )
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        tofu("fmt", "-check", "-recursive")
        tofu("init", f"-plugin-dir={plugins}")
        assert "The configuration is valid" in tofu("validate")
        tofu("apply", "-auto-approve")
        given = {target: output["value"] for target, output in json.loads(tofu("output", "-json")).items()}

    for target in TARGETS:
        expected = sam_stack(f"{target}-granted", str, name=f"digits.{target}")
        assert cloud.stacks[f"digits-{target}"].resources == expected.resources
        assert given[target]["log_group_name"] == "<LogGroup>"
    assert (given["fargate"]["url"], given["fargate"]["api_key_arn"]) == ("https://digits.example.com/", "<ApiKey>")
    assert given["lambda"]["bucket_name"] is None
