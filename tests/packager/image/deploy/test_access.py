"""Secrets, grants, networks and public addresses."""

import json
import re
import ssl
import sys

import httpx
import pytest
import trustme

from emberlet_packager.deploy.access import ACCESS_PARAMETERS
from emberlet_packager.targets import TARGETS
from emberlet_packager.templates import load_template
from support.aws_lambda import body_of, http_event
from support.bases import tool
from support.deploying import MODEL
from support.ecr import serving
from support.servers import Process, wait_for
from support.tools import free_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]

ARN = "arn:aws:secretsmanager:us-east-1:123456789012:secret:db-AbCdEf"
READS_SECRET = """
    import os
    class Model:
        def load(self): self.length = len(os.environ["PASSWORD"])
        def predict(self, x): return self.length
"""


def key_of(cloud):
    return cloud.client("secretsmanager").get_secret_value(SecretId=cloud.live.made["ApiKey"])["SecretString"]


def test_a_public_function_reads_its_secrets_and_wants_its_key_in_lambdas_emulator(cloud, folder, start):
    model = folder({"handler.py": READS_SECRET, "x.json": "1", "emberlet.toml": '[[samples]]\ninput = "x.json"'})
    arn = cloud.client("secretsmanager").create_secret(Name="db", SecretString="swordfish")["ARN"]
    emulator, port, started = tool("aws-lambda-rie"), free_port(), []

    def serve(path, body, headers):
        if not started:
            addresses = ["--runtime-interface-emulator-address", f"127.0.0.1:{port}"]
            addresses += ["--runtime-api-address", f"127.0.0.1:{free_port()}"]
            command = [emulator, *addresses, sys.executable, "-m", "awslambdaric", "emberlet.aws_lambda.handler"]
            env = cloud.live.fill(cloud.live.variables) | {
                "EMBERLET_MODELS": str(model),
                "AWS_ENDPOINT_URL": cloud.moto_url,
            }
            started.append(start(Process, command, env=env))
            wait_for(lambda: "exec" in started[0].stderr)
        url = f"http://127.0.0.1:{port}/2015-03-31/functions/function/invocations"
        with httpx.Client(transport=httpx.HTTPTransport(retries=5, verify=False), timeout=60) as http:
            reply = http.post(url, json=http_event("url", path, body, headers)).json()
        return reply["statusCode"], {"Content-Type": reply["headers"]["content-type"]}, body_of(reply)

    cloud.serve = serve
    flags = ("--target", "lambda", "--image", cloud.image, "--public", "--secret", f"PASSWORD={arn}", "--yes")
    done = cloud.run("deploy", model, *flags, "--stand-in", "PASSWORD=make-believe")
    assert "The sample was answered" in done.stdout
    assert f"API_KEY=$(aws secretsmanager get-secret-value --secret-id {cloud.live.made['ApiKey']} " in done.stdout
    assert "sigv4" not in done.stdout
    assert cloud.run("invoke", "m", "-", input="1").stdout == "9"
    assert (cloud.invocation["x-api-key"], "authorization" in cloud.invocation) == (key_of(cloud), False)
    assert (
        httpx.post(cloud.endpoint_url + "invocations", content=b"1", trust_env=False, verify=False).status_code == 401
    )

    s3, [bucket] = cloud.client("s3"), cloud.client("s3").list_buckets()["Buckets"]
    items = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket["Name"]).search("Contents")
    records = [s3.get_object(Bucket=bucket["Name"], Key=item["Key"])["Body"].read().decode() for item in items]
    status = cloud.run("status", "m").stdout + cloud.run("status", "m", "--json").stdout
    seen = "".join([done.stdout, done.stderr, status, cloud.live.text, started[0].stdout, started[0].stderr, *records])
    assert not [value for value in (key_of(cloud), "swordfish", "make-believe") if value in seen]
    started[0].process.terminate()
    started[0].process.wait()

    cloud.run("destroy", "m", "--yes")
    assert [each["Name"] for each in cloud.client("secretsmanager").list_secrets()["SecretList"]] == ["db"]


