"""Releases: what stays from one to the next, going back, and canaries."""

import json
import tarfile

import pytest

from emberlet_packager.templates import parse_template, with_environment
from support.deploying import MODEL
from support.tools import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]

TOPIC = "arn:aws:sns:us-east-1:123456789012:pager"
BUCKET = "emberlet-releases-123456789012-us-east-1"


def releases(cloud):
    return [(each["number"], each["state"], each["live"]) for each in cloud.json("status", "m")["releases"]]


def forget_releases(cloud):
    s3 = cloud.client("s3")
    for page in list(s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET)):
        for item in page["Contents"]:
            s3.delete_object(Bucket=BUCKET, Key=item["Key"])
    s3.delete_bucket(Bucket=BUCKET)


def with_file(cloud, folder, table, *flags, **options):
    model = folder(MODEL | {"emberlet.toml": f"{MODEL['emberlet.toml']}[deploy.lambda]\n{table}"})
    command = ("deploy", model, "--target", "lambda", "--image", cloud.image, "--no-verify", "--yes")
    return cloud.run(*command, *flags, **options)


@pytest.mark.parametrize("target", ["lambda", "sagemaker", "fargate"])
def test_an_update_whose_sample_fails_is_undone(cloud, target):
    cloud.deploy(target, "--env", "MODE=good", "--yes")
    good = cloud.live
    said = cloud.deploy(target, "--image", cloud.other_image, "--env", "BROKEN=1", "--yes", status=1).stderr
    assert "release 2 is refused, since the sample row.json failed" in said
    assert "Release 1 is live again. The sample was answered" in said
    assert "\x1b" not in said
    assert len(cloud.history) == 3
    assert (cloud.live.text, cloud.live.parameters) == (good.text, good.parameters)
    assert releases(cloud) == [(2, "failed", False), (1, "passed", True)]
    assert "is up to date" in cloud.deploy(target).stdout  # the failed release's flags are not kept


def test_rollback_restores_image_settings_and_sample_with_no_files(cloud, folder):
    with_file(cloud, folder, 'env.MODE = "first"', "--memory-mb", 512)
    first = cloud.live
    (other := cloud.model.parent / "other.json").write_text("[7, 7, 7]")
    changes = ("--image", cloud.other_image, "--memory-mb", 2048, "--env", "NEW=1", "--sample", other, "--yes")
    cloud.run("deploy", "--name", "m", "--target", "lambda", *changes)
    cloud.deploy("lambda", "--env", "BROKEN=1", "--yes", status=1)
    cloud.deploy("lambda", "--env", "NEW=2", "--yes")

    shown = cloud.run("rollback", "m", "--dry-run").stdout
    assert "Restore release 2 of emberlet-m-lambda" in shown
    cloud.run("rollback", "m", input="n\n", status=1)
    assert cloud.live.variables["NEW"] == "2"
    assert cloud.json("rollback", "m", "--yes").items() >= {"release": 2, "sample": "answered"}.items()
    done = cloud.run("rollback", "m", input="y\n")
    assert "Unset   variable NEW" in done.stderr
    assert "MemoryMb = 512 (was 2048)" in done.stderr
    assert done.stdout == "Restored release 1 of emberlet-m-lambda. The sample got the expected answer.\n"
    assert (cloud.live.text, cloud.live.parameters) == (first.text, first.parameters)
    assert "no earlier release" in cloud.run("rollback", "m", status=1).stderr
    assert "has no release 9" in cloud.run("rollback", "m", "--to", 9, status=2).stderr

    cloud.deploy("lambda", "--env", "LATER=1", "--yes")
    assert ("NEW" in cloud.live.variables, cloud.live.parameters["MemoryMb"]) == (False, "512")
    assert cloud.json("rollback", "m", "--yes")["release"] == 1
    assert cloud.json("rollback", "m", "--to", 4, "--yes")["release"] == 4


