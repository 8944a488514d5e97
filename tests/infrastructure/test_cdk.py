"""The constructs, as `emberlet template` hands them over. All in one file, so that the CDK starts once."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from infrastructure.cloudformation import Stack, sam_stack
from infrastructure.meaning import common_name, meaning_of, rights_of, without_hash
from infrastructure.variants import IMAGE, NEXT_IMAGE, REFUSALS, VARIANTS
from support.tools import ROOT, emberlet, missing

pytestmark = pytest.mark.slow

TARGETS = ("lambda", "sagemaker", "fargate")

# What cdk-nag's AWS Solutions rules may find, by rule and resource, and why that is right. SAM agrees with the CDK in
# every property, so this judges the templates too.
NAG_EXCEPTIONS = {
    (
        r"IAM5\[Resource::\*\]",
        r".*Role/DefaultPolicy|CanaryRole",
    ): "Only for actions that take no resource, or that a condition narrows; test_sam.py lists them.",
    (r"IAM5\[Resource::<XBucket\w+\.Arn>/(inputs|outputs|failures)/\*\]", "Role/DefaultPolicy"): (
        "Objects are named at run time, so a prefix is as narrow as a grant can be."
    ),
    (r"IAM5\[Resource::arn:<AWS::Partition>:s3:::(results|models|features|audit)/[\w/]*\*\]", ".*Role/DefaultPolicy"): (
        "The same, for the prefixes that the user chose."
    ),
    (r"IAM5\[Resource::<XFunction\w+\.Arn>:\*\]", "CanaryRole"): "The function's alias and its versions.",
    (r"IAM4\[.*/AmazonECSInfrastructureRolePolicyForLoadBalancers\]", "CanaryRole"): "It is the one that ECS asks for.",
    ("EC23", "LoadBalancerSecurityGroup"): "Only with `public`, which always has HTTPS and an API key.",
    ("SMG4", "ApiKey"): "Callers hold the key, so a rotation that they do not know of would lock them out.",
    ("S1", "Bucket"): "Access logs need a second bucket that outlives the stack. CloudTrail data events can cover it.",
    ("APIG1", "Api/DefaultStage"): (
        "Access logs need the deployer to edit the account's log policy. The runtime has EMBERLET_ACCESS_LOG."
    ),
    ("ELB2", "LoadBalancer"): "Access logs need a bucket that outlives the stack. The runtime has EMBERLET_ACCESS_LOG.",
    ("ECS2", "TaskDefinition"): "The variables that the construct sets are settings, and none is a secret.",
    ("ECS4", "Cluster"): "Container Insights is billed for each metric, and the runtime reports CPU and memory itself.",
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cdk")
    for target in TARGETS:
        emberlet("template", "--target", target, "--format", "cdk", "-o", folder / target)
    return folder


@pytest.fixture(scope="module")
def synthesis(workspace):
    path = f"{os.environ['PATH']}{os.pathsep}{ROOT / '.tools/node/bin'}"
    if not shutil.which("node", path=path):
        missing("Node.js is not installed: run .ci/install-tools")
    apps = [workspace / target for target in TARGETS]
    # With -S no .pth file is read, so the checkout's packages cannot be imported.
    command = [sys.executable, "-S", Path(__file__).with_name("synthesise.py"), workspace / "result.json", *apps]
    packages = f"{apps[0]}{os.pathsep}{sysconfig.get_path('purelib')}"
    variables = {"PATH": path, "PYTHONPATH": packages, "TMPDIR": str(workspace)}
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads((workspace / "result.json").read_text())


@pytest.fixture
def cdk_stack(synthesis):
    return lambda name, rename=common_name, **parameters: Stack(synthesis["templates"][name], parameters, rename)


@pytest.mark.parametrize("variant", VARIANTS)
def test_sam_and_the_cdk_agree(variant, cdk_stack):
    assert meaning_of(cdk_stack(variant)) == meaning_of(sam_stack(variant))


@pytest.mark.parametrize(
    ("variant", "later", "earlier"),
    [
        ("lambda-bucket", "Bucket", {"QueuePolicy"}),
        ("lambda-queue", "QueueMapping", {"RoleDefaultPolicy"}),
        ("sagemaker-asynchronous", "Model", {"RoleDefaultPolicy", "LogGroup", "Bucket"}),
        ("fargate", "Service", {"Listener"}),
        ("lambda-granted", "Version", {"RoleDefaultPolicy", "ApiKey"}),
        ("fargate-granted", "Service", {"TaskRoleDefaultPolicy", "ApiKey"}),
    ],
)
def test_what_aws_tries_at_creation_is_there_first(variant, later, earlier, cdk_stack):
    assert cdk_stack(variant).comes_after(later) >= earlier


def test_a_new_image_publishes_a_version_even_when_it_is_a_parameter(cdk_stack):
    def version(stack):
        [(name, properties)] = stack.of_type("Lambda::Version").items()
        return name, properties["Description"]

    assert version(cdk_stack("lambda", str))[0] != version(cdk_stack("lambda-next", str))[0]
    before, after = (cdk_stack("lambda-app", str, ImageUri=image) for image in (IMAGE, NEXT_IMAGE))
    assert version(before) != version(after)


def test_cdk_nag_finds_only_what_is_justified(synthesis):
    used, unexplained = set(), []
    for rule, path in (finding for findings in synthesis["findings"].values() for finding in findings):
        found = rule.removeprefix("AwsSolutions-"), path.partition("/X/")[2].removesuffix("/Resource")
        exceptions = [patterns for patterns in NAG_EXCEPTIONS if all(map(re.fullmatch, patterns, found))]
        used.update(exceptions)
        if not exceptions:
            unexplained.append((rule, path))
    assert not unexplained
    assert used == NAG_EXCEPTIONS.keys()


def test_cfn_lint_accepts_what_the_cdk_wrote(synthesis, tmp_path):
    for name, template in synthesis["templates"].items():
        (tmp_path / f"{name}.json").write_text(json.dumps(template))
    (tmp_path / "users-caller.json").unlink()  # it holds only the test's own resources
    # W3005 is a DependsOn that a reference already implies, which the CDK writes as a matter of course.
    command = [Path(sys.executable).with_name("cfn-lint"), "--ignore-checks=W3005", "--", *tmp_path.glob("*.json")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("target", "output"), [("lambda", "Url"), ("sagemaker", "EndpointName"), ("fargate", "Url")])
def test_a_written_app_synthesises_without_emberlet(target, output, synthesis, workspace, cdk_stack):
    assert not synthesis["has_emberlet"]
    assert Path(synthesis["constructs_from"]).is_relative_to(workspace)
    assert (workspace / target / "app.py").read_text() == (ROOT / f"cdk/examples/{target}_app.py").read_text()
    stack = cdk_stack(f"{target}-app", str, ImageUri=IMAGE)
    assert f'"{IMAGE}"' in json.dumps(stack.resources)
    assert stack.outputs.keys() == {output}


def test_endpoints_share_a_users_stack_and_grant_only_calls(synthesis):
    template = synthesis["templates"]["users"]
    names = [
        resource["Properties"][key]
        for resource in template["Resources"].values()
        for key in ("EndpointName", "LogGroupName")
        if key in resource.get("Properties", {})
    ]
    assert len(set(names)) == len(names) == 4

    # The image's URI comes from a repository in the stack, so it cannot be worked out here. The callers' rights can.
    placeholders = {name: {"Type": "Placeholder"} for name in template["Resources"]}
    wanted = {name: each for name, each in template["Resources"].items() if "Caller" in name or "Alias" in name}
    stack = Stack({"Resources": placeholders | wanted}, rename=without_hash)

    def granted(role):
        return {(right.action, right.resource.rpartition(":")[2]) for right in rights_of(stack, role)}

    alias = "<UrlFunctionAliaslive>"
    assert granted("UrlCaller") == {("lambda:InvokeFunctionUrl", alias), ("lambda:InvokeFunction", alias)}
    assert all(right.condition != "null" for right in rights_of(stack, "UrlCaller"))
    assert granted("ApiCaller") == {("execute-api:Invoke", "<Api>/*/*/*")}
    assert granted("OpenCaller") == {
        (f"secretsmanager:{action}", "<OpenApiKey>") for action in ("DescribeSecret", "GetSecretValue")
    }
    assert granted("LiveCaller") == {("sagemaker:InvokeEndpoint", "<LiveEndpoint>")}
    assert granted("LaterCaller") == {
        ("sagemaker:InvokeEndpointAsync", "<LaterEndpoint>"),
        ("s3:ListBucket", "<LaterBucket.Arn>"),
        *((action, "<LaterBucket.Arn>/inputs/*") for action in ("s3:PutObject", "s3:AbortMultipartUpload")),
        *(("s3:GetObject", f"<LaterBucket.Arn>/{prefix}/*") for prefix in ("outputs", "failures")),
    }


def test_fargate_admits_only_those_granted_even_from_another_stack(synthesis):
    def properties(stack, kind):
        resources = synthesis["templates"][stack]["Resources"].values()
        return [resource["Properties"] for resource in resources if resource["Type"] == f"AWS::EC2::{kind}"]

    assert not any("SecurityGroupIngress" in group for group in properties("users", "SecurityGroup"))
    assert [rule["ToPort"] for rule in properties("users", "SecurityGroupIngress")] == [8080]
    [rule] = properties("users-caller", "SecurityGroupIngress")
    assert rule["ToPort"] == 80
    assert "LoadBalancerSecurityGroup" in json.dumps(rule["GroupId"])
    assert "Caller" in json.dumps(rule["SourceSecurityGroupId"])


@pytest.mark.parametrize("number", range(len(REFUSALS)), ids=[words for *_, words in REFUSALS])
def test_a_construct_refuses_what_would_fail_on_aws(number, synthesis):
    assert REFUSALS[number][2] in synthesis["refusals"][number]


def test_a_tag_is_refused_among_tokens_too(synthesis):
    assert "@sha256:DIGEST" in synthesis["refusal_of_tag"]


def test_without_the_cdk_the_error_gives_the_command(workspace):
    done = subprocess.run(
        [sys.executable, "-S", "-c", "import emberlet_cdk"],
        cwd=workspace / "lambda",
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    requirement = (workspace / "lambda/requirements.txt").read_text().split()[0]
    assert done.stderr.rstrip().endswith(f"pip install '{requirement}'")