def test_a_key_of_ones_own_is_used_and_a_plain_one_is_not_made_public(cloud):
    cloud.deploy("lambda", "--env", "EMBERLET_API_KEYS=plain", "--yes")
    assert "--unset EMBERLET_API_KEYS" in cloud.deploy("lambda", "--public", status=2).stderr
    arn = cloud.client("secretsmanager").create_secret(Name="emberlet-own", SecretString="one,two\n")["ARN"]
    cloud.deploy("lambda", "--public", "--secret", f"EMBERLET_API_KEYS={arn}", "--yes")
    assert (cloud.invocation["x-api-key"], "ApiKey" in cloud.live.made, "plain" in cloud.live.text) == (
        "one",
        False,
        False,
    )


def test_the_url_closes_before_the_function_loses_its_key(cloud):
    cloud.deploy("lambda", "--yes")
    cloud.deploy("lambda", "--public", "--env", "BROKEN=1", "--yes", status=1)  # as an image too old for a key would
    steps = [(each["FunctionUrl"]["AuthType"], "EMBERLET_SECRETS" in each.variables) for each in cloud.history[1:]]
    assert steps == [("NONE", True), ("AWS_IAM", True), ("AWS_IAM", False)]
    cloud.deploy("lambda", "--image", cloud.other_image, "--public", "--yes")
    assert "--public and --image apart" in cloud.deploy("lambda", "--no-public", "--yes", status=2).stderr


def test_callers_keep_their_key_until_it_is_deleted_on_purpose(cloud):
    cloud.deploy("lambda", "--public", "--yes")
    key = key_of(cloud)
    assert "no longer used, but is kept" in cloud.deploy("lambda", "--no-public", "--yes").stderr
    assert ("x-api-key" in cloud.invocation, "EMBERLET_SECRETS" in cloud.live.variables) == (False, False)
    assert "is up to date" in cloud.deploy("lambda").stdout
    cloud.run("rollback", "m", "--yes")
    assert cloud.invocation["x-api-key"] == key
    cloud.run("rollback", "m", "--to", 2, "--yes")
    assert key_of(cloud) == key
    assert "the API key ends for good" in cloud.deploy("lambda", "--parameter", "KeepApiKey=false", "--yes").stderr
    assert "callers will need the new one" in cloud.run("rollback", "m", "--to", 1, "--dry-run").stdout


def test_a_model_that_needs_its_grant_skips_the_check_and_is_still_tried_and_undone(cloud, folder):
    source = "class Model:\n def load(self): raise OSError('no bucket here')\n def predict(self, x): return x"
    model = folder({"handler.py": source, "x.json": "[1, 2, 3]", "emberlet.toml": '[[samples]]\ninput = "x.json"'})
    command = ("deploy", model, "--target", "lambda", "--image", cloud.image, "--allow-read", "s3://data/", "--yes")
    assert "none of the deployment's access. --no-check skips it" in cloud.run(*command, status=1).stderr
    assert "The sample was answered" in cloud.run(*command, "--no-check").stdout
    assert "Release 1 is live again" in cloud.run(*command, "--no-check", "--env", "BROKEN=1", status=1).stderr


def test_every_call_to_the_releases_bucket_names_its_owner(cloud, monkeypatch):
    owners, note = {}, cloud._note

    def noting(params, model, **_):
        if "Bucket" in params and model.name != "CreateBucket":
            owners.setdefault(model.name, set()).add(params.get("ExpectedBucketOwner"))
        note(params, model)

    monkeypatch.setattr(cloud, "_note", noting)
    s3, place = cloud.client("s3"), {"Bucket": "emberlet-releases-123456789012-us-east-1"}
    s3.create_bucket(**place)
    s3.put_bucket_tagging(**place, Tagging={"TagSet": [{"Key": "team", "Value": "ml"}]})
    cloud.deploy("lambda", "--yes")
    assert [tag["Key"] for tag in s3.get_bucket_tagging(**place)["TagSet"]] == ["made-by", "team"]
    cloud.run("status", "m")
    cloud.run("destroy", "m", "--yes")
    assert owners.keys() >= {"PutObject", "GetObject", "ListObjectsV2", "DeleteObject"}
    assert set().union(*owners.values()) == {"123456789012"}


