"""What a stack lets its model reach, who may reach it, and how an update takes over."""

import json

import pytest

from emberlet.settings.parsers import secrets
from emberlet_packager.targets import TARGETS
from infrastructure.cloudformation import replaced, sam_stack
from infrastructure.meaning import ALIAS_ARN, rights_of, variables_of
from infrastructure.variants import ACCOUNT, HTTPS, OWN_KEY, PARAMETER, POLICY, SECRET

pytestmark = pytest.mark.slow

ALARMS = ["<PredictionErrorAlarm>", "<PlatformErrorAlarm>", "<LatencyAlarm>"]


def model_rights(stack):
    return rights_of(stack, "TaskRole" if "TaskRole" in stack.resources else "Role")


def gained(target, **changes):
    rights = model_rights(sam_stack(target, **changes)) - model_rights(sam_stack(target))
    return [(right.action, right.resource, json.loads(right.condition)) for right in sorted(rights)]


@pytest.mark.parametrize("target", TARGETS)
def test_secrets_are_named_to_the_runtime_and_only_they_can_be_read(target):
    arns = {"DB_PASSWORD": SECRET, "HF_TOKEN": PARAMETER}
    assert secrets(variables_of(sam_stack(target, secrets=arns))["EMBERLET_SECRETS"]) == arns
    rights = gained(target, secrets=arns)
    assert {right[:2] for right in rights if right[0] != "kms:Decrypt"} == {
        (action, arn) for action in ("secretsmanager:GetSecretValue", "ssm:GetParameter") for arn in arns.values()
    }
    assert [condition for action, _, condition in rights if action == "kms:Decrypt"] == [
        {
            "StringEquals": {f"kms:EncryptionContext:{context}": [SECRET, PARAMETER]},
            "StringLike": {"kms:ViaService": f"{service}.*.amazonaws.com"},
        }
        for service, context in (("ssm", "PARAMETER_ARN"), ("secretsmanager", "SecretARN"))
    ]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("folder", ["", "a/", "a/b=1/c/d/e/"])
