import gc
import os

import hypothesis
import pytest

# Set before any library is imported, so that none probes the metadata address or reports home.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_EMF_ENVIRONMENT="local",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",  # where nothing listens, so that a call that no test steers stays here
    ORT_DISABLE_TELEMETRY="1",
    SAM_CLI_TELEMETRY="0",
    CDK_DISABLE_CLI_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    BENTOML_DO_NOT_TRACK="true",
    DO_NOT_TRACK="1",
    UV_PYTHON_DOWNLOADS="never",
    EMBERLET_HOST="127.0.0.1",
)

# The same examples in every run. `--hypothesis-profile thorough` tries many more, and new ones.
hypothesis.settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
hypothesis.settings.register_profile("thorough", database=None, deadline=None, max_examples=3000)
hypothesis.settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the collector off the imported libraries. A walk over them takes half a second, and apps ask for many."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold the time, as gzip's do, and every worker must give a test the same name."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, so one worker runs them all. Named groups of files take longest, and go first."""
    items.sort(key=lambda item: not item.get_closest_marker("xdist_group"))
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.location[0]))


@pytest.fixture
def folder(tmp_path):
    """Writes a model folder from a dict of files."""
    from support.models import write_folder

    return lambda files, name="m": write_folder(tmp_path / name, files)


@pytest.fixture
def client(folder):
    """An in-process client for the app of one model folder."""
    from fastapi.testclient import TestClient

    import emberlet

    def connect(files, **settings):
        return TestClient(emberlet.create_app(folder(files), metrics_write_to="none", **settings))

    return connect


@pytest.fixture
def start(tmp_path):
    """Makes processes that are ended when the test is."""
    started = []

    def make(kind, *arguments, **options):
        started.append(kind(*arguments, folder=tmp_path / f"process-{len(started)}", **options))
        return started[-1]

    yield make
    for process in started:
        process.kill()


@pytest.fixture
def serve(start):
    from support.servers import Server

    def run(*arguments, wait=True, **options):
        server = start(Server, arguments, **options)
        return server.wait_ready() if wait else server

    return run


@pytest.fixture
def function(start):
    from support.aws_lambda import Function

    return lambda *models, **env: start(Function, env={"EMBERLET_MODELS": ",".join(map(str, models))} | env)


@pytest.fixture
def gate(tmp_path):
    from support.gates import Gate

    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def managed(serve, tmp_path):
    """A server with the management API on its one port, and `tmp_path`/store as its model store."""
    from support.tools import free_port

    def run(*arguments, **options):
        port = free_port()
        (tmp_path / "store").mkdir(exist_ok=True)
        flags = ["--port", port, "--management-address", port, "--model-store", tmp_path / "store"]
        return serve(*arguments, *flags, port=port, **options)

    return run
