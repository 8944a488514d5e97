"""An AWS account on loopback: moto, with what it lacks added in front.

The front expands the SAM transform with AWS's own translator, checks parameters and signatures as AWS would, and
passes predictions to a real server. moto cannot evaluate all of a template or make every resource, so it is given
the evaluated template with the kinds that it can make.
"""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode
from xml.sax.saxutils import escape

import boto3
import httpx
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from samtranslator.translator.transform import transform

MADE_BY_MOTO = re.compile(
    r"AWS::(Lambda::Function|IAM::Role|Logs::LogGroup|S3::Bucket|SQS::Queue|SageMaker::\w+|ECS::Cluster)"
)
_NOTHING = object()


@dataclass
class Cloud:
    moto_url: str
    endpoint_url: str = ""  # what a stack gives as its Url
    server_url: str = ""  # where predictions go
    calls: list = field(default_factory=list)  # CloudFormation's actions, and `predict`
    denied: set = field(default_factory=set)
    failures: list = field(default_factory=list)  # (resource, reason) events that the next execution ends in
    expanded: dict = field(default_factory=dict)  # the last template's resources, evaluated
    invocation: dict = field(default_factory=dict)  # the headers of the last prediction
    _outputs: list = field(default_factory=list)
    _proposed: str = ""
    _deployed: str = ""
    _has_failed: bool = False

    def client(self, service):
        return boto3.client(service, endpoint_url=self.moto_url)

    def answer(self, request):
        if request.path.startswith(("/invocations", "/predictions/", "/endpoints/", "/v1/", "/v2/")):
            return self._predict(request)
        form = dict(parse_qsl(request.body.decode("latin-1"), keep_blank_values=True))
        self.calls.append(action := form["Action"])
        if action in self.denied:
            return _error(403, "AccessDenied", f"User: tester is not authorized to perform: cloudformation:{action}")
        if action == "GetTemplate":  # moto has only the evaluated one
            body = f"<GetTemplateResult><TemplateBody>{escape(self._deployed)}</TemplateBody></GetTemplateResult>"
            return 200, {}, f"<GetTemplateResponse>{body}</GetTemplateResponse>".encode()
        if action == "ExecuteChangeSet":
            self._deployed = self._proposed
        if action == "CreateChangeSet":
            self._proposed = form["TemplateBody"]
            if complaint := self._expand(form):
                return _error(400, "ValidationError", complaint)
            self._has_failed = False
        self._has_failed |= action == "ExecuteChangeSet" and bool(self.failures)
        status, headers, body = self._pass_on(request, urlencode(form).encode())
        if b"No updates are to be performed" in body:  # AWS makes a failed change set, as moto does if the text differs
            form["TemplateBody"] += " "
            status, headers, body = self._pass_on(request, urlencode(form).encode())
        xml = body.decode()
        if action == "DescribeStacks" and re.search("<StackStatus>(CREATE|UPDATE)_COMPLETE", xml):
            xml = self._with_outputs(xml, form["StackName"])
        return status, headers, (self._as_failed(xml) if self._has_failed else xml).encode()

    def _pass_on(self, request, body):
        headers = {name: value for name, value in request.headers.items() if name not in ("Host", "Content-Length")}
        reply = httpx.request(
            request.command,
            self.moto_url + request.path,
            headers=headers,
            content=body,
            timeout=120,
            trust_env=False,
            verify=False,
        )
        kept = {name: value for name, value in reply.headers.items() if name in ("content-type", "etag")}
        return reply.status_code, kept, reply.content

    def _expand(self, form):
        assert len(form["TemplateBody"]) <= 51_200
        template = json.loads(form["TemplateBody"])
        given = {form[key]: form[key.replace("Key", "Value")] for key in form if key.endswith("ParameterKey")}
        for name in given.keys() | template["Parameters"].keys():
            rule = template["Parameters"].get(name)
            if not (rule and name in given and re.fullmatch(rule.get("AllowedPattern", ".*"), given[name])):
                return f"Parameter {name} is unknown, missing or does not match its pattern"
        template = transform(template, dict(given), None)
        evaluate = _Evaluator(template, given)
        self.expanded = evaluate.present(template["Resources"])
        resources = {
            name: {"Type": resource["Type"], "Properties": resource.get("Properties", {})}
            for name, resource in self.expanded.items()
            if MADE_BY_MOTO.fullmatch(resource["Type"])
        }
        if "Bucket" in resources:  # moto would delete it with the stack, whatever its policy
            resources["Bucket"]["DeletionPolicy"] = "Retain"
        self._outputs = list(evaluate.present(template["Outputs"]))
        parameters = {name: {"Type": "String"} for name in given}
        form["TemplateBody"] = json.dumps({"Parameters": parameters, "Resources": resources})
        return None

    def _with_outputs(self, xml, stack):
        """moto works out none for a stack that came from a change set."""
        made = self.client("cloudformation").list_stack_resources(StackName=stack)["StackResourceSummaries"]
        values = {
            f"{each['LogicalResourceId']}Name": each.get("PhysicalResourceId", "").split("/")[-1] for each in made
        }
        values["Url"] = self.endpoint_url
        members = "".join(
            f"<member><OutputKey>{name}</OutputKey><OutputValue>{values.get(name, 'unknown')}</OutputValue></member>"
            for name in self._outputs
        )
        return re.sub("<Outputs ?/>", "", xml).replace("<StackStatus>", f"<Outputs>{members}</Outputs><StackStatus>")

    def _as_failed(self, xml):
        events = "".join(
            f"<member><EventId>failure-{name}</EventId><LogicalResourceId>{name}</LogicalResourceId>"
            f"<ResourceType>{self.expanded[name]['Type']}</ResourceType><PhysicalResourceId>{name}</PhysicalResourceId>"
            f"<ResourceStatus>{'CREATE_FAILED' if reason else 'CREATE_COMPLETE'}</ResourceStatus>"
            f"<ResourceStatusReason>{reason}</ResourceStatusReason><Timestamp>2026-01-01T00:00:00Z</Timestamp></member>"
            for name, reason in reversed(self.failures)
        )
        xml = xml.replace("<StackEvents>", f"<StackEvents>{events}")
        return xml.replace("<StackStatus>CREATE_COMPLETE", "<StackStatus>DELETE_COMPLETE")

    def _predict(self, request):
        self.calls.append("predict")
        self.invocation = headers = {name.lower(): value for name, value in request.headers.items()}
        needs_signature = "LoadBalancer" not in self.expanded
        if needs_signature and not _is_signed(request, headers, self._signed_as()):
            return 403, {}, b'{"Message": "Forbidden"}'
        body, s3 = request.body, self.client("s3")
        if place := headers.get("x-amzn-sagemaker-inputlocation"):
            bucket, key = place.split("/", 3)[2:]
            body = s3.get_object(Bucket=bucket, Key=key)["Body"].read()
            headers = headers | {"content-type": headers["x-amzn-sagemaker-content-type"], "accept": "*/*"}
        forwarded = ("content-type", "accept", "x-api-key", "x-amzn-sagemaker-custom-attributes")
        passed = {name: headers[name] for name in forwarded if name in headers}
        path = "/invocations" if request.path.startswith("/endpoints/") else request.path
        reply = httpx.post(self.server_url + path, content=body, headers=passed, trust_env=False, verify=False)
        if place:
            s3.put_object(Bucket=bucket, Key="outputs/1.out", Body=reply.content, ContentType="application/json")
            places = {
                f"X-Amzn-SageMaker-{kind}Location": f"s3://{bucket}/{kind.lower()}s/1.out"
                for kind in ("Output", "Failure")
            }
            return 202, places, b"{}"
        return reply.status_code, {"Content-Type": reply.headers["content-type"]}, reply.content

    def _signed_as(self):
        return "sagemaker" if "Endpoint" in self.expanded else "execute-api" if "Api" in self.expanded else "lambda"


