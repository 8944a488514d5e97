"""Images of Angel and PMML models."""

import os
import shutil
from pathlib import Path

import httpx
import pytest

from support.angel_models import pmml_line, sparse, write_linear
from support.containers import unpacked
from support.tools import free_port, require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-debian")]


def test_a_base_without_java_is_refused(refused, skeleton, folder):
    words = refused(folder({"m.pmml": pmml_line()}), "--base", skeleton, "--no-verify")
    assert "PMML models need Java, but the base has no java in its PATH" in words


@pytest.mark.skipif(not os.environ.get("FULL_CONFORMANCE"), reason="it takes half a minute: set FULL_CONFORMANCE=1")
def test_both_answer_under_lambdas_emulator(build, debian, folder, tmp_path):
    require("java")
    models = write_linear(tmp_path / "lr"), folder({"m.pmml": pmml_line()}, "line")
    built = build(*models, "--base", debian, "--allow-missing-library", "java", "--no-verify")
    assert "pypmml" in built.packages
    assert "PMML models need Java" in built.log

    front, back = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    addresses = ["--runtime-interface-emulator-address", front, "--runtime-api-address", back]
    url = f"http://{front}/2015-03-31/functions/function/invocations"
    with unpacked(f"oci-archive:{built.path}") as image:
        java = Path(shutil.which("java")).resolve().parents[1]
        shutil.copytree(java, image.root / "opt/java", ignore=shutil.ignore_patterns("docs", "jmods", "src.zip"))
        for name, event, key, expected in (("lr", sparse({0: 1}), "pred", 1.5), ("line", {"x": 2}, "y", 5)):
            variables = {"EMBERLET_MODELS": f"/opt/emberlet/models/{name}", "JAVA_HOME": "/opt/java"}
            with image.start("lambda", *addresses, env=variables) as container:
                container.wait_for(f"http://{front}/", 404)
                answer = httpx.post(url, json=event, timeout=120, trust_env=False).json()
                assert answer.get(key) == expected, (answer, container.stderr)
                container.stop()
