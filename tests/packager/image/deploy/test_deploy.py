"""`deploy` and `destroy`, against moto and a real registry."""

import hashlib
import json
import shutil
import subprocess
import time

import pytest

from support.deploying import MODEL
from support.models import scaled, write_folder
from support.servers import Process, wait_for
from support.tools import EMBERLET, emberlet, free_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]


def test_one_command_deploys_the_next_does_nothing_and_destroy_removes_it(cloud, folder):
    settings = (
        '[deploy.lambda]\ntimeout_seconds = 200\nname = "unused"\nenv = {MODE = "a", EMBERLET_ACCESS_LOG = true}\n'
    )
    model = folder(MODEL | {"emberlet.toml": MODEL["emberlet.toml"] + settings}, "My_Model")
    command = ("deploy", model, "--target", "lambda", "--base", cloud.base, "--name", "mine", "--env", "MODE=b")
    done = cloud.run(*command, input="y\n")
    said = done.stderr
    assert (
        said.index("suggested size")
        < said.index("Add     Function")
        < said.index("by the hour")
        < said.index("Deploy?")
    )
    assert "CREATE_COMPLETE" in said
    assert "The sample got the expected answer" in done.stdout

    function = cloud.live["Function"]
    assert (function["MemorySize"], function["Timeout"]) == ("1024", "200")
    assert function["Environment"]["Variables"].items() >= {"MODE": "b", "EMBERLET_ACCESS_LOG": "true"}.items()
    digest = function["Code"]["ImageUri"].partition("@")[2]
    assert digest == "sha256:" + hashlib.sha256(cloud.ecr.manifest("emberlet-mine-lambda", digest)).hexdigest()
    assert cloud.live["FunctionUrl"]["AuthType"] == "AWS_IAM"

    printed = done.stdout.partition("Call it:\n")[2].partition("\n\n")[0]
    assert subprocess.run(["bash", "-c", printed], capture_output=True, text=True, check=True).stdout == "[2.0,4.0,6.0]"

    cloud.calls.clear()
    assert json.loads(cloud.run(*command, "--json").stdout)["status"] == "unchanged"
    assert "ExecuteChangeSet" not in cloud.calls

    write_folder(model, {"model.onnx": scaled(3)})
    changed = json.loads(cloud.run(*command, "--json", "--yes", "--no-verify").stdout)
    assert (changed["status"], changed["parameters"]["MemoryMb"]) == ("deployed", "1024")
    assert digest not in changed["parameters"]["ImageUri"]

    assert "Would remove" in cloud.run("destroy", "mine", "--target", "lambda", "--dry-run").stdout
    cloud.run("destroy", "mine", "--target", "lambda", input="n\n", status=1)
    assert cloud.stacks() == cloud.repositories() == ["emberlet-mine-lambda"]
    cloud.run("destroy", "mine", "--target", "lambda", "--yes")
    assert cloud.stacks() == cloud.repositories() == cloud.client("s3").list_buckets()["Buckets"] == []
    assert "there is no emberlet-mine-lambda" in cloud.run("destroy", "mine", "--target", "lambda", status=1).stderr


def test_destroy_leaves_the_images_that_another_deployment_runs(cloud, folder):
    command = ("deploy", folder(MODEL), "--target", "lambda", "--base", cloud.base, "--no-verify", "--yes")
    image = cloud.json(*command, "--name", "staging")["parameters"]["ImageUri"]
    cloud.deploy("lambda", "--image", image, "--yes")
    assert "stays, since 'emberlet-m-lambda' uses it" in cloud.run("destroy", "staging", "--yes").stderr
    assert (cloud.stacks(), cloud.repositories()) == (["emberlet-m-lambda"], ["emberlet-staging-lambda"])
    for name in ("m", "staging"):
        cloud.run("destroy", name, "--yes")
    assert cloud.repositories() == []


