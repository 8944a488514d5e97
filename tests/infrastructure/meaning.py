"""Reads a stack for what it does, whichever of SAM and the CDK spelled it."""

import json
import re
from collections import namedtuple
from copy import deepcopy

from infrastructure.variants import ACCOUNT, REGION

ALIAS_ARN = f"arn:aws:lambda:{REGION}:{ACCOUNT}:function:<Function>:<FunctionAliaslive>"
Metric = namedtuple("Metric", "namespace name dimensions statistic")
Right = namedtuple("Right", "effect action resource principal condition")

# The CDK's names, less the construct's id and the hash, where they are not the templates' own.
_SAM_NAMES = {
    r"Function(Current)?Version.*": "Version",
    "FunctionAliasliveFunctionUrl": "FunctionUrl",
    "FunctionAliasliveinvokefunctionurl": "PublicUrlPermission",
    "FunctionAliasliveinvokefunction": "PublicInvokePermission",
    "CanaryGroup": "FunctionDeploymentGroup",
    "CanaryGroupApplication": "ServerlessDeploymentApplication",
    "ApiDefaultRoute": "ApiRoute",
    "ApiDefaultRouteFunction": "ApiIntegration",
    "ApiDefaultRouteFunctionPermission": "ApiPermission",
    "ApiDefaultStage": "ApiStage",
    r"ScalableTarget(.+)": r"\1",
    "ServiceTaskCountTarget": "ScalableTarget",
    "ServiceTaskCountTargetCpuScaling": "CpuScaling",
    r"TaskDefinition(ExecutionRole.*)": r"\1",
    "LoadBalancerListener": "Listener",
    "LoadBalancerSecurityGroupto.*": "LoadBalancerEgress",
    "TaskSecurityGroupfrom.*": "TaskIngress",
}


def without_hash(name):
    return re.sub(r"[0-9A-F]{8}$", "", name)


def common_name(name):
    name = without_hash(name).removeprefix("X")
    return next((found.expand(new) for old, new in _SAM_NAMES.items() if (found := re.fullmatch(old, name))), name)


def rights_of(stack, role):
    documents = [policy["PolicyDocument"] for policy in stack[role].get("Policies", [])]
    documents += [
        each["PolicyDocument"] for each in stack.of_type("IAM::Policy").values() if f"<{role}>" in each["Roles"]
    ]
    return {right for document in documents for right in _rights(document)}


def variables_of(stack):
    if "Function" in stack.resources:
        return stack["Function"]["Environment"]["Variables"]
    if "Model" in stack.resources:
        return stack["Model"]["PrimaryContainer"]["Environment"]
    [container] = stack["TaskDefinition"]["ContainerDefinitions"]
    return {entry["Name"]: entry["Value"] for entry in container["Environment"]}


def graphs_of(stack):
    """The dashboard's metrics, by the title of their graph."""
    graphs = {}
    for widget in json.loads(stack["Dashboard"]["DashboardBody"])["widgets"]:
        metrics = graphs[widget["properties"]["title"]] = []
        for *words, options in widget["properties"]["metrics"]:
            dimensions = dict(zip(words[2::2], words[3::2], strict=True))
            metrics.append(Metric(*words[:2], dimensions, options.get("stat", "Average")))
    return graphs


def alarmed_metrics(stack):
    for alarm in stack.of_type("CloudWatch::Alarm").values():
        queries = [query["MetricStat"] for query in alarm.get("Metrics", []) if "MetricStat" in query]
        plain = (alarm, alarm.get("Statistic") or alarm.get("ExtendedStatistic"))
        for metric, statistic in [(query["Metric"], query["Stat"]) for query in queries] or [plain]:
            dimensions = {each["Name"]: each["Value"] for each in metric["Dimensions"]}
            yield Metric(metric["Namespace"], metric["MetricName"], dimensions, statistic)


def meaning_of(stack):
    """Every property and policy of every resource, but for the differences of spelling that are named here."""
    resources = {name: deepcopy(each) for name, each in stack.resources.items() if each["Type"] != "AWS::IAM::Policy"}
    for name, resource in resources.items():
        del resource["DependsOn"]  # the order that matters has its own test
        properties = resource["Properties"]
        for key in ("PolicyDocument", "AssumeRolePolicyDocument"):
            if key in properties:
                properties[key] = sorted(_rights(properties[key]))
        if resource["Type"] == "AWS::IAM::Role":
            properties["Policies"] = sorted(rights_of(stack, name))
        _respell(stack, name, properties)
    return _unordered(resources)


def _respell(stack, name, properties):
    match name:
        case "Dashboard":
            properties["DashboardBody"] = graphs_of(stack)
        case "Function" | "Version":
            properties.pop("Description", None)  # each has its own way to have a version published
            _drop(properties, "Tags", [{"Key": "lambda:createdBy", "Value": "SAM"}])
        case "FunctionUrl" if properties.get("Qualifier") == "live":
            del properties["Qualifier"]
            properties["TargetFunctionArn"] = properties["TargetFunctionArn"].replace("<Function.Arn>", ALIAS_ARN)
        case "QueueMapping" if properties["FunctionName"] == "<Function>:live":
            properties["FunctionName"] = ALIAS_ARN
        case "LatencyAlarm" if "Metrics" in properties:
            del next(query for query in properties["Metrics"] if "Expression" in query)["Id"]
        case "TaskDefinition":
            properties.pop("Family", None)  # a generated name
        # The rest are AWS's defaults, which the CDK writes out.
        case "ScalableTarget" if "/aws-service-role/" in properties.get("RoleARN", ""):
            del properties["RoleARN"]
        case "LoadBalancer" | "TargetGroup" | "CanaryTargetGroup":
            attributes = name.removeprefix("Canary") + "Attributes"
            off = [{"Key": f"{key}.enabled", "Value": "false"} for key in ("deletion_protection", "stickiness")]
            properties[attributes] = [each for each in properties[attributes] if each not in off]
        case "Service":
            _drop(properties, "DeploymentController", {"Type": "ECS"})
            _drop(properties, "EnableECSManagedTags", "false")


def _drop(properties, key, value):
    if properties.get(key) == value:
        del properties[key]


def _rights(document):
    def each(value):
        return value if isinstance(value, list) else [value]

    for statement in document["Statement"]:
        assert statement.keys() <= {"Effect", "Action", "Resource", "Principal", "Condition"}
        # A template cannot drop the names from NAME=ARN. They match nothing.
        tests = deepcopy(statement.get("Condition"))
        for key, values in (tests or {}).get("StringEquals", {}).items():
            if key.startswith("kms:EncryptionContext:"):
                values[:] = [value for value in values if not re.fullmatch(r"\w+", value)]
        limits = [json.dumps(limit, sort_keys=True) for limit in (statement.get("Principal"), tests)]
        for action in each(statement["Action"]):
            for resource in each(statement.get("Resource", "")):
                if not re.fullmatch(r"arn:\*:ssm:::variable/\w+", resource):
                    yield Right(statement["Effect"], action, resource, *limits)


def _unordered(node):
    if isinstance(node, list):
        return sorted(map(_unordered, node), key=lambda item: json.dumps(item, sort_keys=True))
    return {key: _unordered(value) for key, value in node.items()} if isinstance(node, dict) else node