def test_going_back_with_an_image_keeps_the_password_and_the_alarm_topic(cloud, folder):
    flags = ("--env", "PASSWORD=hunter2", "--parameter", f"AlarmTopicArn={TOPIC}", "--timeout-seconds", 99)
    with_file(cloud, folder, 'env.MODE = "a"', *flags, "--parameter", "QueueTrigger=true")
    cloud.deploy("lambda", "--image", cloud.other_image, "--yes")
    done = cloud.run("deploy", "--name", "m", "--target", "lambda", "--image", cloud.image, "--yes")
    assert (cloud.live.text, cloud.live.parameters) == (cloud.history[0].text, cloud.history[0].parameters)
    assert cloud.live.variables.items() >= {"PASSWORD": "hunter2", "MODE": "a"}.items()
    assert cloud.live["LatencyAlarm"]["AlarmActions"] == [TOPIC]
    assert "The sample got the expected answer" in done.stdout  # the one that this image had
    assert "until --unset: --timeout-seconds, PASSWORD, AlarmTopicArn, QueueTrigger." in done.stderr
    assert "hunter2" not in done.stdout + done.stderr + cloud.run("status", "m", "--json").stdout

    names = ("PASSWORD", "AlarmTopicArn", "timeout-seconds", "QueueTrigger", "MODE", "PASWORD")
    said = cloud.deploy("lambda", *(word for name in names for word in ("--unset", name)), "--yes").stderr
    assert said.count("--unset changes nothing") == 1
    assert not {"PASSWORD", "MODE", "Queue"} & {*cloud.live.variables, *cloud.live.evaluated.resources}
    assert cloud.live.parameters.items() >= {"AlarmTopicArn": "", "TimeoutSeconds": "30"}.items()


def test_a_files_values_follow_the_file_unless_a_flag_set_them(cloud, folder):
    first = 'env = {EDITED = "1", DROPPED = "1", FLAGGED = "1"}\nparameters.QueueTrigger = true'
    with_file(cloud, folder, first)
    assert "is up to date" in with_file(cloud, folder, first, "--env", "FLAGGED=1").stdout
    assert "has QueueTrigger=true" in with_file(cloud, folder, "", status=2).stderr
    second = 'env = {EDITED = "2", FLAGGED = "2"}\nparameters.QueueTrigger = true'
    assert "pass --unset FLAGGED" in with_file(cloud, folder, second).stderr
    assert [cloud.live.variables.get(name) for name in ("EDITED", "DROPPED", "FLAGGED")] == ["2", None, "1"]
    with_file(cloud, folder, second, "--unset", "FLAGGED")
    assert cloud.live.variables["FLAGGED"] == "2"


def test_a_stack_with_no_record_keeps_its_settings_and_can_be_restored(cloud, folder):
    with_file(
        cloud,
        folder,
        'env.MODE = "a"',
        "--env",
        "PASSWORD=p",
        "--parameter",
        f"AlarmTopicArn={TOPIC}",
        "--memory-mb",
        700,
    )
    forget_releases(cloud)
    first = cloud.live
    assert releases(cloud) == [(None, "untried", True)]
    said = cloud.deploy("lambda", "--env", "BROKEN=1", "--yes", status=1).stderr
    assert "Release 1 is live again" in said
    with_file(cloud, folder, 'env.MODE = "a"', "--image", cloud.other_image)
    assert cloud.live.parameters == first.parameters | {"ImageUri": cloud.live.parameters["ImageUri"]}
    with_file(cloud, folder, 'env.MODE = "b"')
    assert cloud.live.variables.items() >= {"MODE": "b", "PASSWORD": "p"}.items()
    assert "no sample on record" in cloud.run("rollback", "m", "--to", 1, "--yes").stderr
    assert (cloud.live.text, cloud.live.parameters) == (first.text, first.parameters)


@pytest.mark.parametrize("target", ["lambda", "sagemaker", "fargate"])
def test_a_stack_of_the_released_templates_keeps_its_settings_and_is_restored(cloud, target):
    with tarfile.open(ROOT / "tests/infrastructure/released.tar.gz") as archive:
        released = parse_template(archive.extractfile(f"sam/{target}.yaml").read().decode())
    cloud.deploy(target, "--env", "PASSWORD=p", "--parameter", f"AlarmTopicArn={TOPIC}", "--yes")
    forget_releases(cloud)
    old = cloud.live
    old.text = json.dumps(with_environment(released, target, {"PASSWORD": "p"}))
    old.parameters = {name: old.parameters[name] for name in released["Parameters"]}

    assert releases(cloud) == [(None, "untried", True)]
    public = ["--public"] * (target == "lambda")
    said = cloud.deploy(target, *public, "--env", "BROKEN=1", "--yes", status=1).stderr
    assert "Release 1 is live again" in said
    assert (json.loads(cloud.live.text), cloud.live.parameters) == (json.loads(old.text), old.parameters)
    cloud.deploy(target, "--yes")
    assert cloud.live.parameters.items() > old.parameters.items()
    assert cloud.live.variables["PASSWORD"] == "p"


