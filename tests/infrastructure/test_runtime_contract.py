"""What the stacks say to the runtime and expect from it, held against the real one."""

import os

import pytest

from emberlet.settings import FLAGGED, read_settings
from emberlet_packager.templates import load_template
from infrastructure.cloudformation import sam_stack
from infrastructure.meaning import alarmed_metrics, graphs_of, variables_of
from infrastructure.variants import VARIANTS
from support import emf
from support.aws_lambda import http_event
from support.tools import SAMPLE_MODELS

pytestmark = pytest.mark.slow

DIGITS = SAMPLE_MODELS / "digits"
SEVEN = (DIGITS / "samples/seven.json").read_bytes()
JSON = {"content-type": "application/json"}


def emitted(documents):
    """The metrics that CloudWatch would extract."""
    return [
        (directive["Namespace"], metric["Name"], {name: document[name] for name in names})
        for document, directive in zip(documents, map(emf.directive, documents), strict=True)
        for metric in directive["Metrics"]
        for names in directive["Dimensions"]
    ]


@pytest.mark.parametrize("target", ["lambda", "sagemaker", "fargate"])
def test_alarms_and_dashboards_name_only_metrics_that_the_runtime_prints(target, function, serve):
    stack = sam_stack(target, name="shop-window")
    if target == "lambda":
        runtime = function(DIGITS, **variables_of(stack))
        assert runtime.invoke(http_event("url", "/invocations", SEVEN, JSON))["statusCode"] == 200
    else:
        runtime = serve(DIGITS, env=variables_of(stack))
        assert runtime.http.post("/invocations", content=SEVEN, headers=JSON).status_code == 200
        runtime.stop()

    printed = emitted(runtime.metrics())
    graphed = [metric for metrics in graphs_of(stack).values() for metric in metrics]
    for metrics in (graphed, list(alarmed_metrics(stack))):
        ours = [metric[:3] for metric in metrics if not metric.namespace.startswith("AWS/")]
        assert ("Emberlet", "Predict5XX", {"service": "shop-window"}) in ours
        assert [metric for metric in ours if metric not in printed] == []


def test_the_function_starts_under_sam_local_which_blanks_each_variable_that_has_a_condition(monkeypatch):
    written = load_template("lambda")["Resources"]["Function"]["Properties"]["Environment"]["Variables"]
    monkeypatch.setattr(os, "environ", dict.fromkeys(written, ""))
    assert read_settings().api_keys == ()


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variable_is_a_setting_that_the_runtime_accepts(variant, monkeypatch):
    variables = variables_of(sam_stack(variant, environment={}))
    for name in ("EMBERLET_SECRETS", "EMBERLET_NEED_API_KEYS"):  # these need AWS, which test_secrets.py gives them
        variables.pop(name, None)
    monkeypatch.setattr(os, "environ", {name: value.replace("<Bucket>", "bucket") for name, value in variables.items()})
    settings = read_settings()
    defaults = {f"EMBERLET_{each.name.upper()}": (each.name, each.default) for each in FLAGGED}
    assert variables.keys() <= defaults.keys()
    for name, default in map(defaults.get, variables):
        assert getattr(settings, name) != default