def test_several_models_share_one_deployment(cloud, folder, serve):
    first = folder(
        MODEL | {"emberlet.toml": MODEL["emberlet.toml"] + '[deploy.lambda]\nname = "solo"\nenv.MODE = "1"'}, "a"
    )
    tripled = {"model.onnx": scaled(3), "row.out.json": "[3, 6, 9]"}
    second = folder(
        MODEL | tripled | {"emberlet.toml": MODEL["emberlet.toml"] + '[deploy.lambda]\nenv.MODE = "2"'}, "b"
    )
    cloud.server_url = serve(first, second).url
    command = ("deploy", first, second, "--yes", "--json", "--target")
    assert "differ on MODE under [deploy.lambda]" in cloud.run(*command, "lambda", "--name", "b", status=2).stderr
    assert "--name is needed" in cloud.run(*command, "lambda", "--env", "MODE=3", status=2).stderr

    done = cloud.run(*command, "lambda", "--env", "MODE=3", "--name", "both", "--base", cloud.base)
    report = json.loads(done.stdout)
    assert (report["stack"], report["sample"], cloud.calls.count("predict")) == ("emberlet-both-lambda", "matches", 2)
    assert "b/row.json" in done.stderr.partition("Create emberlet")[0]  # the check ran them together
    called = subprocess.run(["bash", "-c", report["command"]], capture_output=True, text=True, check=True)
    assert called.stdout == "[2.0,4.0,6.0][3.0,6.0,9.0]"

    assert cloud.run("invoke", "both", first / "row.json", "--model", "b").stdout == "[3.0,6.0,9.0]"

    report = json.loads(cloud.run(*command, "sagemaker", "--name", "both", "--image", cloud.image).stdout)
    assert report["sample"] == "matches"
    assert "--custom-attributes model_name=b" in report["command"]

    flags = ("--name", "each", "--image", cloud.image, "--sagemaker-mode", "multi-model", "--no-verify")
    report = json.loads(cloud.run(*command, "sagemaker", *flags).stdout)
    stored = cloud.client("s3").list_objects_v2(Bucket=report["parameters"]["ModelDataUrl"].split("/")[2])["Contents"]
    assert [each["Key"].removeprefix("models/") in report["command"] for each in stored] == [True, True]


def test_a_dry_run_or_a_no_leaves_nothing_behind(cloud, folder):
    command = ("deploy", folder(MODEL), "--target", "sagemaker", "--base", cloud.base, "--no-verify")
    shown = cloud.run(*command, "--dry-run", "--instance-type", "ml.c6i.xlarge").stdout
    assert "Add     Endpoint (AWS::SageMaker::Endpoint)" in shown
    assert "Billed by the hour, even when idle: 1 to 2 ml.c6i.xlarge instances" in shown
    assert "pass --yes" in cloud.run(*command, status=1).stderr
    assert cloud.stacks() == cloud.repositories() == cloud.client("s3").list_buckets()["Buckets"] == []


def test_an_mms_config_gives_the_model_its_handler_and_the_timeout(cloud, folder):
    files = {"in.json": "1", "out.json": '["bytearray"]', "weights.bin": ""}
    model = folder(files | {"emberlet.toml": 'style = "mms"\n[[samples]]\ninput = "in.json"\nexpect = "out.json"'})
    code = folder({"svc.py": "def handle(data, context): return data and [[type(data[0]['body']).__name__]]"}, "code")
    lines = [
        *(f"model_store={model.parent}", "load_models=m", f"default_service_handler={code}/svc.py:handle"),
        *("decode_input_request=false", "default_response_timeout_seconds=45", "job_queue_size=5"),
        "cors_allowed_origin=$$SITE$$",
    ]
    (config := model.parent / "config.properties").write_text("\n".join(lines))
    command = ("deploy", "--mms-config", config, "--target", "lambda", "--base", cloud.base, "--dry-run", "--json")
    assert "add --env SITE=VALUE" in cloud.run(*command, status=2).stderr
    done = cloud.run(*command, "--env", "SITE=*")
    assert "job_queue_size is left out" in done.stderr
    assert json.loads(done.stdout)["parameters"]["TimeoutSeconds"] == "45"


