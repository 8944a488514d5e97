"""The manual's IAM policy against the resources that the templates make. Each test of a command checks its calls."""

import json
import re
from fnmatch import fnmatchcase

import pytest
from cfnlint.data import AdditionalSpecs
from cfnlint.helpers import load_resource
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER
from samtranslator.translator.transform import transform

from emberlet_packager.targets import TARGETS
from emberlet_packager.templates import load_template
from support import policy

# CloudFormation's schemas list these for properties that the templates never set.
FOR_OTHER_FEATURES = re.compile(
    "(cognito-idp|elasticfilesystem|firehose|kms|s3files|s3tables):.*|iam:.*PermissionsBoundary"
    "|codedeploy:RegisterOnPremisesInstance|ecs:(PutAccountSetting.*|PutClusterCapacityProviders|UpdateClusterSettings)"
)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_policy_has_the_rights_that_cloudformation_needs_for_each_resource(target):
    template = transform(load_template(target), {"ImageUri": "image", "CanaryPercent": "10"}, None)
    needed = {
        action
        for resource in template["Resources"].values()
        for name, handler in PROVIDER_SCHEMA_MANAGER.get_resource_schema("us-east-1", resource["Type"])
        .schema["handlers"]
        .items()
        if name != "list"
        for action in handler["permissions"]
    }
    assert "iam:CreateRole" in needed
    assert not [action for action in needed if not (FOR_OTHER_FEATURES.fullmatch(action) or policy.allows(action))]


def test_the_policy_can_be_pasted_and_names_real_actions():
    assert len(json.dumps(policy.POLICY, separators=(",", ":"))) <= 6144
    services = load_resource(AdditionalSpecs, "Policies.json")
    for statement in policy.POLICY["Statement"]:
        for service, pattern in (action.lower().split(":") for action in policy.listed(statement["Action"])):
            assert any(fnmatchcase(name.lower(), pattern) for name in services[service]["Actions"]), pattern


def test_the_policy_lets_signed_requests_through():
    assert policy.allows("execute-api:Invoke", "arn:aws:execute-api:R:A:api/$default/POST/invocations")
    for action in ("lambda:InvokeFunctionUrl", "lambda:InvokeFunction"):
        assert policy.allows(action, "arn:aws:lambda:R:A:function:emberlet-m-lambda-Function-1:live")
    assert not policy.allows("s3:GetObject", "arn:aws:s3:::payroll/all")
