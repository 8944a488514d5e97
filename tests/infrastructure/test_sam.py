"""The SAM templates, as CloudFormation would deploy them. test_cdk.py shows that the constructs are the same."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from cfnlint.decode import cfn_yaml

from emberlet.core.errors import UsageError
from emberlet_packager.targets import TARGETS
from emberlet_packager.templates import load_template, with_environment
from infrastructure.cloudformation import Refused, replaced, sam_stack
from infrastructure.meaning import ALIAS_ARN, alarmed_metrics, graphs_of, rights_of, variables_of
from infrastructure.sam_cli import SAM, sam_environment
from infrastructure.variants import (
    HTTPS,
    IMAGE,
    IN_VPC,
    NEXT_IMAGE,
    OWN_KEY,
    PARAMETER,
    POLICY,
    REGION,
    SECRET,
    STACK,
    VARIANTS,
    target_of,
)
from support.tools import ROOT

pytestmark = pytest.mark.slow

INLINE_TEMPLATE_BYTES = 51_200
ACTIONS_WITH_NO_RESOURCE = {"ecr:GetAuthorizationToken", "cloudwatch:PutMetricData", "cloudwatch:DescribeAlarms"}


def path_of(target):
    return ROOT / f"sam/{target}.yaml"


@pytest.mark.parametrize("target", TARGETS)
def test_sam_validates_and_lints_it(target, tmp_path):
    command = [SAM, "validate", "--lint", "--template", path_of(target)]
    done = subprocess.run(
        command, env=sam_environment(tmp_path), cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "is a valid SAM Template" in done.stdout


def test_cfn_lint_accepts_them_as_written_and_as_deploy_sends_them(tmp_path):
    for target in TARGETS:
        sent = json.dumps(with_environment(load_template(target), target, {"GREETING": "hello"}))
        assert max(len(sent), path_of(target).stat().st_size) < INLINE_TEMPLATE_BYTES
        (tmp_path / f"{target}.json").write_text(sent)
    command = [Path(sys.executable).with_name("cfn-lint"), *map(path_of, TARGETS), *tmp_path.glob("*.json")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_short_forms_load_as_cfn_lint_reads_them(target):
    assert load_template(target) == json.loads(json.dumps(cfn_yaml.load(path_of(target))))


@pytest.mark.parametrize("target", TARGETS)
def test_the_variants_reach_every_resource(target):
    stacks = [sam_stack(variant) for variant in VARIANTS if target_of(variant) == target]
    assert {name for stack in stacks for name in stack.resources} >= load_template(target)["Resources"].keys()


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_is_private_unless_made_public(variant):
    stack = sam_stack(variant, **{"public": False} if "public" in VARIANTS[variant] else {})
    assert "*" not in [permission["Principal"] for permission in stack.of_type("Lambda::Permission").values()]
    guards = [
        *(url["AuthType"] for url in stack.of_type("Lambda::Url").values()),
        *(route["AuthorizationType"] for route in stack.of_type("ApiGatewayV2::Route").values()),
        *(balancer["Scheme"] for balancer in stack.of_type("ElasticLoadBalancingV2::LoadBalancer").values()),
    ]
    assert guards == {"lambda": ["AWS_IAM"], "sagemaker": [], "fargate": ["internal"]}[target_of(variant)]
    for bucket in stack.of_type("S3::Bucket").values():
        assert list(bucket["PublicAccessBlockConfiguration"].values()) == ["true"] * 4


def test_tasks_with_public_addresses_admit_only_the_load_balancer():
    stack = sam_stack("fargate-small")
    assert stack["Service"]["NetworkConfiguration"]["AwsvpcConfiguration"]["AssignPublicIp"] == "ENABLED"
    assert "SecurityGroupIngress" not in stack["TaskSecurityGroup"]
    [rule] = stack.of_type("EC2::SecurityGroupIngress").values()
    assert rule["SourceSecurityGroupId"] == "<LoadBalancerSecurityGroup.GroupId>"
    assert [rule["CidrIp"] for rule in stack["LoadBalancerSecurityGroup"]["SecurityGroupIngress"]] == ["10.1.0.0/16"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_roles_have_only_named_actions_on_named_resources(variant):
    stack = sam_stack(variant)
    rights = {right for role in stack.of_type("IAM::Role") for right in rights_of(stack, role)}
    model = stack["TaskRole" if target_of(variant) == "fargate" else "Role"]
    assert model.get("ManagedPolicyArns") == VARIANTS[variant].get("policy_arns")
    assert not any("*" in right.action for right in rights if right.effect == "Allow")
    anywhere = {right.action for right in rights if right.resource == "*"} - ACTIONS_WITH_NO_RESOURCE
    if "secrets" in VARIANTS[variant]:
        anywhere.remove("kms:Decrypt")  # test_access.py checks its conditions
    assert {action.partition(":")[0] for action in anywhere} == (
        {"ec2"} if "security_group_ids" in VARIANTS[variant] else set()
    )
    pulls = {right.resource for right in rights if right.action == "ecr:BatchGetImage"}
    repository = f"arn:aws:ecr:{REGION}:444455556666:repository/team/digits.v2"
    assert pulls == (set() if target_of(variant) == "lambda" else {repository})


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_is_monitored(variant):
    stack = sam_stack(variant, alarm_topic_arn=(topic := f"arn:aws:sns:{REGION}:111122223333:t"), log_retention_days=5)
    assert stack["LogGroup"]["RetentionInDays"] == "5"
    for alarm in ("PredictionErrorAlarm", "PlatformErrorAlarm", "LatencyAlarm"):
        assert stack[alarm]["AlarmActions"] == [topic]
    assert stack.outputs["DashboardUrl"].endswith(f"region={REGION}#dashboards/dashboard/<Dashboard>")


def test_an_asynchronous_endpoint_is_watched_by_metrics_that_aws_publishes_for_it():
    by_endpoint, by_variant = {"EndpointName"}, {"EndpointName", "VariantName"}
    published = {
        "ApproximateBacklogSize": (by_endpoint, {"Average", "Maximum", "Minimum"}),
        "HasBacklogWithoutCapacity": (by_endpoint, {"Average", "Maximum"}),
        "ExpiredRequests": (by_variant, {"Sum"}),
        "InvocationFailures": (by_variant, {"Sum"}),
        "TotalProcessingTime": (by_variant, {"Average", "Maximum", "Minimum", "Sum"}),
    }
    stack = sam_stack("sagemaker-asynchronous")
    used = [*alarmed_metrics(stack), *(metric for graph in graphs_of(stack).values() for metric in graph)]
    used = [metric for metric in used if metric.namespace == "AWS/SageMaker"]
    assert {metric.name for metric in used} == published.keys()
    for metric in used:
        dimensions, statistics = published[metric.name]
        assert (metric.dimensions.keys(), metric.statistic in statistics) == (dimensions, True), metric


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_new_image_replaces_only_what_has_no_fixed_name(variant):
    before, after = sam_stack(variant, str), sam_stack(variant, str, image_uri=NEXT_IMAGE)
    [name] = replaced(before, after)
    assert name.startswith(("FunctionVersion", "Model", "TaskDefinition"))
    assert not after[name].keys() & {"ModelName", "Family"}
    assert all("EndpointConfigName" not in config for config in after.of_type("SageMaker::EndpointConfig").values())
    assert IMAGE not in json.dumps(after.resources)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"memory_mb": 3008},
        {"timeout_seconds": 5},
        {"architecture": "arm64"},
        {"snap_start": True},
        {"bucket_trigger": True},
        {"output_prefix": "s3://results/"},
        {"environment": {"GREETING": "hello"}},
        {"secrets": {"TOKEN": PARAMETER}},
        {"public": True},
        IN_VPC,
        {"canary_percent": 10},
        {"read_prefix": "s3://features/"},
        {"policy_arns": [POLICY]},
        {"endpoint": "http-api"},
        {"queue_trigger": True},
        {"provisioned_concurrency": 1},
        {"log_retention_days": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_version_is_published_exactly_when_the_function_changes(change):
    """With none, the alias would stay on the old settings. With no change to publish, Lambda fails the update."""
    before, after = sam_stack("lambda", str), sam_stack("lambda", str, **change)
    [version] = after.of_type("Lambda::Version")
    assert (version in replaced(before, after)) == (before["Function"] != after["Function"])
    assert after.resources[version]["DeletionPolicy"] == "Delete"


def test_the_longest_values_fit_lambdas_description():
    stack = sam_stack(
        "lambda", name="n" * 64, memory_mb=10_240, timeout_seconds=900, output_prefix=f"s3://aa/{'p' * 119}/"
    )
    assert len(stack["Version"]["Description"]) <= 256


def test_triggers_report_failures_and_cannot_loop():
    stack = sam_stack("lambda-bucket")
    assert stack["QueueMapping"]["FunctionName"] == ALIAS_ARN
    assert stack["QueueMapping"]["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert stack["Queue"]["RedrivePolicy"]["deadLetterTargetArn"] == "<DeadLetterQueue.Arn>"
    [notification] = stack["Bucket"]["NotificationConfiguration"]["QueueConfigurations"]
    assert notification["Filter"]["S3Key"]["Rules"] == [{"Name": "prefix", "Value": "inputs/"}]
    assert variables_of(stack)["EMBERLET_OUTPUT_PREFIX"] == "s3://<Bucket>/outputs/"
    writes = {right[:3:2] for right in rights_of(stack, "Role") if right.action == "s3:PutObject"}
    assert writes == {("Allow", "<Bucket.Arn>/outputs/*"), ("Deny", "<Bucket.Arn>/inputs/*")}


@pytest.mark.parametrize(
    ("variant", "later", "earlier"),
    [
        ("lambda-bucket", "Bucket", {"QueuePolicy"}),
        ("lambda-queue", "QueueMapping", {"Role"}),
        ("sagemaker", "Endpoint", {"Role", "LogGroup"}),
        ("fargate", "Service", {"Listener", "TaskIngress"}),
    ],
)
def test_what_aws_tries_at_creation_is_there_first(variant, later, earlier):
    assert sam_stack(variant).comes_after(later) >= earlier


@pytest.mark.parametrize("variant", ["lambda-bucket", "sagemaker-asynchronous"])
def test_only_the_bucket_outlives_the_stack(variant):
    policies = {name: resource["DeletionPolicy"] for name, resource in sam_stack(variant).resources.items()}
    assert {name: policy for name, policy in policies.items() if policy != "Delete"} == {
        "Bucket": "RetainExceptOnCreate"
    }


def test_sagemaker_logs_to_the_group_that_has_the_retention():
    stack = sam_stack("sagemaker")
    assert stack["Endpoint"]["EndpointName"] == STACK
    assert stack["LogGroup"]["LogGroupName"] == f"/aws/sagemaker/Endpoints/{STACK}"


@pytest.mark.parametrize(
    ("instance_type", "has_gpu"),
    [("ml.g4dn.xlarge", True), ("ml.p5.48xlarge", True), ("ml.c7g.large", False), ("ml.m5.large", False)],
)
def test_only_gpu_instances_get_the_cuda_13_driver(instance_type, has_gpu):
    stack = sam_stack("sagemaker", instance_type=instance_type)
    assert ("InferenceAmiVersion" in stack["EndpointConfig"]["ProductionVariants"][0]) == has_gpu
    assert (variables_of(stack).get("EMBERLET_DEVICE") == "cuda") == has_gpu


@pytest.mark.parametrize("units", load_template("fargate")["Parameters"]["Cpu"]["AllowedValues"])
def test_fargate_passes_on_its_cpu_share(units):
    assert float(variables_of(sam_stack("fargate", cpu=units))["EMBERLET_CPUS"]) == units / 1024


def test_fargates_timeouts_are_in_order():
    stack = sam_stack("fargate", timeout_seconds=load_template("fargate")["Parameters"]["TimeoutSeconds"]["MaxValue"])
    [idle] = stack["LoadBalancer"]["LoadBalancerAttributes"]
    variables = variables_of(stack)
    assert (
        int(variables["EMBERLET_TIMEOUT_SECONDS"]) < int(idle["Value"]) < int(variables["EMBERLET_KEEP_ALIVE_SECONDS"])
    )


@pytest.mark.parametrize(
    ("variant", "change", "words"),
    [
        *((target, {"image_uri": IMAGE.partition("@")[0] + ":latest"}, "not a tag") for target in TARGETS),
        ("lambda", {"name": 'say "hello"'}, "Name must be up to 64"),
        ("lambda", {"snap_start": True, "provisioned_concurrency": 1}, "cannot combine SnapStart"),
        ("lambda", {"output_prefix": "s3://results/*/"}, "must be empty or s3://BUCKET/PREFIX/"),
        ("sagemaker", {"min_instances": 0}, "only for an asynchronous endpoint"),
        ("sagemaker-multi-model", {"model_data_url": ""}, "needs ModelDataUrl"),
        ("fargate", {"allowed_cidr": "everyone"}, "must be an IPv4 range"),
        *((target, {"secrets": {"PASSWORD": "hunter2"}}, "must be NAME=ARN") for target in TARGETS),
        *((target, {"secrets": {"ALL": PARAMETER + "/*"}}, "must be NAME=ARN") for target in TARGETS),
        *((target, {"read_prefix": "s3://features/daily"}, "with the last slash") for target in TARGETS),
        ("lambda", {"secrets": {"PASSWORD": SECRET.removesuffix("-Ab12Cd")}}, "whole ARNs"),
        ("lambda", {"secrets": f"TOKEN={PARAMETER},"}, "must be NAME=ARN"),
        ("sagemaker", OWN_KEY, "no EMBERLET_API_KEYS"),
        ("lambda", {"canary_percent": 0}, "must be empty, or from 1 to 50"),
        ("lambda-api", {"public": True}, "Public needs Endpoint"),
        ("lambda", {"subnet_ids": IN_VPC["subnet_ids"]}, "both SubnetIds and SecurityGroupIds"),
        ("sagemaker-serverless", IN_VPC, "cannot be in a VPC"),
        ("sagemaker-serverless", {"canary_percent": 10}, "serverless endpoint cannot have a canary"),
        ("sagemaker", {"canary_percent": 10}, "MinInstances to be 2 or more"),
        ("fargate", {"public": True}, "Public needs CertificateArn"),
        ("fargate", {"certificate_arn": HTTPS["certificate_arn"]}, "both CertificateArn and DomainName"),
    ],
)
def test_bad_parameters_are_refused(variant, change, words):
    with pytest.raises(Refused, match=words):
        sam_stack(variant, **change)


@pytest.mark.parametrize("target", TARGETS)
def test_a_users_variables_join_a_copy_of_the_template(target):
    added = {"EMBERLET_TIMEOUT_SECONDS": "7", "GREETING": "${not} substituted"}
    assert variables_of(sam_stack(target, environment=added)) == variables_of(sam_stack(target)) | added
    template = load_template(target)
    reordered = with_environment(template, target, dict(reversed(added.items())))
    assert json.dumps(reordered) == json.dumps(with_environment(template, target, added))
    assert template == load_template(target)


@pytest.mark.parametrize(
    ("target", "variable", "words"),
    [
        ("sagemaker", "EMBERLET_API_KEYS", "SageMaker forwards no header"),
        ("lambda", "EMBERLET_OUTPUT_PREFIX", "OutputPrefix grants that too"),
        ("fargate", "EMBERLET_SECRETS", "Secrets grants that too"),
        ("lambda", "AWS_REGION", "Lambda sets it"),
        ("fargate", "EMBERLET_PORT", "port 8080"),
        ("fargate", "EMBERLET_METRICS_NAMESPACE", "would see no metrics"),
        ("fargate", "two words", "cannot name a variable"),
        ("lamda", "GREETING", "did you mean 'lambda'"),
    ],
)
def test_variables_that_would_break_the_stack_are_refused(target, variable, words):
    with pytest.raises(UsageError, match=words):
        with_environment({}, target, {variable: "1"})
