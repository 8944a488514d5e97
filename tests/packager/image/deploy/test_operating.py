"""`status`, `invoke` and `logs`, and what fails before the push."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]


def put_metrics(cloud, namespace, dimensions, minutes_ago=5, **values):
    common = {
        "Dimensions": [{"Name": name, "Value": value} for name, value in dimensions.items()],
        "Timestamp": datetime.now(UTC) - timedelta(minutes=minutes_ago),
    }
    data = [{"MetricName": name, "Value": value, **common} for name, value in values.items()]
    cloud.client("cloudwatch").put_metric_data(Namespace=namespace, MetricData=data)


def put_log(cloud, stream, *messages, seconds_ago=0):
    logs, place = cloud.client("logs"), {"logGroupName": cloud.live.made["LogGroup"], "logStreamName": stream}
    logs.create_log_stream(**place)
    at = int((time.time() - seconds_ago) * 1000)
    texts = [each if isinstance(each, str) else json.dumps(each) for each in messages]
    logs.put_log_events(**place, logEvents=[{"timestamp": at, "message": text} for text in texts])


def quotas(**values):
    return {"Quotas": [{"QuotaName": name, "Value": float(value)} for name, value in values.items()]}


def test_status_lists_deployments_and_a_name_needs_a_target_only_if_it_is_on_several(cloud):
    assert "Nothing is deployed" in cloud.run("status").stdout
    assert "there is no deployment m in" in cloud.run("logs", "m", status=1).stderr
    for name in ("a", "b", "c", "d", "emberlet-m-fargate"):  # someone else's, and more than a page
        cloud.client("cloudformation").create_stack(StackName=name, TemplateBody='{"Resources": {}}')
    cloud.deploy("lambda", "--yes")
    assert cloud.json("status", "m")["target"] == "lambda"
    cloud.deploy("sagemaker", "--yes")
    rows = [line.split() for line in cloud.run("status").stdout.splitlines()[1:]]
    assert [(*row[:3], row[-1]) for row in rows] == [
        ("m", "lambda", "CREATE_COMPLETE", cloud.endpoint_url),
        ("m", "sagemaker", "CREATE_COMPLETE", "emberlet-m-sagemaker"),
    ]
    for command in (["status"], ["logs"], ["rollback"], ["destroy", "--yes"], ["invoke", "--accept", "*/*"]):
        more = ["-"] * (command[0] == "invoke")
        assert (
            "m is on more than one target (lambda, sagemaker): choose"
            in cloud.run(*command, "m", *more, status=2).stderr
        )
    cloud.run("destroy", "m", "--target", "sagemaker", "--yes")
    assert cloud.json("status", "m")["releases"][0]["number"] == 1


def test_status_has_the_alarms_and_the_last_hour(cloud):
    cloud.deploy("lambda", "--yes")
    service = {"service": "m-lambda"}
    put_metrics(cloud, "Emberlet", service, PredictTotal=40, Predict5XX=2, ColdStart=3)
    put_metrics(cloud, "Emberlet", service, 55, PredictTotal=2, Predict4XX=1)
    put_metrics(cloud, "Emberlet", service, 70, PredictTotal=1000)
    put_metrics(cloud, "Emberlet", {"service": "other"}, PredictTotal=1000)
    put_metrics(cloud, "AWS/Lambda", {"FunctionName": cloud.live.made["Function"]}, Errors=4)
    ringing = {"AlarmName": cloud.live.made["PredictionErrorAlarm"], "StateValue": "ALARM", "StateReason": "5XX"}
    cloud.client("cloudwatch").set_alarm_state(**ringing)
    report = cloud.json("status", "m")
    counts = {"requests": 42, "client_errors": 1, "server_errors": 2, "platform_errors": 4, "cold_starts": 3}
    assert report["last_hour"].items() >= counts.items()
    assert [each["name"] for each in report["alarms"] if each["state"] == "ALARM"] == ["PredictionErrorAlarm"]
    text = " ".join(cloud.run("status", "m").stdout.split())
    assert f"{cloud.endpoint_url} (private)" in text
    assert "Releases 1 live passed" in text
    assert "Requests 42 Errors 1 of callers, 2 of the model, 4 seen by AWS" in text


def test_status_falls_back_on_sagemakers_own_metrics(cloud):
    cloud.deploy("sagemaker", "--yes")
    pages = [
        {"MetricDataResults": [{"Id": "requests", "Values": []}]},
        {"MetricDataResults": [{"Id": "requests", "Values": [5.0]}], "NextToken": "more"},
        "Throttling",
        {
            "MetricDataResults": [
                {"Id": "latency_p50_ms", "Values": [1500.0]},
                {"Id": "latency_p99_ms", "Values": [9e3]},
            ]
        },
    ]
    cloud.reply("cloudwatch", "GetMetricData", *pages)
    text = " ".join(cloud.run("status", "m").stdout.split())
    assert "Requests 5" in text
    assert "Latency p50 1.5 ms, p99 9.0 ms Cold starts none reported" in text


def test_invoke_sends_once_and_keeps_a_terminal_safe(cloud, tmp_path, monkeypatch):
    cloud.deploy("lambda", "--yes")
    (rows := tmp_path / "rows.csv").write_text("1,2,3\n")
    assert cloud.run("invoke", "m", rows).stdout == "2.0,4.0,6.0\n"
    assert cloud.json("invoke", "m", rows, "--accept", "application/json")["body"] == [[2.0, 4.0, 6.0]]
    assert "body_base64" in cloud.json("invoke", "m", rows, "--accept", "application/x-npy")
    assert "status 400" in cloud.run("invoke", "m", "-", input="[1, 2]", status=1).stderr
    assert "absent cannot be read" in cloud.run("invoke", "m", "absent", status=1).stderr
    assert "pipe it in" in cloud.run("invoke", "m", "[1, 2, 3]", status=2).stderr

    cloud.calls.clear()
    cloud.serve = lambda *_: (503, {}, b"busy")
    cloud.run("invoke", "m", rows, status=1)
    assert cloud.calls.count("predict") == 1
    cloud.serve = lambda *_: (200, {}, b"a\x1b[2J\nb")
    assert cloud.run("invoke", "m", rows).stdout == "a\x1b[2J\nb"
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert cloud.run("invoke", "m", rows).stdout == "a\\x1b[2J\nb\n"


def test_logs_are_readable_without_metrics_and_stay_text(cloud):
    cloud.deploy("lambda", "--yes")
    assert "Nothing was logged" in cloud.run("logs", "m").stderr
    put_log(cloud, "old", "long ago", seconds_ago=3000)
    error = {
        "level": "ERROR",
        "logger": "emberlet",
        "message": "bad \x1b[2J\nfake",
        "trace_id": "abc",
        "traceback": "T",
    }
    timeout = "REPORT RequestId: 2\tDuration: 30000 ms\tStatus: timeout"
    routine = (
        {"_aws": {}, "PredictTotal": 1},
        "START RequestId: 1",
        "END RequestId: 1",
        "REPORT RequestId: 1\tDuration: 1",
    )
    put_log(cloud, "new", error, *routine, "printed \x9b\r\n", "[1]", timeout)
    lines = [line.split("  ", 1)[1] for line in cloud.run("logs", "m").stdout.splitlines()]
    assert lines == ["error: bad \\x1b[2J", "fake  trace_id=abc", "T", "printed \\x9b", "[1]", timeout]
    printed = cloud.run("logs", "m", "--since", "1h", "--json").stdout
    first, second, *_ = map(json.loads, printed.splitlines())
    assert (first["message"], first["stream"], printed.isascii()) == ("long ago", "old", True)
    assert second.items() >= error.items()
    assert "long ago" in cloud.run("logs", "m", "--since", "2020-01-01T09:00").stdout
    assert "--since takes an age" in cloud.run("logs", "m", "--since", "99999999999d", status=2).stderr


def test_following_prints_each_line_once_through_pages_throttling_and_late_lines(cloud):
    cloud.deploy("lambda", "--yes")
    now = int(time.time() * 1000)
    a, late, b = (
        {"eventId": text, "message": text, "timestamp": now + age} for text, age in (("a", 0), ("late", -5), ("b", 5))
    )
    pages = [{"events": [], "nextToken": "1"}, "ThrottlingException", {"events": [a]}, {"events": [late, a, b]}]
    cloud.reply("logs", "FilterLogEvents", *pages, {"events": [late, a, b]}, "ResourceNotFoundException")
    assert [line.split()[-1] for line in cloud.run("logs", "m", "-f", status=1).stdout.splitlines()] == [
        "a",
        "late",
        "b",
    ]


def test_a_release_outlasts_throttling(cloud):
    cloud.throttles = 5
    assert "The sample was answered" in cloud.deploy("lambda", "--yes").stdout


def test_a_refused_change_set_names_the_resource_and_the_reason(cloud):
    exists = {
        "EventType": "VALIDATION_ERROR",
        "LogicalResourceId": "LogGroup",
        "ResourceType": "AWS::Logs::LogGroup",
        "ValidationPath": "/Resources/LogGroup",
        "ValidationStatusReason": "It already exists.",
    }
    cloud.refusals = [*[{"EventType": "STACK_EVENT"}] * 4, exists | {"ValidationFailureMode": "WARN"}, exists]
    said = cloud.deploy("sagemaker", "--yes", status=1).stderr
    assert said.endswith("failed\n  LogGroup (AWS::Logs::LogGroup) at /Resources/LogGroup: It already exists.\n")
    assert cloud.stacks() == []


def test_a_new_accounts_lambda_limits_are_met_before_the_build(cloud):
    limit = {"ConcurrentExecutions": 10, "UnreservedConcurrentExecutions": 10}
    cloud.reply("lambda", "GetAccountSettings", "TooManyRequestsException", {"AccountLimit": limit})
    assert "new accounts stop at 3008 MB" in cloud.deploy("lambda", "--memory-mb", 4096, status=1).stderr
    provisioned = ("--parameter", "ProvisionedConcurrency=1")
    assert "this account can provision 0" in cloud.deploy("lambda", *provisioned, status=1).stderr
    assert "CreateChangeSet" not in cloud.calls
    cloud.deploy("lambda", "--memory-mb", 4096, "--ignore-limits", "--yes")
    cloud.deploy("lambda", "--memory-mb", 6144, "--dry-run")
    cloud.reply("lambda", "GetAccountSettings", "AccessDeniedException")
    assert "limits were not checked" in cloud.deploy("lambda", *provisioned, "--dry-run").stderr


def test_a_sagemaker_update_needs_quota_for_two_fleets(cloud):
    name = "ml.m5.large for endpoint usage"
    cloud.reply("service-quotas", "ListServiceQuotas", quotas(**{name: 0}))
    assert f'needs 1 ml.m5.large, but the quota "{name}" is 0' in cloud.deploy("sagemaker", status=1).stderr
    pages = [quotas(other=9) | {"NextToken": "more"}, "TooManyRequestsException", quotas(**{name: 3})]
    cloud.reply("service-quotas", "ListServiceQuotas", *pages)
    variant = {"VariantName": "AllTraffic", "CurrentInstanceCount": 2}
    cloud.reply("sagemaker", "DescribeEndpoint", {"ProductionVariants": [variant]})
    cloud.deploy("sagemaker", "--yes")
    cloud.deploy("sagemaker", "--parameter", "LogRetentionDays=7", "--yes")
    assert (
        "together, so it needs 4 ml.m5.large" in cloud.deploy("sagemaker", "--env", "MODE=a", "--yes", status=1).stderr
    )
    assert len(cloud.history) == 2


def test_switching_sagemakers_scaling_gives_the_endpoint_a_new_configuration(cloud):
    cloud.deploy("sagemaker", "--yes")
    changes = json.loads(cloud.deploy("sagemaker", "--parameter", "MaxInstances=1", "--dry-run", "--json").stdout)
    assert {"Endpoint", "EndpointConfig"} <= {change["resource"] for change in changes["changes"]}


def test_fargate_needs_vcpus_for_the_old_and_the_new_tasks(cloud):
    cloud.reply("service-quotas", "ListServiceQuotas", quotas(**{"Fargate On-Demand vCPU resource count": 6}))
    cloud.deploy("fargate", "--parameter", "Cpu=4096", "--yes")
    assert "so it needs 8 vCPUs" in cloud.deploy("fargate", "--env", "MODE=a", "--yes", status=1).stderr
