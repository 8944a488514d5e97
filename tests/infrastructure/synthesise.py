"""Synthesises everything that the CDK tests look at, in one process, since starting the CDK takes seconds.

python synthesise.py RESULT_FILE APP_FOLDER...
"""

import json
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import aws_cdk as cdk
from aws_cdk import aws_ec2, aws_ecr, aws_iam, aws_logs, aws_sns
from cdk_nag import AwsSolutionsChecks
from variants import CALLERS, IMAGE, NETWORK, NEXT_IMAGE, REFUSALS, REQUIRED, STACK, VARIANTS, target_of

from emberlet_cdk import FargateEndpoint, LambdaEndpoint, SageMakerEndpoint

CONSTRUCTS = {"lambda": LambdaEndpoint, "sagemaker": SageMakerEndpoint, "fargate": FargateEndpoint}


def endpoint(stack, target, arguments, id="X"):
    """Takes plain values where a construct takes objects."""
    arguments = REQUIRED | arguments
    if arn := arguments.pop("alarm_topic_arn", None):
        arguments["alarm_topic"] = aws_sns.Topic.from_topic_arn(stack, f"{id}Topic", arn)
    if days := arguments.pop("log_retention_days", None):
        arguments["log_retention"] = {7: aws_logs.RetentionDays.ONE_WEEK}[days]
    if (vpc_id := arguments.pop("vpc_id", None)) and target == "fargate":
        outer = arguments.pop("public_subnet_ids", arguments["subnet_ids"])
        arguments["vpc"] = aws_ec2.Vpc.from_vpc_attributes(
            stack,
            f"{id}Vpc",
            vpc_id=vpc_id,
            availability_zones=["a", "b"],
            private_subnet_ids=arguments.pop("subnet_ids"),
            private_subnet_route_table_ids=["rtb-1", "rtb-2"],
            public_subnet_ids=outer,
            public_subnet_route_table_ids=["rtb-3", "rtb-4"],
        )
        arguments["subnets"] = aws_ec2.SubnetSelection(subnet_type=aws_ec2.SubnetType.PRIVATE_WITH_EGRESS)
    return CONSTRUCTS[target](stack, id, **arguments)


def add_users_stack(app):
    """Several endpoints side by side, with an image from the stack's own repository, and a caller for each."""
    stack = cdk.Stack(app, "users")
    image = {"image_uri": aws_ecr.Repository(stack, "Images").repository_uri_for_digest(IMAGE.partition("@")[2])}
    for id, target, arguments in [
        ("Url", "lambda", {}),
        ("Api", "lambda", {"endpoint": "http-api"}),
        ("Open", "lambda", {"public": True}),
        ("Live", "sagemaker", {}),
        ("Later", "sagemaker", {"mode": "asynchronous"}),
    ]:
        caller = aws_iam.Role(stack, f"{id}Caller", assumed_by=aws_iam.AccountRootPrincipal())
        endpoint(stack, target, arguments | image, id).grant_invoke(caller)
    service = endpoint(stack, "fargate", NETWORK | image, "Tasks")
    elsewhere = cdk.Stack(app, "users-caller")
    service.grant_invoke(aws_ec2.SecurityGroup(elsewhere, "Caller", vpc=service.service.cluster.vpc))
    cdk.CfnOutput(elsewhere, "Url", value=service.url)


def refusal(stack, id, target, arguments):
    try:
        endpoint(stack, target, arguments, id)
    except ValueError as error:
        return str(error)
    return "accepted"


def findings(stack):
    report = AwsSolutionsChecks().validate_scope(stack)
    return [
        [violation.rule_name, resource.construct_path]
        for violation in report.violations
        for resource in violation.violating_resources
    ]


def main(result_file, *app_folders):
    app = cdk.App()
    stacks = {variant: cdk.Stack(app, variant) for variant in VARIANTS}
    for variant, stack in stacks.items():
        named = {"endpoint_name": STACK} if target_of(variant) == "sagemaker" else {}
        endpoint(stack, target_of(variant), VARIANTS[variant] | named)
    endpoint(cdk.Stack(app, "lambda-next"), "lambda", {"image_uri": NEXT_IMAGE})
    add_users_stack(app)
    templates = {stack.stack_name: stack.template for stack in app.synth().stacks}

    for folder in map(Path, app_folders):
        [stack] = runpy.run_path(str(folder / "app.py"), run_name="__main__")["app"].synth().stacks
        templates[f"{folder.name}-app"] = stack.template

    scratch = cdk.Stack(cdk.App(), "refusals")
    tagged = {"image_uri": aws_ecr.Repository(scratch, "Images").repository_uri_for_tag("latest")}
    result = {
        "templates": templates,
        "findings": {variant: findings(stack) for variant, stack in stacks.items()},
        "refusals": [refusal(scratch, f"R{number}", *case[:2]) for number, case in enumerate(REFUSALS)],
        "refusal_of_tag": refusal(scratch, "Tagged", "fargate", NETWORK | CALLERS | tagged),
        "constructs_from": find_spec("emberlet_cdk").origin,
        "has_emberlet": find_spec("emberlet") is not None,
    }
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