def test_a_model_that_fails_its_check_is_not_deployed(cloud, folder):
    model = folder(MODEL | {"row.out.json": "[0, 0, 0]"})
    said = cloud.run("deploy", model, "--target", "lambda", "--base", cloud.base, "--yes", status=1).stderr
    assert "failed its check, so nothing was deployed" in said
    assert "CreateChangeSet" not in cloud.calls


def test_a_wrong_answer_from_the_endpoint_is_a_failure(cloud, folder):
    model = folder(MODEL | {"model.onnx": scaled(3), "row.out.json": "[3, 6, 9]"})
    said = cloud.run("deploy", model, "--target", "lambda", "--image", cloud.image, "--yes", status=1).stderr
    assert "is deployed, but the sample row.json failed: $[0] is 2.0, not 3" in said
    assert "emberlet logs m --target lambda" in said
    assert "ran on this machine, and not in the --image" in " ".join(said.split())
    again = cloud.run("deploy", model, "--target", "lambda", "--image", cloud.image, status=1)  # with no change
    assert "row.json failed" in again.stderr


@pytest.mark.parametrize(
    ("target", "flags", "words"),
    [
        ("lambda", ["--parameter", "Endpoint=http-api", "--parameter", "QueueTrigger=true"], "execute-api"),
        ("sagemaker", ["--sagemaker-mode", "serverless", "--memory-mb", 3072], "invoke-endpoint --endpoint-name"),
        ("sagemaker", ["--sagemaker-mode", "asynchronous"], "invoke-endpoint-async"),
        ("fargate", ["--memory-mb", 1024, "--env", "EMBERLET_API_KEYS=s3cret"], "x-api-key: $API_KEY"),
    ],
)
def test_each_kind_of_endpoint_is_sent_the_sample_in_its_own_way(cloud, target, flags, words):
    done = cloud.deploy(target, *flags, "--yes", "--json")
    report = json.loads(done.stdout)
    assert (report["sample"], cloud.calls.count("predict")) == ("answered", 1)
    assert words in report["command"]
    assert cloud.run("invoke", "m", cloud.model / "row.json").stdout == "[2.0,4.0,6.0]"
    assert "s3cret" not in done.stdout + done.stderr
    assert report["parameters"]["ImageUri"].startswith(cloud.image.removesuffix(":1") + "@sha256:")
    assert json.loads(cloud.run("destroy", "m", "--target", target, "--yes", "--json").stdout)["kept"] == []
    assert cloud.stacks() == cloud.client("s3").list_buckets()["Buckets"] == []


def test_fargate_goes_in_the_default_vpc_and_says_when_it_is_out_of_reach(cloud):
    cloud.endpoint_url = f"http://127.0.0.1:{free_port()}/"
    done = cloud.deploy("fargate", "--parameter", "Cpu=2048", "--yes", "--json")
    report, [vpc] = json.loads(done.stdout), cloud.client("ec2").describe_vpcs()["Vpcs"]
    expected = {"VpcId": vpc["VpcId"], "AllowedCidr": vpc["CidrBlock"], "AssignPublicIp": "ENABLED", "MemoryMb": "4096"}
    assert report["parameters"].items() >= expected.items()
    assert report["sample"] == "out-of-reach"
    assert "a load balancer; 1 to 4 tasks of 2 vCPU and 4096 MB" in done.stderr


