"""LightGBM and XGBoost, compiled or kept as libraries, in an image whose base has no libgomp."""

import cloudpickle
import httpx
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from support.containers import unpacked
from support.tools import free_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-debian")]

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"spend": RANDOM.normal(size=200), "plan": pd.Categorical(RANDOM.choice(["a", "b"], 200))})
TARGET = TABLE.spend + (TABLE.plan == "a")


def test_the_image_has_the_cpu_build_and_libgomp(build, debian, tmp_path):
    models = {
        "light": lightgbm.LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1).fit(TABLE, TARGET),
        "extreme": xgboost.XGBRegressor(n_estimators=5, n_jobs=1, enable_categorical=True).fit(TABLE, TARGET),
    }
    models["light"].booster_.save_model(tmp_path / "light.txt")
    models["extreme"].save_model(tmp_path / "extreme.ubj")
    built = build(tmp_path / "light.txt", tmp_path / "extreme.ubj", "--base", debian, "--no-verify")
    assert f"xgboost-cpu=={xgboost.__version__}" in built.report["packages"]
    assert not built.packages & {"xgboost", "pandas", "scikit-learn", "onnxruntime"}

    url, rows = f"http://127.0.0.1:{(port := free_port())}", TABLE[:5]
    with unpacked(f"oci-archive:{built.path}") as image, image.start(env={"EMBERLET_PORT": port}) as container:
        assert not list((image.root / "usr").rglob("libgomp*"))
        container.wait_for(f"{url}/ping", 200)
        for name, model in models.items():
            reply = httpx.post(f"{url}/predictions/{name}", json=rows.to_dict("list"), timeout=120, trust_env=False)
            assert reply.json() == {"prediction": pytest.approx(model.predict(rows).tolist())}


def test_a_compiled_model_answers_in_its_image(build, debian, tmp_path):
    model = lightgbm.LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1).fit(TABLE, TARGET)
    model.booster_.save_model(tmp_path / "light.txt")
    built = build(tmp_path / "light.txt", "--base", debian)
    assert "lightgbm" not in built.packages

    url, rows = f"http://127.0.0.1:{(port := free_port())}", TABLE[:5]
    with unpacked(f"oci-archive:{built.path}") as image, image.start(env={"EMBERLET_PORT": port}) as container:
        container.wait_for(f"{url}/ping", 200)
        reply = httpx.post(f"{url}/invocations", json=rows.to_dict("list"), timeout=120, trust_env=False)
        assert reply.json() == {"prediction": pytest.approx(model.predict(rows).tolist())}


def test_an_image_is_refused_for_another_pythons_bytecode(refused, skeleton, folder):
    described = "flavors:\n  python_function:\n    loader_module: mlflow.pyfunc.model\n    python_version: 3.12.4\n"
    model = folder({"MLmodel": described, "python_model.pkl": cloudpickle.dumps(lambda rows: rows)})
    said = refused(model, "--base", skeleton, "--no-verify")
    assert "holds bytecode of Python 3.12, which Python 3.11 cannot run" in said
    assert "python:3.12-slim" in said