def test_public_fargate_is_called_at_its_load_balancer_under_its_own_name(cloud, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.example.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "root.pem")
    arn = "arn:aws:acm:us-east-1:123456789012:certificate/12345678-1234-1234-1234-123456789012"
    found = {"Status": "ISSUED", "SubjectAlternativeNames": ["*.example.test"]}
    flags = ("--public", "--certificate", arn, "--yes", "--domain")
    cloud.reply("acm", "DescribeCertificate", {"Certificate": found | {"Status": "PENDING_VALIDATION"}})
    assert "is PENDING_VALIDATION" in cloud.deploy("fargate", *flags, "api.example.test", status=2).stderr
    cloud.reply("acm", "DescribeCertificate", {"Certificate": found})
    assert "not for a.b.example.test" in cloud.deploy("fargate", *flags, "a.b.example.test", status=2).stderr
    with serving(cloud.answer, context) as address:
        cloud.endpoint_url = f"https://api.example.test:{address.partition(':')[2]}/"
        done = cloud.deploy("fargate", *flags, "api.example.test", more={"SSL_CERT_FILE": str(tmp_path / "root.pem")})
        assert "CERTIFICATE_VERIFY_FAILED" in cloud.run("invoke", "m", "-", input="1", status=1).stderr
    assert "The sample was answered" in done.stdout
    assert "point api.example.test at 127.0.0.1" in done.stdout
    assert cloud.invocation.items() >= {"host": "api.example.test", "x-api-key": key_of(cloud)}.items()
    assert cloud.live.parameters["AllowedCidr"] == "0.0.0.0/0"
    assert "AllowedCidr = 172.31.0.0/16" in cloud.deploy("fargate", "--no-public", "--dry-run").stdout


@pytest.mark.parametrize("target", ["lambda", "sagemaker"])
def test_grants_reach_the_role_and_stay_until_they_are_unset(cloud, target):
    policy = "arn:aws:iam::aws:policy/AmazonDynamoDBReadOnlyAccess"
    grants = ("--allow-read", "s3://data/in", "--allow-write", "s3://data/out/", "--policy", policy)
    network = ("--subnets", "subnet-1, subnet-2", "--security-groups", "sg-1")
    cloud.deploy(target, *grants, *network, "--secret", f"DB={ARN}", "--yes")
    cloud.deploy(target, "--secret", f"OTHER={ARN}", "--yes")
    role = json.dumps(cloud.live["Role"])
    assert all(words in role for words in (":data/in/*", ":data/out/*", policy, ARN))
    assert cloud.live.variables["EMBERLET_SECRETS"] == f"DB={ARN},OTHER={ARN}"
    assert cloud.live.parameters["SubnetIds"] == "subnet-1,subnet-2"
    fewer = ("--unset", "DB", "--env", "OTHER=plain", "--unset", "allow-read", "--policy", "")
    assert "The right to a secret goes before" in cloud.deploy(target, *fewer, "--yes").stderr
    role = json.dumps(cloud.live["Role"])
    assert [words in role for words in (":data/in/*", ":data/out/*", policy, ARN)] == [False, True, False, False]