def test_a_prefix_grants_nothing_beside_it(target, folder):
    objects = f"arn:aws:s3:::data/{folder}*"
    assert gained(target, read_prefix=f"s3://data/{folder}") == [
        ("s3:GetObject", objects, None),
        ("s3:GetObjectVersion", objects, None),
        ("s3:ListBucket", "arn:aws:s3:::data", {"StringLike": {"s3:prefix": f"{folder}*"}}),
    ]
    assert gained(target, write_prefix=f"s3://data/{folder}") == [
        ("s3:AbortMultipartUpload", objects, None),
        ("s3:PutObject", objects, None),
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_the_cloudwatch_sink_may_write_to_its_namespace(target):
    [right] = [right for right in model_rights(sam_stack(target)) if right.action == "cloudwatch:PutMetricData"]
    assert '"Emberlet"' in right.condition


@pytest.mark.parametrize("variant", ["lambda-public", "fargate-public"])
def test_a_public_stack_makes_a_key_unless_it_is_given_one(variant):
    made, given = sam_stack(variant), sam_stack(variant, **OWN_KEY)
    assert made.outputs["ApiKeyArn"] == "<ApiKey>"
    assert made["ApiKey"]["GenerateSecretString"]["ExcludePunctuation"] == "true"  # a comma would split it
    assert "ApiKey" not in given.resources
    for stack, arn in ((made, "<ApiKey>"), (given, PARAMETER)):
        assert variables_of(stack)["EMBERLET_SECRETS"] == f"EMBERLET_API_KEYS={arn}"
        assert arn in {right.resource for right in model_rights(stack)}


@pytest.mark.parametrize("variant", ["lambda-public", "fargate-public"])
def test_a_secret_whose_name_only_ends_like_the_keys_is_not_the_key(variant):
    stack = sam_stack(variant, secrets={"OLD_EMBERLET_API_KEYS": PARAMETER})
    assert secrets(variables_of(stack)["EMBERLET_SECRETS"].replace("<ApiKey>", SECRET))["EMBERLET_API_KEYS"] == SECRET


@pytest.mark.parametrize("variant", ["lambda-public", "fargate-public"])
def test_a_kept_key_stays_the_same_and_is_not_asked_for(variant):
    public, private = sam_stack(variant), sam_stack(variant, public=False, keep_api_key=True)
    assert private["ApiKey"] == public["ApiKey"]
    assert not {"EMBERLET_SECRETS", "EMBERLET_NEED_API_KEYS"} & variables_of(private).keys()


@pytest.mark.parametrize("change", [{"keep_api_key": True}, {"canary_percent": 10}], ids=str)
def test_what_leaves_the_function_alone_publishes_no_version(change):
    """Lambda would refuse it."""
    before, after = sam_stack("lambda", str), sam_stack("lambda", str, **change)
    assert (before["Function"], before.of_type("Lambda::Version")) == (
        after["Function"],
        after.of_type("Lambda::Version"),
    )


@pytest.mark.parametrize("target", TARGETS)
def test_no_managed_policy_reaches_the_releases(target):
    [right] = model_rights(sam_stack(target, policy_arns=[POLICY])) - model_rights(sam_stack(target))
    assert (right.effect, right.action) == ("Deny", "s3:*")
    assert right.resource == f"arn:aws:s3:::emberlet-releases-{ACCOUNT}-*"


def test_anyone_reaches_a_public_function_only_through_its_url():
    stack = sam_stack("lambda-public")
    assert stack["FunctionUrl"] == {"TargetFunctionArn": ALIAS_ARN, "AuthType": "NONE"}
    everyone = {"FunctionName": ALIAS_ARN, "Principal": "*"}
    assert list(stack.of_type("Lambda::Permission").values()) == [
        everyone | {"Action": "lambda:InvokeFunctionUrl", "FunctionUrlAuthType": "NONE"},
        everyone | {"Action": "lambda:InvokeFunction", "InvokedViaFunctionUrl": "true"},
    ]


def test_a_public_load_balancer_has_only_https_and_shares_no_group_with_the_private_one():
    public = sam_stack("fargate-public", canary_percent=10)
    [listener] = public.of_type("ElasticLoadBalancingV2::Listener").values()
    assert (listener["Protocol"], listener["Port"]) == ("HTTPS", "443")
    assert public.outputs["Url"] == f"https://{HTTPS['domain_name']}/"
    private = sam_stack("fargate-public", canary_percent=10, public=False)
    assert replaced(public, private) >= {"LoadBalancer", "TargetGroup", "CanaryTargetGroup"}


def test_lambdas_canary_exists_only_when_asked_for():
    assert not any("CodeDeploy" in resource["Type"] for resource in sam_stack("lambda").resources.values())
    assert sam_stack("lambda").resources["FunctionAliaslive"]["UpdatePolicy"] == {}
    stack = sam_stack("lambda-canary")
    update = stack.resources["FunctionAliaslive"]["UpdatePolicy"]["CodeDeployLambdaAliasUpdate"]
    group = stack[update["DeploymentGroupName"].strip("<>")]
    routing = stack[group["DeploymentConfigName"].strip("<>")]["TrafficRoutingConfig"]
    assert routing["TimeBasedCanary"] == {"CanaryPercentage": "20", "CanaryInterval": "15"}
    assert [alarm["Name"] for alarm in group["AlarmConfiguration"]["Alarms"]] == ALARMS
    assert "DEPLOYMENT_STOP_ON_ALARM" in group["AutoRollbackConfiguration"]["Events"]


def test_the_alarms_roll_back_sagemakers_and_ecss_canaries():
    config = sam_stack("sagemaker-granted")["Endpoint"]["DeploymentConfig"]
    assert [alarm["AlarmName"] for alarm in config["AutoRollbackConfiguration"]["Alarms"]] == ALARMS
    routing = config["BlueGreenUpdatePolicy"]["TrafficRoutingConfiguration"]
    assert (routing["CanarySize"]["Value"], routing["WaitIntervalInSeconds"]) == ("20", "900")

    config = sam_stack("fargate-canary")["Service"]["DeploymentConfiguration"]
    assert config["Alarms"] == {"AlarmNames": ALARMS, "Enable": "true", "Rollback": "true"}
    assert config["CanaryConfiguration"] == {"CanaryPercent": "20", "CanaryBakeTimeInMinutes": "15"}


@pytest.mark.parametrize(
    ("variant", "name"),
    [("lambda-canary", "FunctionDeploymentGroup"), ("sagemaker-granted", "Endpoint"), ("fargate-canary", "Service")],
)
def test_a_canarys_alarms_come_first(variant, name):
    stack = sam_stack(variant)  # `comes_after` would never end on a circle
    assert stack.comes_after(name) >= {alarm.strip("<>") for alarm in ALARMS}


@pytest.mark.parametrize(
    "change",
    [{"max_instances": 2}, {"max_instances": 9}, {"canary_percent": ""}, {"canary_percent": 5}, {"canary_minutes": 5}],
    ids=str,
)
def test_sagemakers_endpoint_changes_only_with_a_new_configuration(change):
    """A new model has a new name, which replaces the configuration."""
    before, after = sam_stack("sagemaker-granted"), sam_stack("sagemaker-granted", **change)
    assert ("Model" in replaced(before, after)) == (before["Endpoint"] != after["Endpoint"])


def test_the_queue_cannot_use_all_of_a_new_accounts_ten_environments():
    assert sam_stack("lambda-queue")["QueueMapping"]["ScalingConfig"] == {"MaximumConcurrency": "5"}
