"""Gives an update a share of the traffic first, by each service's own means, and has the alarms roll it back."""

from collections.abc import Mapping
from typing import NamedTuple, cast

from aws_cdk import Duration, aws_cloudwatch, aws_codedeploy, aws_ecs, aws_iam, aws_lambda
from aws_cdk import aws_elasticloadbalancingv2 as balancing
from aws_cdk.aws_sagemaker import CfnEndpoint
from constructs import Construct

from emberlet_cdk._arguments import check_choice, check_range
from emberlet_cdk._storage import allow

MINUTES = (5, 10, 15, 30, 60)
_WATCHED = ("PredictionErrorAlarm", "PlatformErrorAlarm", "LatencyAlarm")

Alarms = Mapping[str, aws_cloudwatch.Alarm]


class Canary(NamedTuple):
    percent: int
    minutes: int


def canary_of(percent: int | None, minutes: int, choices: tuple[int, ...] = MINUTES) -> Canary | None:
    if percent is None:
        return None
    check_range("canary_percent", percent, 1, 50)
    check_choice("canary_minutes", minutes, choices)
    return Canary(percent, minutes)


def shift_alias(scope: Construct, canary: Canary, alarms: Alarms, alias: aws_lambda.Alias, function_arn: str) -> None:
    shifting = ["lambda:GetAlias", "lambda:GetProvisionedConcurrencyConfig", "lambda:UpdateAlias"]
    statements = [
        aws_iam.PolicyStatement(actions=shifting, resources=[function_arn, f"{function_arn}:*"]),
        aws_iam.PolicyStatement(actions=["cloudwatch:DescribeAlarms"], resources=["*"]),
    ]
    role = aws_iam.Role(
        scope,
        "CanaryRole",
        assumed_by=aws_iam.ServicePrincipal("codedeploy.amazonaws.com"),
        inline_policies={"Shift": aws_iam.PolicyDocument(statements=statements)},
    )
    routing = aws_codedeploy.TimeBasedCanaryTrafficRouting(
        percentage=canary.percent, interval=Duration.minutes(canary.minutes)
    )
    aws_codedeploy.LambdaDeploymentGroup(
        scope,
        "CanaryGroup",
        alias=alias,
        deployment_config=aws_codedeploy.LambdaDeploymentConfig(scope, "CanaryConfig", traffic_routing=routing),
        alarms=[alarms[name] for name in _WATCHED],
        auto_rollback=aws_codedeploy.AutoRollbackConfig(stopped_deployment=True),
        role=role.without_policy_updates(),  # or it would get rights over every function
    )


def shift_instances(canary: Canary, alarms: Alarms, endpoint: CfnEndpoint, role: aws_iam.Role) -> None:
    allow(role, ["cloudwatch:DescribeAlarms"], "*")
    routing = CfnEndpoint.TrafficRoutingConfigProperty(
        type="CANARY",
        canary_size=CfnEndpoint.CapacitySizeProperty(type="CAPACITY_PERCENT", value=canary.percent),
        wait_interval_in_seconds=canary.minutes * 60,
    )
    endpoint.deployment_config = CfnEndpoint.DeploymentConfigProperty(
        blue_green_update_policy=CfnEndpoint.BlueGreenUpdatePolicyProperty(traffic_routing_configuration=routing),
        auto_rollback_configuration=CfnEndpoint.AutoRollbackConfigProperty(
            alarms=[CfnEndpoint.AlarmProperty(alarm_name=alarms[name].alarm_name) for name in _WATCHED]
        ),
    )


def shift_tasks(
    scope: Construct,
    canary: Canary,
    alarms: Alarms,
    service: aws_ecs.FargateService,
    listener: balancing.ApplicationListener,
    groups: tuple[balancing.ApplicationTargetGroup, balancing.ApplicationTargetGroup],
) -> None:
    """Each update starts in the idle one of `groups`, and ECS moves the rule's weights."""
    first, second = groups
    weights = [
        balancing.WeightedTargetGroup(target_group=first, weight=1),
        balancing.WeightedTargetGroup(target_group=second, weight=0),
    ]
    rule = balancing.ApplicationListenerRule(
        scope,
        "CanaryRule",
        listener=listener,
        priority=1,
        conditions=[balancing.ListenerCondition.path_patterns(["/*"])],
        action=balancing.ListenerAction.weighted_forward(weights),
    )
    policy = aws_iam.ManagedPolicy.from_aws_managed_policy_name("AmazonECSInfrastructureRolePolicyForLoadBalancers")
    role = aws_iam.Role(
        scope, "CanaryRole", assumed_by=aws_iam.ServicePrincipal("ecs.amazonaws.com"), managed_policies=[policy]
    )
    # The service was made before the alarms and the listener, which these need.
    override = cast(aws_ecs.CfnService, service.node.default_child).add_property_override
    override(
        "DeploymentConfiguration",
        {
            "Strategy": "CANARY",
            "CanaryConfiguration": {"CanaryPercent": canary.percent, "CanaryBakeTimeInMinutes": canary.minutes},
            "BakeTimeInMinutes": 0,  # after the rest of the traffic has moved
            "Alarms": {"AlarmNames": [alarms[name].alarm_name for name in _WATCHED], "Enable": True, "Rollback": True},
        },
    )
    override(
        "LoadBalancers.0.AdvancedConfiguration",
        {
            "AlternateTargetGroupArn": second.target_group_arn,
            "ProductionListenerRule": rule.listener_rule_arn,
            "RoleArn": role.role_arn,
        },
    )