class _Evaluator:
    """Settles parameters, conditions and mappings, and leaves what refers to resources."""

    def __init__(self, template, parameters):
        self._template, self._parameters = template, parameters

    def present(self, entries):
        wanted = {
            name: each for name, each in entries.items() if "Condition" not in each or self._holds(each["Condition"])
        }
        return {name: {key: self(part) for key, part in each.items()} for name, each in wanted.items()}

    def __call__(self, node):
        if isinstance(node, list):
            return [item for item in map(self, node) if item is not _NOTHING]
        if not isinstance(node, dict):
            return node
        match node:
            case {"Ref": "AWS::NoValue"}:
                return _NOTHING
            case {"Ref": name} if name in self._parameters:
                is_number = self._template["Parameters"][name]["Type"] == "Number"
                return (int if is_number else str)(self._parameters[name])
            case {"Fn::If": [condition, yes, no]}:
                return self(yes if self._holds(condition) else no)
            case {"Fn::FindInMap": [name, row, column]}:
                return self._template["Mappings"][name][str(self(row))][column]
            case {"Fn::Select": [index, {"Fn::Split": [mark, {"Ref": _} as text]}]}:
                return self(text).split(mark)[int(index)]
        return {key: value for key, part in node.items() if (value := self(part)) is not _NOTHING}

    def _holds(self, condition):
        match condition:
            case str(name) | {"Condition": name}:
                return self._holds(self._template["Conditions"][name])
            case {"Fn::Equals": [left, right]}:
                return str(self(left)) == str(self(right))
            case {"Fn::Not": [only]}:
                return not self._holds(only)
            case {"Fn::And": parts}:
                return all(map(self._holds, parts))
        return any(map(self._holds, condition["Fn::Or"]))


def _is_signed(request, headers, service):
    found = re.search(r"SignedHeaders=([^,]+), ?Signature=(\w+)", headers.get("authorization", ""))
    if not found:
        return False
    signed = {name: headers[name] for name in found[1].split(";")}
    again = AWSRequest("POST", f"http://{headers['host']}{request.path}", signed, request.body)
    again.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("testing", "testing"), service, "us-east-1")
    return signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again) == found[2]


def _error(status, code, message):
    return (
        status,
        {},
        f"<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>".encode(),
    )
