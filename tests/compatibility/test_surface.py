"""Pins the names that users depend on, one a line in surface/KIND.txt.

`RECORD_SURFACE=1 pytest tests/compatibility` records additions. A removal breaks users, so it takes an edit by hand.
"""

import argparse
import ast
import inspect
import os
import re
from importlib import import_module
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import emberlet
from emberlet.cli import main
from emberlet.settings import FLAGGED
from support import emf
from support.tools import ROOT

HERE = Path(__file__).parent


def hold(kind, names):
    file = HERE / f"surface/{kind}.txt"
    found, recorded = set(names), set(file.read_text().splitlines())
    if os.environ.get("RECORD_SURFACE"):
        recorded |= found
        file.write_text("".join(f"{name}\n" for name in sorted(recorded)))
    assert not sorted(recorded - found), "users depend on these, and they are gone or have changed"
    assert not sorted(found - recorded), "these are new: record them with RECORD_SURFACE=1"


def signature(name, function):
    """Hints are left out: how they print depends on the Python."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature([each for each in parameters if each.name != 'self'])}"


def members(name, value):
    for member in (member for member in dir(value) if not member.startswith("_")):
        found = inspect.getattr_static(value, member)
        yield signature(f"{name}.{member}", found) if inspect.isfunction(found) else f"{name}.{member}"


def test_python_names():
    names = [f"emberlet.{name}" for name in emberlet.__all__]
    names += [signature(f"emberlet.{name}", getattr(emberlet, name)) for name in ("batch", "create_app", "ServeModel")]
    names.append(signature("emberlet.aws_lambda.handler", import_module("emberlet.aws_lambda").handler))
    context = emberlet.Context("name", Path())
    names += members("emberlet.Context", context)
    names += members("emberlet.Context.response", import_module(emberlet.Context.__module__).Response)
    names += (name for name in members("emberlet.Context.metrics", context.metrics) if name.endswith(")"))
    hold("python", names)


def test_cdk_constructs():
    """Read from the source, since importing the CDK starts Node.js and takes seconds."""
    package = ROOT / "cdk/emberlet_cdk"
    modules = {file.name: ast.parse(file.read_text()).body for file in package.glob("*.py")}
    exported = ast.literal_eval(next(node for node in modules["__init__.py"] if isinstance(node, ast.Assign)).value)
    names = []
    for construct in (node for body in modules.values() for node in body if getattr(node, "name", "") in exported):
        for node in ast.walk(construct):
            if isinstance(node, ast.FunctionDef) and not re.match("_[a-z]", node.name):
                method = f"{construct.name}.{node.name}".removesuffix(".__init__")
                names.append(f"{method}({', '.join(each.arg for each in node.args.args[1:])})")
                for keyword, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
                    names.append(f"{method}({keyword.arg}={ast.unparse(default) if default else ''})")
            elif isinstance(getattr(node, "ctx", None), ast.Store) and re.match(r"self\.[a-z]\w*$", ast.unparse(node)):
                names.append(f"{construct.name}.{node.attr}")
    hold("cdk", names)


def test_commands_and_flags(capsys, monkeypatch):
    main(["--help"])
    commands = [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:]]
    commands.remove("mlchain")
    parsers, names = [], []
    monkeypatch.setattr(argparse.ArgumentParser, "print_help", lambda parser: parsers.append(parser))
    for command in (*commands, "mlchain init", "mlchain run"):
        with pytest.raises(SystemExit):
            main([*command.split(), "--help"])
        names.append(command)
        for action in parsers.pop()._actions:
            for flag in action.option_strings or [action.metavar or action.dest]:
                names += [f"{command} {flag}", *(f"{command} {flag} {choice}" for choice in action.choices or ())]
    hold("commands", (name for name in names if not name.endswith((" -h", " --help"))))


def test_variables():
    """Each setting's, and any other of Emberlet's or SageMaker's that the runtime names."""
    source = "".join(file.read_text() for file in (ROOT / "runtime").rglob("*.py"))
    named = re.findall(r'"((?:EMBERLET|SAGEMAKER)_[A-Z_]*[A-Z])"', source)
    hold("variables", [*named, *(f"EMBERLET_{setting.name.upper()}" for setting in FLAGGED)])


def test_routes(folder, monkeypatch):
    model = folder({"handler.py": "class Model:\n def predict(self, value): return value"})

    def routes(**settings):
        app = emberlet.create_app(model, metrics_write_to="none", **settings)
        public = (route for route in app.routes if not route.path.startswith("/playground/"))  # the page's own
        return {f"{route.path} {method}" for route in public for method in route.methods}

    usual = routes()
    extra = {"management": routes(management_address="8080")}
    for dialect in ("mms", "mms-0.4", "angel", "mlchain"):
        extra[dialect] = routes(dialect=dialect)
    monkeypatch.setenv("SAGEMAKER_MULTI_MODEL", "true")
    extra["multi-model"] = routes()
    names = [f"{mode}: {route}" for mode, found in extra.items() for route in found - usual]
    for protocol in ("angel", "mlchain"):
        names += (f"grpc: {path}" for path in import_module(f"emberlet.compat.{protocol}.grpc").METHODS)
    hold("routes", [*usual, *names])


def test_metric_names(serve):
    server = serve(HERE / "format-1/handler.mar", "--metrics-write-to", "emf")
    server.http.post("/invocations", json=[[1, 2]]).raise_for_status()
    server.http.get("/openapi.json")
    server.ping()
    names = [
        f"prometheus: {sample.name}{{{','.join(sorted(sample.labels))}}} {family.type}"
        for family in text_string_to_metric_families(server.http.get("/metrics").text)
        for sample in family.samples
    ]
    for rules in map(emf.directive, server.stop().metrics()):
        dimensions = " ".join(f"[{','.join(each)}]" for each in rules["Dimensions"])
        names += (f"emf: {rules['Namespace']}/{each['Name']} {each['Unit']} {dimensions}" for each in rules["Metrics"])
    hold("metrics", names)