def test_a_file_may_repeat_the_access_that_a_stack_with_no_record_has(cloud, folder):
    table = "parameters.OutputPrefix = 's3://results/'"
    with_file(cloud, folder, table, "--parameter", "OutputPrefix=s3://results/")
    forget_releases(cloud)
    for _ in range(2):
        assert "is up to date" in with_file(cloud, folder, table).stdout


def test_what_deploy_chose_for_a_stack_with_no_record_is_not_taken_for_a_flag(cloud):
    cloud.deploy("fargate", "--memory-mb", 1024, "--yes")
    forget_releases(cloud)
    said = cloud.deploy("fargate", "--memory-mb", 8192, "--yes").stderr
    assert ("Kept from" in said, cloud.live.parameters["Cpu"]) == (False, "1024")


def test_a_deploy_that_was_cut_short_is_finished_by_the_next(cloud, monkeypatch):
    cloud.deploy("lambda", "--yes")
    with monkeypatch.context() as patch:
        patch.setattr("emberlet_packager.deploy.stack._line", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        cloud.deploy("lambda", "--env", "BROKEN=1", "--yes", status=130)
    assert releases(cloud) == [(2, "pending", True), (1, "passed", False)]
    assert "Release 1 is live again" in cloud.deploy("lambda", status=1).stderr


def test_a_restore_does_not_undo_a_release_that_came_meanwhile(cloud):
    def fail_as_another_lands(*_):
        cloud.live.parameters["MemoryMb"] = "999"
        return 500, {}, b"no"

    cloud.deploy("lambda", "--yes")
    cloud.serve = fail_as_another_lands
    said = cloud.deploy("lambda", "--env", "MODE=a", "--yes", status=1).stderr
    assert "release 1 could not be restored: someone else has changed" in said
    assert len(cloud.history) == 2


def test_a_new_endpoint_is_given_time_to_settle(cloud):
    statuses = [403, 502, 200]
    cloud.serve = lambda *_: (statuses.pop(0), {}, b"1")
    assert "The sample was answered" in cloud.deploy("lambda", "--yes").stdout


def test_an_accepted_release_is_not_undone_by_a_later_failure(cloud):
    cloud.deploy("lambda", "--yes")
    cloud.deploy("lambda", "--env", "BROKEN=1", "--yes", "--no-verify")
    assert "is deployed, but the sample" in cloud.deploy("lambda", status=1).stderr
    assert len(cloud.history) == 2


def test_rollback_loses_no_messages_and_needs_its_image(cloud):
    cloud.deploy("lambda", "--yes")
    cloud.deploy("lambda", "--parameter", "QueueTrigger=true", "--yes")
    cloud.client("sqs").send_message(QueueUrl=cloud.live.made["DeadLetterQueue"], MessageBody="1")
    assert "holds messages (1) that would be lost" in cloud.run("rollback", "m", "--yes", status=1).stderr

    s3, place = cloud.client("s3"), {"Bucket": BUCKET, "Key": "emberlet-m-lambda/releases/1.json"}
    record = json.load(s3.get_object(**place)["Body"])
    record["parameters"]["ImageUri"] = record["parameters"]["ImageUri"][:-64] + "0" * 64
    s3.put_object(**place, Body=json.dumps(record))
    assert "the image of release 1 cannot be had" in cloud.run("rollback", "m", "--yes", status=1).stderr
    s3.put_object(**place, Body="{")
    assert "1.json is not a release's record" in cloud.run("rollback", "m", "--yes", status=1).stderr
    assert len(cloud.history) == 2


def test_an_image_that_may_expire_is_warned_of(cloud):
    rule = {"tagStatus": "any", "countType": "imageCountMoreThan", "countNumber": 1}
    rules = {"rules": [{"rulePriority": 1, "selection": rule, "action": {"type": "expire"}}]}
    cloud.client("ecr").create_repository(repositoryName="theirs")
    assert "lifecycle" not in cloud.deploy("lambda", "--dry-run").stderr
    cloud.client("ecr").put_lifecycle_policy(repositoryName="theirs", lifecyclePolicyText=json.dumps(rules))
    assert "theirs has a lifecycle policy" in cloud.deploy("lambda", "--dry-run").stderr


def test_sagemakers_scaling_is_stopped_before_its_instances_are_restored(cloud):
    cloud.deploy("sagemaker", "--parameter", "MaxInstances=1", "--yes")
    changes = ("--instance-type", "ml.c5.large", "--parameter", "MaxInstances=3", "--env", "BROKEN=1")
    cloud.deploy("sagemaker", *changes, "--yes", status=1)
    steps = [(each.parameters["InstanceType"], each.parameters["MaxInstances"]) for each in cloud.history[1:]]
    assert steps == [("ml.c5.large", "3"), ("ml.c5.large", "1"), ("ml.m5.large", "1")]


def test_a_canary_stays_is_rolled_back_by_aws_and_never_delays_a_restore(cloud):
    assert "canary begins with the next release" in cloud.deploy("lambda", "--canary", "20%", "--yes").stderr
    cloud.failures = [("FunctionAliaslive", "The deployment was stopped by an alarm")]
    said = cloud.deploy("lambda", "--env", "MODE=a", "--yes", status=1).stderr
    assert "It gets 20% of the traffic for 10 minutes" in said
    assert "stopped by an alarm" in said
    cloud.deploy("lambda", "--env", "MODE=b", "--yes")
    assert cloud.live["CanaryConfig"]["TrafficRoutingConfig"]["TimeBasedCanary"]["CanaryPercentage"] == "20"

    ringing = {"AlarmName": cloud.live.made["LatencyAlarm"], "StateValue": "ALARM", "StateReason": "slow"}
    cloud.client("cloudwatch").set_alarm_state(**ringing)
    assert "LatencyAlarm is ringing already" in cloud.deploy("lambda", "--yes", status=1).stderr
    assert cloud.json("rollback", "m", "--yes")["release"] == 1
    assert not cloud.live.evaluated.of_type("CodeDeploy::DeploymentGroup")
    assert releases(cloud) == [(3, "passed", False), (2, "failed", False), (1, "passed", True)]
    assert "of the traffic" not in cloud.deploy("lambda", "--canary", 0, "--env", "MODE=c", "--yes").stderr


def test_fargate_restores_through_its_canary_with_no_wait(cloud):
    cloud.deploy("fargate", "--yes")
    cloud.deploy("fargate", "--canary", 10, "--env", "BROKEN=1", "--yes", status=1)
    assert cloud.live.parameters.items() >= {"CanaryPercent": "10", "CanaryMinutes": "0"}.items()
    assert releases(cloud)[1] == (1, "passed", True)


@pytest.mark.parametrize(
    ("target", "flags", "words"),
    [
        ("lambda", ["--canary", 60], "--canary must be from 1 to 50, not '60'"),
        ("lambda", ["--canary", "0.5"], "--canary must be from 1 to 50"),
        ("sagemaker", ["--canary", 10], "needs MinInstances to be 2 or more"),
        ("sagemaker", ["--canary", 10, "--sagemaker-mode", "serverless"], "serverless endpoint cannot have a canary"),
        ("sagemaker", ["--canary", 10, "--instance-type", "ml.inf1.xlarge", "--parameter", "MinInstances=2"], "inf1"),
    ],
)
def test_a_canary_that_cannot_be_is_refused_before_the_build(cloud, target, flags, words):
    command = ("deploy", cloud.model, "--target", target, "--base", cloud.base, "--no-verify")
    said = cloud.run(*command, *flags, status=2).stderr
    assert words in said
    assert "CreateChangeSet" not in cloud.calls
    assert "Installing" not in said
