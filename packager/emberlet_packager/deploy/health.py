"""What CloudWatch knows of a deployment: its alarms, and its last hour."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from emberlet_packager.deploy.lookup import Deployment

_HOUR_SECONDS = 3600
_FOR_SCALING = "WakeAlarm"  # it rings when all is well

# Each figure's metric and statistic.
_OWN = {
    "requests": ("PredictTotal", "Sum"),
    "client_errors": ("Predict4XX", "Sum"),
    "server_errors": ("Predict5XX", "Sum"),
    "latency_p50_ms": ("LatencyOverall", "p50"),
    "latency_p99_ms": ("LatencyOverall", "p99"),
    "cold_starts": ("ColdStart", "Sum"),
}
_SAGEMAKERS = {
    "requests": ("Invocations", "Sum"),
    "client_errors": ("Invocation4XXErrors", "Sum"),
    "server_errors": ("Invocation5XXErrors", "Sum"),
    "latency_p50_ms": ("ModelLatency", "p50"),
    "latency_p99_ms": ("ModelLatency", "p99"),
}


class Alarm(NamedTuple):
    name: str  # in the template
    state: str
    description: str
    metric: dict[str, Any]  # empty if it watches an expression


def read_alarms(deployment: Deployment) -> list[Alarm]:
    made = deployment.stack.resources("AWS::CloudWatch::Alarm")
    names = {physical: name for name, physical in made.items() if name != _FOR_SCALING}
    if not names:  # which would mean all of the account's
        return []
    return [
        Alarm(
            names[alarm["AlarmName"]],
            alarm["StateValue"],
            alarm.get("AlarmDescription", ""),
            {key: alarm[key] for key in ("Namespace", "MetricName", "Dimensions") if "MetricName" in alarm},
        )
        for alarm in deployment.account.items("cloudwatch", "describe_alarms", "MetricAlarms", AlarmNames=list(names))
    ]


def last_hour(deployment: Deployment, alarms: list[Alarm]) -> dict[str, float | None]:
    """None for a figure that was not reported. `platform_errors` are those that AWS saw, such as timeouts."""
    stack = deployment.stack
    queries = _queries("Emberlet", _OWN, service=stack.parameters["Name"])
    for alarm in alarms:
        if alarm.name == "PlatformErrorAlarm" and alarm.metric:
            queries["platform_errors"] = alarm.metric, "Sum"
    figures = dict.fromkeys([*_OWN, "platform_errors"]) | _read(deployment, queries)
    if figures["requests"] is None and deployment.target == "sagemaker":  # its logs may not become metrics
        variant = {"EndpointName": stack.name, "VariantName": "AllTraffic"}
        for name, value in _read(deployment, _queries("AWS/SageMaker", _SAGEMAKERS, **variant)).items():
            figures[name] = value / 1000 if name.endswith("_ms") else value  # from microseconds
    return figures


def _queries(
    namespace: str, figures: dict[str, tuple[str, str]], **dimensions: str
) -> dict[str, tuple[dict[str, Any], str]]:
    pairs = [{"Name": name, "Value": value} for name, value in dimensions.items()]
    return {
        name: ({"Namespace": namespace, "MetricName": metric, "Dimensions": pairs}, statistic)
        for name, (metric, statistic) in figures.items()
    }


def _read(deployment: Deployment, queries: dict[str, tuple[dict[str, Any], str]]) -> dict[str, Any]:
    # Periods count from the start, so this is one period, and its percentiles are the hour's.
    end = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(minutes=1)
    results = deployment.account.items(
        "cloudwatch",
        "get_metric_data",
        "MetricDataResults",
        MetricDataQueries=[
            {"Id": name, "MetricStat": {"Metric": metric, "Period": _HOUR_SECONDS, "Stat": statistic}}
            for name, (metric, statistic) in queries.items()
        ],
        StartTime=end - timedelta(seconds=_HOUR_SECONDS),
        EndTime=end,
    )
    values: dict[str, list[float]] = {}
    for result in results:
        values.setdefault(result["Id"], []).extend(result["Values"])
    return {name: round(sum(each)) if queries[name][1] == "Sum" else max(each) for name, each in values.items() if each}
