import json
import os
import shutil

import pytest

from support import bases
from support.containers import run
from support.ecr import docker_registry
from support.images import Built, write_wheel
from support.tools import SAMPLE_MODELS, emberlet, require


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """Holds gigabytes by the end, which pytest would keep for three runs."""
    folder = tmp_path_factory.mktemp("images")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def build_environment(workspace):
    """A build cache that starts empty. uv's own stays, or each test would download every wheel again."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return {
        "XDG_CACHE_HOME": str(workspace / "cache"),
        "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR") or f"{user_cache}/uv",
        "DOCKER_CONFIG": str(workspace / "no-logins"),
        "REGISTRY_AUTH_FILE": str(workspace / "no-logins"),
        "PATH": os.pathsep.join([os.environ["PATH"], *map(str, bases.TOOLS.glob("python3.*/bin"))]),
    }


@pytest.fixture(scope="session")
def build(workspace, build_environment):
    outputs = (workspace / f"image-{number}.tar" for number in range(1000))

    def run_build(*arguments, env=None, **options):
        output = next(outputs)
        done = emberlet("build", *arguments, "-o", output, "--json", env=build_environment | (env or {}), **options)
        return Built(output, json.loads(done.stdout), done.stderr)

    return run_build


@pytest.fixture
def refused(tmp_path, build_environment):
    """Runs a build that must fail cleanly, and gives what it said."""

    def run_build(*arguments, status=1, env=None):
        output = tmp_path / "out/image.tar"
        done = emberlet("build", "-o", output, *arguments, env=build_environment | (env or {}), status=status)
        assert "Traceback" not in done.stderr
        assert not done.stdout
        assert not list(output.parent.glob("*"))
        return done.stderr

    return run_build


@pytest.fixture(scope="session")
def skeleton(workspace):
    return bases.skeleton().save(workspace / "skeleton.tar")


@pytest.fixture(scope="session")
def debian(workspace):
    return bases.debian().save(workspace / "debian.tar")


@pytest.fixture(scope="session")
def digits(workspace):
    emberlet("pack", SAMPLE_MODELS / "digits", "-o", workspace / "digits.mar")
    return workspace / "digits.mar"


@pytest.fixture(scope="session")
def widget(workspace):
    """The requirement for a wheel with a script, a .pth file, and a library that links to libgadget.so.1."""
    require("gcc")
    for name, linked in (("libgadget.so.1", []), ("libwidget.so", ["-Wl,--no-as-needed", "libgadget.so.1"])):
        run("gcc", "-shared", f"-Wl,-soname,{name}", "-o", name, *linked, "-xc", os.devnull, cwd=workspace)
    files = {
        "widget/__init__.py": "def main():\n    import on_pth\n\n    print(on_pth.__file__)\n",
        "widget/libwidget.so": (workspace / "libwidget.so").read_bytes(),
        "widget/template.py": "{% not python %}",
        "widget_extras/on_pth.py": "",
        "widget.pth": "widget_extras\n",
        "widget-1.0.dist-info/entry_points.txt": "[console_scripts]\nwidget = widget:main\n",
    }
    return f"widget @ {write_wheel(workspace, 'widget', '1.0', files, 'Requires-Dist: emberlet').as_uri()}"


@pytest.fixture(scope="session")
def open_registry(workspace):
    """The HOST:PORT of a real registry that asks for no login."""
    with docker_registry(workspace / "open-registry") as address:
        yield address
