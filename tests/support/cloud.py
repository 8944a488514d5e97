"""An AWS account on loopback: moto, with what it lacks added in front.

moto has a stack's life, events and tags, but cannot evaluate these templates or update what they make. So the front
expands each with SAM's translator, checks it as AWS would, works out the changes, and makes in moto the resources that
the commands use. It also checks signatures, and passes predictions to a real server.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

import botocore.session
import httpx
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError
from botocore.validate import validate_parameters
from samtranslator.translator.transform import transform

from infrastructure.cloudformation import Refused, Stack

_PAGE = 4  # so that every list is paged
_SESSION = botocore.session.Session()


@cache
def client(service, url):
    return _SESSION.create_client(service, "us-east-1", endpoint_url=url)


@dataclass
class Version:
    """A stack as a change set would leave it."""

    name: str
    text: str
    parameters: dict
    evaluated: Stack
    made: dict = field(default_factory=dict)  # physical ids
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def __getitem__(self, resource):
        return self.evaluated[resource]

    @property
    def variables(self):
        if "Function" in self.evaluated.resources:
            return self["Function"]["Environment"]["Variables"]
        if "Model" in self.evaluated.resources:
            return self["Model"]["PrimaryContainer"]["Environment"]
        return {
            each["Name"]: each["Value"] for each in self["TaskDefinition"]["ContainerDefinitions"][0]["Environment"]
        }

    def fill(self, value):
        """Puts physical ids in the place of references."""
        return json.loads(re.sub(r"<(\w+)[.\w]*>", lambda found: self.made.get(found[1], found[1]), json.dumps(value)))


@dataclass
class Cloud:
    moto_url: str
    endpoint_url: str = ""  # what a stack gives as its Url
    server_url: str = ""  # where predictions go, unless the stack has the variable BROKEN
    calls: list = field(default_factory=list)  # CloudFormation's actions, and `predict`
    denied: set = field(default_factory=set)
    throttles: int = 0  # how often each action is throttled before it is first answered
    refusals: list = field(default_factory=list)  # DescribeEvents' events, for which the next change set fails
    failures: list = field(default_factory=list)  # (resource, reason) events that the next execution ends in
    history: list = field(default_factory=list)  # each Version that was executed
    invocation: dict = field(default_factory=dict)  # the headers of the last prediction
    _proposed: dict = field(default_factory=dict)
    _deployed: dict = field(default_factory=dict)
    _failed: list = field(default_factory=list)

    @property
    def live(self):
        return self.history[-1]

    def client(self, service):
        return client(service, self.moto_url)

    def answer(self, request):
        if request.path.startswith(("/invocations", "/predictions/", "/endpoints/", "/v1/", "/v2/")):
            return self._predict(request)
        form = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        self.calls.append(action := form.pop("Action"))
        if action in self.denied:
            return _error(403, "AccessDenied", f"User: tester is not authorized to perform: cloudformation:{action}")
        if self.calls.count(action) <= self.throttles:
            return _error(400, "Throttling", "Rate exceeded")
        del form["Version"]
        start = int(form.pop("NextToken", 0))
        try:
            result = getattr(self, f"_{botocore.xform_name(action)}", lambda form: self._moto(action, form))(form)
        except ClientError as error:
            return _error(400, error.response["Error"]["Code"], error.response["Error"]["Message"])
        except Refused as error:
            return _error(400, "ValidationError", str(error))
        for key in result.keys() & {"Changes", "OperationEvents", "StackEvents", "StackResourceSummaries", "Stacks"}:
            more = {"NextToken": str(start + _PAGE)} if len(result[key]) > start + _PAGE else {}
            result |= {key: result[key][start : start + _PAGE], **more}
        return 200, {}, _xml({f"{action}Response": {f"{action}Result": result}}).encode()

    def serve(self, path, body, headers):
        if self.history and "BROKEN" in self.live.variables:
            return 500, {"Content-Type": "text/plain"}, b"\x1b[2Jout of order"
        reply = httpx.post(self.server_url + path, content=body, headers=headers, trust_env=False, verify=False)
        return reply.status_code, {"Content-Type": reply.headers["content-type"]}, reply.content

    def _moto(self, action, arguments):
        result = getattr(self.client("cloudformation"), botocore.xform_name(action))(**arguments)
        return {key: value for key, value in result.items() if key != "ResponseMetadata"}

    def _create_change_set(self, form):
        text = form["TemplateBody"]
        assert len(text) <= 51_200
        given = {form[key]: form[key.replace("Key", "Value")] for key in form if key.endswith("ParameterKey")}
        template = json.loads(text)
        lists = {name for name, rule in template["Parameters"].items() if rule["Type"].startswith("List")}
        values = given | {name: given[name].split(",") for name in lists}
        evaluated = Stack(transform(template, dict(values), None), values)
        tags = [{"Key": form[key], "Value": form[key[:-3] + "Value"]} for key in form if re.match(r"Tags.*Key", key)]
        kept = {key: form[key] for key in ("StackName", "ChangeSetName", "ChangeSetType")}
        empty = json.dumps({"Description": form["ChangeSetName"], "Resources": {}})
        made = self._moto("CreateChangeSet", kept | {"TemplateBody": empty, "Tags": tags})
        self._proposed[made["Id"]], self._failed = Version(form["StackName"], text, given, evaluated), []
        return made

    def _describe_change_set(self, form):
        found, after = self._moto("DescribeChangeSet", form), self._proposed[form["ChangeSetName"]]
        before = self._deployed.get(after.name)
        old, new = before.evaluated.resources if before else {}, after.evaluated.resources
        changed = {name for name in old | new if old.get(name) != new.get(name)}
        changed |= {name for name in new if after.evaluated.comes_after(name) & changed & {"Model", "TaskDefinition"}}
        changes = [
            {
                "Action": "Add" if name not in old else "Modify" if name in new else "Remove",
                "LogicalResourceId": name,
                "ResourceType": (old | new)[name]["Type"],
            }
            for name in sorted(changed)
        ]
        found |= {"Changes": [{"ResourceChange": each} for each in changes], "Status": "CREATE_COMPLETE"}
        if self.refusals:
            return found | {"Status": "FAILED", "StatusReason": "The following hook(s)/validation failed"}
        if before and (before.text, before.parameters) == (after.text, after.parameters):
            return found | {"Status": "FAILED", "StatusReason": "No updates are to be performed."}
        return found

    def _describe_events(self, form):
        assert form["ChangeSetName"] in self._proposed
        result = {"OperationEvents": self.refusals}
        model = self.client("cloudformation").meta.service_model
        validate_parameters(result, model.operation_model("DescribeEvents").output_shape)
        return result

    def _execute_change_set(self, form):
        after = self._proposed[form["ChangeSetName"]]
        self._failed, self.failures = [(after, *failure) for failure in self.failures], []
        if not self._failed:
            self._change(self._deployed.get(after.name), after)
            self._deployed[after.name] = after
            self.history.append(after)
        return self._moto("ExecuteChangeSet", form)

    def _delete_stack(self, form):
        self._change(self._deployed.pop(_name_in(form), None), None)
        return self._moto("DeleteStack", form)

    def _get_template(self, form):
        return {"TemplateBody": self._deployed[_name_in(form)].text}

    def _list_stack_resources(self, form):
        version = self._deployed[_name_in(form)]
        rows = [
            {"LogicalResourceId": name, "PhysicalResourceId": version.made[name], "ResourceType": resource["Type"]}
            for name, resource in version.evaluated.resources.items()
        ]
        return {"StackResourceSummaries": rows}

    def _describe_stacks(self, form):
        stacks = self._moto("DescribeStacks", form)["Stacks"]
        for stack in stacks:
            version = self._deployed.get(stack["StackName"])
            if self._failed:
                stack["StackStatus"] = "UPDATE_ROLLBACK_COMPLETE" if version else "DELETE_COMPLETE"
            if version:
                outputs = version.fill(version.evaluated.outputs)
                if "Url" in outputs:
                    outputs["Url"] = self.endpoint_url
                stack["Outputs"] = [{"OutputKey": key, "OutputValue": value} for key, value in outputs.items()]
                pairs = version.parameters.items()
                stack["Parameters"] = [{"ParameterKey": key, "ParameterValue": value} for key, value in pairs]
                stack["LastUpdatedTime"] = version.at
        return {"Stacks": [stack for stack in stacks if form or stack["StackStatus"] != "DELETE_COMPLETE"]}

    def _describe_stack_events(self, form):
        failures = [
            {
                "EventId": f"failure-{name}",
                "LogicalResourceId": name,
                "PhysicalResourceId": f"emberlet-{name}",
                "ResourceType": version.evaluated.resources[name]["Type"],
                "ResourceStatus": "CREATE_FAILED" if reason else "CREATE_COMPLETE",
                "ResourceStatusReason": reason,
                "Timestamp": version.at,
            }
            for version, name, reason in reversed(self._failed)
        ]
        return {"StackEvents": failures + self._moto("DescribeStackEvents", form)["StackEvents"]}

    def _change(self, before, after):
        had, wanted = before.made if before else {}, after.evaluated.resources if after else {}
        if "ApiKey" in had.keys() - wanted:
            self.client("secretsmanager").delete_secret(SecretId=had["ApiKey"], ForceDeleteWithoutRecovery=True)
        for name in sorted(wanted, key=lambda name: name.endswith("Alarm")):
            after.made[name] = had.get(name) or self._make(after, name, wanted[name]["Type"])

    def _make(self, version, name, kind):
        physical = f"{version.name}-{name}-{len(self.history)}"
        match kind.removeprefix("AWS::"):
            case "S3::Bucket":
                self.client("s3").create_bucket(Bucket=(physical := physical.lower()))
            case "SQS::Queue":
                return self.client("sqs").create_queue(QueueName=physical)["QueueUrl"]
            case "Logs::LogGroup":
                self.client("logs").create_log_group(logGroupName=physical)
            case "SecretsManager::Secret":
                secrets = self.client("secretsmanager")
                key = secrets.get_random_password(ExcludePunctuation=True)["RandomPassword"]
                return secrets.create_secret(Name=physical, SecretString=key)["ARN"]
            case "CloudWatch::Alarm":
                alarm = version.fill(version[name])
                same = ("AlarmDescription", "Namespace", "MetricName", "Dimensions", "ComparisonOperator")
                self.client("cloudwatch").put_metric_alarm(
                    AlarmName=physical, EvaluationPeriods=1, Threshold=0, **{k: alarm[k] for k in same if k in alarm}
                )
            case "SageMaker::Endpoint":
                return version.name
            case "ElasticLoadBalancingV2::LoadBalancer":
                return "127.0.0.1"
        return physical

    def _predict(self, request):
        self.calls.append("predict")
        self.invocation = headers = {name.lower(): value for name, value in request.headers.items()}
        resources = self.live.evaluated.resources if self.history else {}  # with no stack, it is a function URL
        service = "sagemaker" if "Endpoint" in resources else "execute-api" if "Api" in resources else "lambda"
        is_open = "Service" in resources or (
            "FunctionUrl" in resources and self.live["FunctionUrl"]["AuthType"] == "NONE"
        )
        if not (is_open or _is_signed(request, headers, service)):
            return 403, {}, b'{"Message": "Forbidden"}'
        body, s3 = request.body, self.client("s3")
        if place := headers.get("x-amzn-sagemaker-inputlocation"):
            bucket, key = place.split("/", 3)[2:]
            body = s3.get_object(Bucket=bucket, Key=key)["Body"].read()
            headers = headers | {"content-type": headers["x-amzn-sagemaker-content-type"], "accept": "*/*"}
        forwarded = ("content-type", "accept", "x-api-key", "x-amzn-sagemaker-custom-attributes")
        path = "/invocations" if request.path.startswith("/endpoints/") else request.path
        status, kind, body = self.serve(path, body, {name: headers[name] for name in forwarded if name in headers})
        if place:
            s3.put_object(Bucket=bucket, Key="outputs/1.out", Body=body, ContentType="application/json")
            places = {
                f"X-Amzn-SageMaker-{kind}Location": f"s3://{bucket}/{kind.lower()}s/1.out"
                for kind in ("Output", "Failure")
            }
            return 202, places, b"{}"
        if service == "sagemaker" and status >= 400:
            return 424, {"x-amzn-ErrorType": "ModelError"}, json.dumps({"Message": body.decode()}).encode()
        return status, kind, body


def _name_in(form):
    with suppress(IndexError):
        return form["StackName"].split("/")[1]
    return form["StackName"]


def _is_signed(request, headers, service):
    found = re.search(r"SignedHeaders=([^,]+), ?Signature=(\w+)", headers.get("authorization", ""))
    if not found:
        return False
    signed = {name: headers[name] for name in found[1].split(";")}
    again = AWSRequest("POST", f"http://{headers['host']}{request.path}", signed, request.body)
    again.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("testing", "testing"), service, "us-east-1")
    return signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again) == found[2]


def _xml(value):
    if isinstance(value, dict):
        return "".join(f"<{key}>{_xml(each)}</{key}>" for key, each in value.items())
    if isinstance(value, list):
        return "".join(f"<member>{_xml(each)}</member>" for each in value)
    return value.isoformat() if isinstance(value, datetime) else escape(str(value))


def _error(status, code, message):
    return status, {}, _xml({"ErrorResponse": {"Error": {"Code": code, "Message": message}}}).encode()