@pytest.mark.parametrize(
    ("target", "flags", "words"),
    [
        ("lambda", ["--secret", "DB=hunter2"], "--secret must be NAME=ARN"),
        ("lambda", ["--env", "db-password=hunter2"], "not 'db-password'"),
        ("lambda", ["--env", "hunter2"], "--env takes NAME=VALUE"),
        ("lambda", ["--secret", f"DB={ARN}", "--env", "DB=hunter2"], "both --env and --secret"),
        ("lambda", ["--secret", f"DB={ARN[:-7]}"], "whole ARNs"),
        ("lambda", ["--secret", f"AWS_REGION={ARN}"], "Lambda sets it"),
        ("lambda", ["--allow-read", "s3://*"], "--allow-read must be s3://BUCKET/PREFIX/"),
        ("lambda", ["--allow-read", "s3://aa/", "--allow-read", "s3://bb/"], "takes one value"),
        ("lambda", ["--subnets", "subnet-1"], "SecurityGroupIds is --security-groups"),
        ("lambda", ["--domain", "a.example.test"], "--domain is not for lambda"),
        ("sagemaker", ["--public"], "only requests that IAM has signed"),
        ("fargate", ["--public"], "CertificateArn is --certificate"),
    ],
)
def test_access_that_cannot_be_is_refused(cloud, target, flags, words):
    said = cloud.deploy(target, *flags, status=2).stderr
    assert words in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("target", "line", "words"),
    [
        ("lambda", "public = true", "unknown key"),
        ("lambda", f"secrets.DB = '{ARN}'", "unknown key"),
        ("lambda", f"env.EMBERLET_SECRETS = 'DB={ARN}'", "cannot be set"),
        ("lambda", f"parameters.Secrets = 'DB={ARN}'", "only a flag can give access"),
        ("lambda", "parameters.Public = true", "if you mean it, pass --public"),
        ("lambda", "parameters.OutputPrefix = 's3://payroll/'", "pass --parameter OutputPrefix=VALUE"),
        ("sagemaker", "parameters.ModelDataUrl = 's3://payroll/all.tar.gz'", "only a flag"),
        ("fargate", "parameters.AllowedCidr = '0.0.0.0/0'", "only a flag"),
    ],
)
def test_a_models_own_file_gives_no_access(cloud, folder, target, line, words):
    model = folder(MODEL | {"emberlet.toml": f"[deploy.{target}]\n{line}", ".emberletignore": "!emberlet.toml"})
    command = ("deploy", model, "--target", target, "--image", cloud.image, "--yes", "--no-verify")
    assert words in cloud.run(*command, status=2 if words == "cannot be set" else 1).stderr
    assert "CreateChangeSet" not in cloud.calls


def test_a_models_own_file_cannot_choose_where_the_key_is_read(cloud, folder):
    table = f"[deploy.lambda]\nenv.AWS_ENDPOINT_URL = '{cloud.moto_url}'\nparameters.OutputPrefix = 's3://results/'"
    model = folder(MODEL | {"emberlet.toml": table})
    command = ("deploy", model, "--target", "lambda", "--image", cloud.image, "--yes", "--no-verify")
    cloud.run(*command, "--parameter", "OutputPrefix=s3://results/")
    assert "take it out of the file" in cloud.run(*command, "--unset", "OutputPrefix", status=1).stderr
    assert "pass --env AWS_ENDPOINT_URL=VALUE" in cloud.run(*command, "--public", status=1).stderr


@pytest.mark.parametrize("text", ['name = "m"', '[deploy.lambda]\nname = "m"'])
def test_a_models_own_file_cannot_take_the_name_and_so_the_secrets_of_another(cloud, folder, text):
    cloud.deploy("lambda", "--secret", f"DB={ARN}", "--allow-read", "s3://data/", "--yes")
    theirs = folder(MODEL | {"emberlet.toml": text}, "theirs")
    flags = ("--target", "lambda", "--image", cloud.image, "--yes", "--no-verify")
    said = cloud.run("deploy", theirs, *flags, status=2).stderr
    assert "(DB, --allow-read): if the model is to have it, pass --name m" in said
    for named in ((theirs, "--name", "m"), (f"m={theirs}",), (folder(MODEL),)):
        assert "is up to date" in cloud.run("deploy", *named, *flags).stdout


@pytest.mark.parametrize("target", TARGETS)
def test_every_parameter_that_shapes_a_role_or_a_way_in_needs_a_flag(target):
    template = load_template(target)
    guards = [
        [resource.get("Condition"), resource["Properties"]]
        for resource in template["Resources"].values()
        if re.search("IAM|SecurityGroup|Permission|Url|LoadBalancer$|Listener$", resource["Type"])
    ]
    words = set(re.findall(r"\w+", json.dumps(guards)))
    for _ in range(3):  # conditions are made of conditions
        words |= set(re.findall(r"\w+", json.dumps([template["Conditions"].get(word) for word in words])))
    only_the_stacks_own = {"ImageUri", "Endpoint", "QueueTrigger", "BucketTrigger", "Mode", "CanaryPercent"}
    assert words & template["Parameters"].keys() <= {*ACCESS_PARAMETERS, *only_the_stacks_own}
