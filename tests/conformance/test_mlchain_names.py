"""What the real ML-Chain's packages export works in the stand-in, or is on the migration page."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module

import pytest

from emberlet.compat.mlchain import shim
from support.tools import ROOT, missing

ENVIRONMENT = ROOT / ".tools/mlchain"
PAGE = (ROOT / "docs/migration/mlchain.md").read_text().partition("### Missing")[2]
ROWS = [set(re.findall(r"`\.?([\w.]+)(?:\(\))?`", row.split(" | ")[0])) for row in PAGE.splitlines()]
FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
USES = """
import asyncio, inspect
from typing import List, Union
from mlchain import MlChainError
from mlchain.base import AsyncConverter, Converter, JsonSerializer, MsgpackSerializer, ServeModel
from mlchain.decorators.except_serving import except_serving
from mlchain.decorators import except_serving
from mlchain.server import JsonResponse
from mlchain.workflows_sync import AsyncRateLimiter, Pipeline, Step
from mlchain.workflows_sync.parallel import Parallel
from mlchain.workflows_sync.task import Task

def show(work, *values):
    try:
        print(repr(work(*values)))
    except MlChainError as error:
        print(type(error).__name__, error.code, error.status_code)
    except ZeroDivisionError:
        print("divided by zero")

def piped(first, inputs, **options):
    done = Pipeline(Step(first, max_thread=3), Step(lambda x: x + 1)).run(inputs, **options)
    return [each.output for each in done if each.is_done and each.last_step_output == each.output[-1]]

show(piped, lambda x: x * x, range(3))
show(piped, lambda x: 6 // x, [1, 0, 2])
show(lambda: piped(lambda x: 6 // x, [1, 0, 2], pass_fail_job=True))
show(lambda: piped(abs, iter(range(9)), max_processing_queue=2))
show(lambda: piped(abs, [1], return_output=False))
show(Parallel([Task(pow, 2, n) for n in range(3)]).run)

for value, hint in (("[1]", list), ("7", int), ("x", int), ("yes", bool), (["1", "2"], List[int]), (3, str),
                    ("2.5", Union[float, list]), ("2", (int, list)), ("2", inspect.Parameter.empty)):
    show(Converter().convert, value, hint)
    show(lambda: asyncio.run(AsyncConverter().convert(value, hint)))
show(Converter().convert_file, "a.txt", b"words", str)
for work in (JsonSerializer().encode, MsgpackSerializer().encode, JsonResponse):
    show(work, {"deep": [object()]})

class Model:
    size = 3
    def add(self, a, b=1): return a + b
    async def later(self, a):
        async with AsyncRateLimiter(1000):
            return a
    @except_serving
    def hidden(self): pass

served = ServeModel(Model())
show(lambda: sorted(served.get_all_func()))
show(lambda: served.call_function("add", None, 1, b=5))
show(lambda: asyncio.run(served.call_async_function("later", None, 4)))
show(served.call_function, "size")
show(served.get_function, "hidden")
"""


def exports(site):
    """Each name that a package's __init__.py has: the modules that it can be imported from, and its definition."""

    def find(module, name):
        stem = site.joinpath(*module.split("."))
        is_package = stem.is_dir()
        for node in ast.walk(ast.parse((stem / "__init__.py" if is_package else stem.with_suffix(".py")).read_text())):
            if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("mlchain")):
                base = module if is_package else module.rpartition(".")[0]
                source = f"{base}.{node.module}" if node.level else node.module
                for alias in node.names:
                    if name in (None, alias.asname or alias.name):
                        for found, places, definition in find(source, "*" if alias.name == "*" else alias.name):
                            yield alias.asname or found, [(module, alias.asname or found), *places], definition
            elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.Assign) and node.col_offset == 0:
                own = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name
                if name in (None, "*", own) and re.fullmatch(r"[a-zA-Z]\w*|__version__", own):
                    yield own, [(module, own)], node

    for file in sorted(site.glob("mlchain/**/__init__.py")):
        yield from find(".".join(file.parent.relative_to(site).parts), None)


def gaps(site):
    """Each as its owner and its name."""
    for name, places, definition in exports(site):
        for module, known_as in places:
            try:
                ours = getattr(import_module(module), known_as)
            except (ImportError, AttributeError):
                yield module, known_as
                continue
            if isinstance(definition, ast.FunctionDef) and not takes_the_same(definition, ours):
                yield module, name
            for method in definition.body if isinstance(definition, ast.ClassDef) else ():
                if isinstance(method, FUNCTIONS) and re.fullmatch(r"[a-z]\w*|__\w+__", method.name):
                    own = next((vars(each)[method.name] for each in ours.__mro__ if method.name in vars(each)), None)
                    if own is None or not takes_the_same(method, own):
                        yield definition.name, method.name


def takes_the_same(definition, ours):
    """Callers give the arguments by name and by position."""
    if not callable(ours) or re.fullmatch(r"__(?!init).*", definition.name):
        return True
    theirs = [argument.arg for argument in definition.args.args]
    return list(inspect.signature(ours).parameters)[: len(theirs)] == theirs


def is_listed(owner, name):
    is_class = name[0].isupper() and not name.isupper()
    return any(
        {owner, name} <= row or f"{owner}.{name}" in row or (is_class and name in row) or package_of(owner) in row
        for row in ROWS
    )


def package_of(module):
    return ".".join(module.split(".")[:2]) if "." in module else None


@pytest.fixture
def site():
    if not (found := next(ENVIRONMENT.glob("lib/*/site-packages/mlchain"), None)):
        missing("the mlchain environment is not installed: run .ci/install-tools")
    shim.install()
    return found.parent


@pytest.mark.slow
def test_each_exported_name_works_or_is_listed_as_missing(site):
    assert {"Pipeline", "Converter", "ServeModel", "MlChainError", "FlaskServer"} <= {each[0] for each in exports(site)}
    found = set(gaps(site))
    assert ("mlchain.client", "get_model") in found
    assert not (unlisted := sorted(".".join(gap) for gap in found if not is_listed(*gap))), "\n".join(unlisted)


@pytest.mark.slow
def test_a_project_that_uses_them_gets_the_same_results(site):
    env = {"DISABLE_GEVENT_FIX": "1", "PYTHONDONTWRITEBYTECODE": "1"}  # and no Sentry address
    stand_in = "from emberlet.compat.mlchain import shim; shim.install()\n"
    theirs, ours = (
        subprocess.run([python, "-I", "-c", start + USES], capture_output=True, text=True, env=env, timeout=120)
        for python, start in ((ENVIRONMENT / "bin/python", ""), (sys.executable, stand_in))
    )
    assert (theirs.returncode, ours.returncode) == (0, 0), theirs.stderr + ours.stderr
    assert ours.stdout == theirs.stdout
    assert ours.stdout.startswith("[[0, 1], [1, 2], [4, 5]]\n")