def test_a_multi_model_endpoint_gets_an_archive_and_destroy_keeps_what_is_not_its_own(cloud, folder):
    model, s3, ecr = folder(MODEL), cloud.client("s3"), cloud.client("ecr")
    command = ("deploy", model, "--target", "sagemaker", "--sagemaker-mode", "multi-model", "--base", cloud.base)
    done = cloud.run(*command, "--yes", "--json")
    assert done.stderr.index("Uploading") < done.stderr.index("CREATE_IN_PROGRESS")
    bucket = json.loads(done.stdout)["parameters"]["ModelDataUrl"].split("/")[2]
    key = "models/" + cloud.invocation["x-amzn-sagemaker-target-model"]
    with (model.parent / "copy.tar.gz").open("wb") as file:
        shutil.copyfileobj(s3.get_object(Bucket=bucket, Key=key)["Body"], file)
    assert emberlet("predict", file.name, model / "row.json").stdout == "[2.0,4.0,6.0]\n"
    assert "is up to date" in cloud.run(*command, "--no-verify").stdout
    write_folder(model, {"emberlet.toml": MODEL["emberlet.toml"] + "tolerance = 0.5"})
    cloud.run(*command, "--yes", "--no-verify")
    cloud.run("invoke", "m", model / "row.json")
    assert key != "models/" + cloud.invocation["x-amzn-sagemaker-target-model"]
    assert cloud.json("rollback", "m", "--yes")["target_models"] == [key.removeprefix("models/")]
    cloud.run("invoke", "m", model / "row.json")
    assert key == "models/" + cloud.invocation["x-amzn-sagemaker-target-model"]
    assert "endpoint that autoscales" in cloud.run(*command, "--instance-type", "ml.c5.large", status=2).stderr
    assert "cannot become real-time" in cloud.run(*command, "--sagemaker-mode", "real-time", status=2).stderr

    s3.put_object(Bucket=bucket, Key="models/theirs.tar.gz", Body=b"")
    for tag in ("deploy-1", "theirs"):  # moto has not seen what went to the registry
        manifest = json.dumps({"mediaType": "application/vnd.docker.distribution.manifest.v2+json", "tag": tag})
        ecr.put_image(repositoryName="emberlet-m-sagemaker", imageManifest=manifest, imageTag=tag)
    assert cloud.run("destroy", "m", "--target", "sagemaker", "--yes").stdout.count("it holds data of yours") == 2
    assert [item["Key"] for item in s3.list_objects_v2(Bucket=bucket)["Contents"]] == ["models/theirs.tar.gz"]
    assert [image["imageTag"] for image in ecr.list_images(repositoryName="emberlet-m-sagemaker")["imageIds"]] == [
        "theirs"
    ]


def test_a_failure_names_the_first_resource_that_failed(cloud):
    logs = cloud.client("logs")
    logs.create_log_group(logGroupName="emberlet-LogGroup")
    logs.create_log_stream(logGroupName="emberlet-LogGroup", logStreamName="a")
    line = {"timestamp": int(time.time() * 1000), "message": "m failed to load"}
    logs.put_log_events(logGroupName="emberlet-LogGroup", logStreamName="a", logEvents=[line])
    cloud.failures = [
        ("LogGroup", ""),
        ("Role", "Creation cancelled"),
        ("Function", "Too much memory"),
        ("Dashboard", "No"),
    ]
    said = cloud.deploy("lambda", "--yes", status=1).stderr
    assert "error: Function (AWS::Lambda::Function) failed: Too much memory\n" in said
    assert "The log ends with:\n    m failed to load" in said
    assert "predict" not in cloud.calls


def test_variables_that_aws_quotes_in_a_failure_are_not_shown(cloud):
    cloud.failures = [
        ("Function", 'Your variables exceeded the 4KB limit. String measured: {"PASSWORD":"hunter2"}'),
        ("Role", "Value '{PASSWORD=hunter2}' at 'primaryContainer.environment' failed to satisfy constraint"),
    ]
    said = cloud.deploy("lambda", "--env", "PASSWORD=hunter2", "--yes", status=1).stderr
    assert [words in said for words in ("4KB limit", "primaryContainer", "hunter2")] == [True, True, False]


def test_an_empty_key_removes_a_stacks_keys_and_never_reaches_the_server(cloud):
    def with_keys(keys, **expected):
        return cloud.deploy("lambda", "--env", f"EMBERLET_API_KEYS={keys}", "--yes", **expected)

    assert "a new stack has none to remove" in with_keys("", status=2).stderr
    with_keys("k")
    assert "holds no key" in with_keys(" , ", status=2).stderr
    assert "Unset   variable EMBERLET_API_KEYS" in with_keys("").stderr
    assert "variable EMBERLET_API_KEYS" not in with_keys("").stderr


