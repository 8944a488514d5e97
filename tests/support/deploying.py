"""Runs the commands for AWS in this process, against a Cloud, and holds each call to the manual's policy."""

import io
import json
from types import SimpleNamespace

import boto3
import botocore.loaders
import botocore.session
from botocore.awsrequest import AWSResponse
from botocore.validate import validate_parameters

from emberlet.cli import main
from support import policy
from support.cloud import Cloud
from support.models import DOUBLE

MODEL = {
    "model.onnx": DOUBLE,
    "row.json": "[1, 2, 3]",
    "row.out.json": "[2, 4, 6]",
    "emberlet.toml": '[[samples]]\ninput = "row.json"\nexpect = "row.out.json"\n',
}

_LOADER = botocore.loaders.create_loader()  # reading the service models is most of a command's time


class Commands(Cloud):
    def __init__(self, account, monkeypatch, capfd):
        super().__init__(account.moto.url, server_url=account.server.url)
        self.ecr, self.base, self.model = account.ecr, account.base, account.model
        self.image, self.other_image = account.images
        self.needs, self._monkeypatch, self._capfd = set(), monkeypatch, capfd
        self._replies = {}
        self.reply("service-quotas", "ListServiceQuotas", {"Quotas": []})
        self.reply("sagemaker", "DescribeEndpoint", {"ProductionVariants": [{"VariantName": "AllTraffic"}]})

    def reply(self, service, operation, *replies):
        """Answers in moto's place, in turn and then again. A reply must fit the service's model; text is an error."""
        session = botocore.session.Session()
        session.register_component("data_loader", _LOADER)
        shape = session.get_service_model(service).operation_model(operation).output_shape
        for key, value in (item for reply in replies if isinstance(reply, dict) for item in reply.items()):
            validate_parameters(value, shape.members[key])
        self._replies[operation] = list(replies)

    def run(self, *arguments, more=None, status=0, input=""):
        self._capfd.readouterr()
        with self._monkeypatch.context() as patch:
            for name, value in (self.env | (more or {})).items():
                patch.setenv(name, value)
            patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(input.encode())))
            patch.setattr(boto3, "Session", self._session)
            patch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
            for module in ("endpoint", "logs", "stack"):
                patch.setattr(f"emberlet_packager.deploy.{module}._POLL_SECONDS", 0)
            found = main(list(map(str, arguments)))
        stdout, stderr = self._capfd.readouterr()
        assert found == status, f"exit {found}\n{stdout}\n{stderr}"
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def deploy(self, target, *flags, **options):
        """With an image that is there already, and no check."""
        sample = ["--sample", self.model / "row.json"]
        return self.run("deploy", "--name", "m", "--target", target, "--image", self.image, *sample, *flags, **options)

    def stacks(self):
        found = self.client("cloudformation").describe_stacks()["Stacks"]
        return [stack["StackName"] for stack in found if stack["StackStatus"] != "DELETE_COMPLETE"]

    def repositories(self):
        return [found["repositoryName"] for found in self.client("ecr").describe_repositories()["repositories"]]

    def _session(self, **options):
        core = botocore.session.Session()
        core.register_component("data_loader", _LOADER)
        core.register("provide-client-params", self._note)
        core.register("before-send", self._scripted)
        return boto3.session.Session(botocore_session=core, **options)

    def _note(self, params, model, **_):
        self.needs.add(policy.need_of(model.service_model.service_name, model.name, params))

    def _scripted(self, request, event_name, **_):
        if not (replies := self._replies.get(event_name.rpartition(".")[2])):
            return None
        replies.append(reply := replies.pop(0))
        is_error = isinstance(reply, str)
        body = json.dumps({"__type": reply, "message": reply} if is_error else reply).encode()
        headers = {"x-amzn-errortype": reply} if is_error else {}
        return AWSResponse(request.url, 400 if is_error else 200, headers, SimpleNamespace(stream=lambda: [body]))
