"""Emberlet as a user gets it: installed into an empty environment, and run outside the checkout.

CI runs one case. FULL_CONFORMANCE adds every Python, the git URL and every extra.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import httpx
import pytest
from uv import find_uv_bin

from support import mxnet_models, tasks
from support.bases import skeleton
from support.images import Built
from support.models import write_folder
from support.servers import Process, Server, wait_for
from support.tools import ROOT, SAMPLE_MODELS, emberlet, free_port, missing, require

pytestmark = pytest.mark.slow

OWN_PYTHON = "{}.{}".format(*sys.version_info)
PYTHONS = ("3.11", "3.12", "3.13")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
DIGITS = SAMPLE_MODELS / "digits"
FULL = pytest.mark.skipif(not os.environ.get("FULL_CONFORMANCE"), reason="the matrix takes minutes: make conformance")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def find_python(version):
    if version == OWN_PYTHON:
        return sys.executable
    folder = ROOT / f".tools/python{version}/bin"
    return shutil.which(f"python{version}", path=f"{folder}:{os.environ['PATH']}") or missing(
        f"Python {version} is not installed: run make conformance"
    )


class Installation:
    """An environment, and beside it an empty folder to work in. Only uv's cache is shared with the machine."""

    def __init__(self, folder, version):
        self.version, self.folder, self.bin = version, folder / "work", folder / "environment/bin"
        self.python, self.program = self.bin / "python", self.bin / "emberlet"
        self.folder.mkdir()
        self.env = {
            "PATH": f"{self.bin}:{os.environ['PATH']}",
            "PYTHONPATH": "",
            "UV_CACHE_DIR": run(find_uv_bin(), "--color", "never", "cache", "dir").strip(),
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        run(find_uv_bin(), "venv", "--python", find_python(version), self.bin.parent, cwd=self.folder)

    def install(self, *arguments):
        run(find_uv_bin(), "pip", "install", "--python", self.python, *arguments, cwd=self.folder)

    def emberlet(self, *arguments, **options):
        return emberlet(*arguments, program=self.program, env=self.env, cwd=self.folder, **options)

    def predict(self, model, request):
        return json.loads(self.emberlet("predict", model, "-", input=json.dumps(request)).stdout)

    def script(self, source):
        return run(self.python, "-c", source, env=os.environ | self.env, cwd=self.folder)

    def serve(self, start, *arguments):
        return start(Server, arguments, program=self.program, env=self.env, cwd=self.folder).wait_ready()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl")).as_uri()


@pytest.fixture
def git_url():
    """It installs what is committed."""
    require("git")
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git repository")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture
def user(tmp_path, python):
    yield Installation(tmp_path, python)
    for name in ("environment", "cache"):  # gigabytes over the matrix, which pytest would keep for three runs
        shutil.rmtree(tmp_path / name, ignore_errors=True)


@pytest.mark.parametrize(
    ("source", "python"),
    [
        pytest.param(source, python, marks=() if (source, python) == ("wheel", OWN_PYTHON) else FULL)
        for source in ("wheel", "git_url")
        for python in dict.fromkeys((*PYTHONS, OWN_PYTHON))
    ],
)
def test_the_base_install_does_the_main_job(source, user, start, request):
    user.install(f"emberlet @ {request.getfixturevalue(source)}")
    [packages] = user.bin.parent.glob("lib/*/site-packages")
    [record] = packages.glob("emberlet-*.dist-info/RECORD")
    installed = {line.partition("/")[0] for line in record.read_text().splitlines()}
    assert installed - {"..", record.parent.name} == {"emberlet", "emberlet_cdk", "emberlet_packager"}

    user.emberlet("init", "words")
    assert "matching: 1" in user.emberlet("pack", "words").stderr

    server = user.serve(start, "words.mar")
    assert server.http.post("/invocations", json={"text": "awful"}).json() == {"label": "negative", "score": -2}
    assert "<html" in server.http.get("/").text
    server.stop()
    [row] = user.predict(shutil.copy(DIGITS / "model.onnx", user.folder), [[0] * 64])["probabilities"]
    assert sum(row) == pytest.approx(1, abs=1e-4)

    base = skeleton(python=f"{user.version}.0").save(user.folder / "base.tar")
    done = user.emberlet("build", "words.mar", "--base", base, "-o", "image.tar", "--json")
    image = Built(user.folder / "image.tar", json.loads(done.stdout), done.stderr)
    assert {"awslambdaric", "uvicorn"} <= image.packages
    assert not {"onnx", "uv"} & image.packages
    handler = f"opt/emberlet/lib/python{user.version}/site-packages/emberlet/aws_lambda/__init__.py"
    assert handler in image.layer("runtime").getnames()
    image.path.unlink()

    user.emberlet("template", "--target", "lambda", "-o", "sam")
    assert "AWS::Serverless::Function" in (user.folder / "sam/template.yaml").read_text()
    user.emberlet("template", "--target", "fargate", "--format", "cdk", "-o", "cdk")
    assert "FargateEndpoint" in (user.folder / "cdk/app.py").read_text()


def try_cdk(user, start):
    user.env["PATH"] += f":{ROOT}/.tools/node/bin"
    assert "LambdaEndpoint" in user.script("import emberlet_cdk; print(emberlet_cdk.LambdaEndpoint)")


def try_grpc(user, start):
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    user.serve(start, DIGITS, "--grpc-port", port := free_port())
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
    assert answer.status == answer.SERVING


def try_hdfs(user, start):
    """With no cluster, the client gets as far as a port where nothing listens."""
    user.env["EMBERLET_DOWNLOAD_RETRIES"] = "0"
    assert "refused" in user.emberlet("inspect", f"hdfs://127.0.0.1:{free_port()}/m", status=1).stderr.lower()


def try_keystore(user, start):
    """An HTTPS address with no keystore gets a self-signed certificate."""
    address = f"https://127.0.0.1:{free_port()}"
    settings = f"inference_address={address}\nmanagement_address=http://127.0.0.1:{free_port()}\n"
    write_folder(user.folder, {"config.properties": settings})
    command = [user.program, "serve", DIGITS, "--mms-config", "config.properties"]
    server = start(Process, command, env=user.env, cwd=user.folder)
    wait_for(lambda: server.process.poll() is not None or "Ready" in server.stderr)
    assert server.process.poll() is None, server.stderr
    assert httpx.get(f"{address}/ping", verify=False, trust_env=False).status_code == 200


def try_mlchain(user, start):
    source = """
    from mlchain.base import ServeModel
    from mlchain.server import TemplateResponse

    class Greeter:
        def greet(self, name: str):
            return TemplateResponse("page.html", name=name)

    serve_model = ServeModel(Greeter())
    """
    files = {"mlconfig.yaml": "entry_file: main.py", "main.py": source, "templates/page.html": "Hello {{ name }}"}
    server = user.serve(start, write_folder(user.folder / "greeter", files))
    assert server.http.post("/call/greet", data={"name": "Ada"}).text == "Hello Ada"
    assert user.script("import blosc; print(blosc.decompress(blosc.compress(b'ab')))") == "b'ab'\n"


def try_mxnet(user, start):
    name, [(inputs, outputs), *_] = next(iter(mxnet_models.make_checkpoints(user.python, user.folder).items()))
    answer = user.predict(name, inputs)
    assert {key: rows[0] for key, rows in answer.items()} == {
        key: pytest.approx(rows[0], abs=1e-5) for key, rows in outputs.items()
    }


def try_pmml(user, start):
    require("java")
    document = """<PMML xmlns="http://www.dmg.org/PMML-4_4" version="4.4"><Header/>
    <DataDictionary>
      <DataField name="x" optype="continuous" dataType="double"/>
      <DataField name="y" optype="continuous" dataType="double"/>
    </DataDictionary>
    <RegressionModel functionName="regression">
      <MiningSchema><MiningField name="x"/><MiningField name="y" usageType="target"/></MiningSchema>
      <RegressionTable intercept="1"><NumericPredictor name="x" coefficient="2"/></RegressionTable>
    </RegressionModel></PMML>"""
    write_folder(user.folder, {"line.pmml": document})
    assert list(user.predict("line.pmml", {"x": 3}).values()) == [7]


def try_sklearn(user, start):
    user.script(
        "import joblib, pandas, sklearn.linear_model as models\n"
        "joblib.dump(models.LinearRegression().fit(pandas.DataFrame({'x': [0, 1]}), [1, 3]), 'line.joblib')"
    )
    assert user.predict("line.joblib", {"x": 3}) == {"prediction": pytest.approx(7)}


def try_text(user, start):
    model = write_folder(user.folder / "embedder", tasks.embedder())
    assert user.predict(model, ["good film"]) == [pytest.approx(tasks.embedding("good film"), abs=1e-5)]


@FULL
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"torch"}))
def test_an_extra_works_by_itself(extra, user, wheel, start):
    if (extra, user.version) == ("mxnet", "3.13"):
        pytest.skip("MXNet needs NumPy 1, which has no wheel for Python 3.13")
    user.install("--only-binary", ":all:", f"emberlet[{extra}] @ {wheel}")
    globals()[f"try_{extra}"](user, start)


@FULL
@pytest.mark.parametrize("python", PYTHONS)
def test_the_torch_extra_resolves(python, wheel, tmp_path):
    """It is not installed, since the index's build takes gigabytes. test_torchscript.py runs on one that is."""
    options = ["--python-version", python, "--only-binary", ":all:", "--no-annotate", "--no-header"]
    pins = run(find_uv_bin(), "pip", "compile", "-", *options, input=f"emberlet[torch] @ {wheel}", cwd=tmp_path)
    assert "\ntorch==" in pins


@FULL
@pytest.mark.parametrize("python", ["3.13"])
def test_mxnet_on_a_python_that_is_too_new_says_so(user, wheel):
    user.install(f"emberlet @ {wheel}")
    write_folder(user.folder / "net", {"net-0000.params": b"", "net-symbol.json": "{}"})
    assert "Python 3.11 or 3.12" in user.emberlet("predict", "net", "-", input="[]", status=1).stderr
    refusal = user.emberlet("pack", SAMPLE_MODELS / "mms_char_cnn", status=1, timeout=60)
    assert "Python 3.11 or 3.12" in refusal.stderr