def test_a_late_no_does_not_delete_what_someone_deployed_meanwhile(cloud, start):
    command = [EMBERLET, "deploy", "--name", "m", "--target", "lambda", "--image", cloud.image]
    asking = start(Process, command, env=cloud.env, stdin=subprocess.PIPE)
    wait_for(lambda: "Deploy?" in asking.stderr)
    cloud.deploy("lambda", "--yes")
    asking.process.communicate(b"n\n")
    assert (asking.process.returncode, cloud.stacks()) == (1, ["emberlet-m-lambda"])


def test_the_check_knows_of_the_parameters_that_its_fixes_name(cloud, folder):
    source = """
        import os
        class Model:
            def load(self): assert os.environ["AWS_LAMBDA_INITIALIZATION_TYPE"] != "on-demand"
            def predict(self, x): return "x" * 7_000_000
    """
    model = folder({"handler.py": source, "x.json": "1", "emberlet.toml": '[[samples]]\ninput = "x.json"'})
    fixes = ["--parameter", "SnapStart=true", "--parameter", "OutputPrefix=s3://results/"]
    said = cloud.run("deploy", model, "--target", "lambda", "--image", cloud.image, *fixes, "--dry-run").stderr
    assert "such a reply goes to S3" in said


def test_a_stack_or_repository_of_someone_elses_is_left_alone(cloud):
    template = json.dumps({"Resources": {"Queue": {"Type": "AWS::SQS::Queue"}}})
    cloud.client("cloudformation").create_stack(StackName="emberlet-m-lambda", TemplateBody=template)
    cloud.client("ecr").create_repository(repositoryName="emberlet-m-fargate")
    assert "left alone" in cloud.deploy("lambda", "--yes", status=1).stderr
    assert "left alone" in cloud.run("destroy", "m", "--target", "lambda", "--yes", status=1).stderr
    cloud.run("destroy", "m", "--target", "fargate", "--yes", status=1)
    assert (cloud.stacks(), cloud.repositories()) == (["emberlet-m-lambda"], ["emberlet-m-fargate"])


@pytest.mark.parametrize(
    ("more", "flags", "words"),
    [
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, [], "no AWS credentials were found"),
        ({"AWS_DEFAULT_REGION": ""}, [], "no AWS region is set"),
        ({}, ["--profile", "absent"], "(absent) could not be found"),
        ({}, [], "you lack permission for DescribeStacks: User: tester is not authorized"),
    ],
)
def test_what_the_account_lacks_is_one_line(cloud, tmp_path, more, flags, words):
    cloud.denied = {"DescribeStacks"}
    no_files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), str(tmp_path / "absent"))
    said = cloud.deploy("lambda", *flags, more=no_files | {"AWS_REGION": ""} | more, status=1).stderr
    assert words in said
    assert said.count("\n") == 1


@pytest.mark.parametrize(
    ("target", "flags", "table", "words"),
    [
        ("sagemaker", ["--env", "EMBERLET_API_KEYS=k"], "", "SageMaker forwards no header"),
        ("sagemaker", ["--memory-mb", 2048], "", "size it with --instance-type"),
        ("sagemaker", ["--instance-type", "ml.m5.larg"], "", "did you mean 'ml.m5.large'"),
        ("fargate", ["--parameter", "MinTasks=6"], "", "MaxTasks (4) cannot be less than MinTasks (6)"),
        ("lambda", ["--gpu"], "", "--gpu needs --target sagemaker"),
        ("lambda", ["--parameter", "SnapStrat=true"], "", "did you mean 'SnapStart'"),
        ("lambda", ["--name", "My Model"], "", "cannot name a deployment"),
        ("lambda", [], "[deploy.fargate]\nmemory = 1", "[deploy.fargate] in emberlet.toml: unknown key 'memory'"),
        ("lambda", [], "[deploy.lambda.env]\nEMBERLET_API_KEYS = 'k'", "this file goes into the image"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_built(cloud, folder, target, flags, table, words):
    files = {"emberlet.toml": table, ".emberletignore": "!emberlet.toml"}  # or `pack` would stop at a key first
    model = folder(files | {"handler.py": "class Model:\n def predict(self, x): return x"})
    assert words in cloud.run("deploy", model, "--target", target, *flags, status=1 if table else 2).stderr
    assert set(cloud.calls) <= {"DescribeStacks"}
