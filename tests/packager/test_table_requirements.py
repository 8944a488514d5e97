"""What is installed for a pickle or a booster's file, which is told without loading it."""

import io
import pickle

import catboost
import cloudpickle
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
import xgboost
from packaging.requirements import Requirement
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from emberlet.model.config import Overrides
from emberlet_packager.dependencies import with_cpu_xgboost
from emberlet_packager.stage import stage_model

ROWS = np.random.default_rng(0).normal(size=(60, 2))
TABLE, LABELS = pd.DataFrame(ROWS, columns=["a", "b"]), (ROWS[:, 0] > 0).astype(int)
SKLEARN, XGBOOST = f"scikit-learn=={sklearn.__version__}", f"xgboost=={xgboost.__version__}"


@pytest.fixture
def requirements(folder, tmp_path):
    def of(files):
        staged = stage_model(str(folder(files)), tmp_path / "staged", Overrides(), verify=False, compile=False)
        return set(staged.requirements)

    return of


def boosted():
    return xgboost.XGBClassifier(n_estimators=2, n_jobs=1)


def light():
    return lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1)


def compressed(model):
    joblib.dump(model, file := io.BytesIO(), compress=3)
    return file.getvalue()


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_xgboosts_file_gives_its_version(requirements, form):
    data = bytes(boosted().fit(TABLE, LABELS).get_booster().save_raw(form))
    assert requirements({f"model.{form}": data}) == {XGBOOST}


def test_xgboosts_old_binary_form_gives_its_release(requirements):
    header = b"binf" + np.array([0, 2, 0, 1, 0, 1, 7], "<u4").tobytes()
    assert requirements({"model.xgb": header + bytes(200)}) == {"xgboost==1.7.*", "numpy<2"}


@pytest.mark.parametrize(
    ("name", "dumps", "more"),
    [
        ("model.joblib", compressed, set()),
        ("model.pkl", lambda model: pickle.dumps(model, 2), set()),
        ("model.pickle", pickle.dumps, set()),
        ("model.skops", skops.io.dumps, {"skops"}),
    ],
)
def test_a_pipeline_brings_its_booster(requirements, name, dumps, more):
    model = make_pipeline(StandardScaler(), boosted()).fit(TABLE, LABELS)
    assert requirements({name: dumps(model)}) == {SKLEARN, XGBOOST, "pandas", *more}


def test_catboosts_file_is_read_by_any_later_release(requirements, tmp_path):
    catboost.CatBoostClassifier(2, verbose=0, allow_writing_files=False).fit(ROWS, LABELS).save_model(tmp_path / "c")
    assert requirements({"model.cbm": (tmp_path / "c").read_bytes()}) == {"catboost>=1.2"}


def test_lightgbms_text_is_read_by_any_later_release(requirements):
    text = light().fit(TABLE, LABELS).booster_.model_to_string().replace("version=v4", "version=v3")
    assert requirements({"model.txt": text}) == {"lightgbm>=4"}


def test_lightgbms_old_estimator_needs_its_own_release(requirements):
    data = pickle.dumps(light().fit(ROWS, LABELS)).replace(b"version=v4", b"version=v3")
    assert requirements({"model.pkl": data}) >= {"lightgbm<4", "numpy<2", SKLEARN}


def test_a_function_that_is_saved_by_value_needs_cloudpickle(requirements):
    model = make_pipeline(FunctionTransformer(lambda rows: rows * 2), LogisticRegression()).fit(ROWS, LABELS)
    assert requirements({"model.pkl": cloudpickle.dumps(model)}) == {SKLEARN, "cloudpickle"}


def test_a_word_in_a_vocabulary_is_no_requirement(requirements):
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["xgboost lightgbm", "catboost"], [0, 1])
    assert requirements({"model.pkl": pickle.dumps(model)}) == {SKLEARN}


@pytest.mark.parametrize("line", ["xgboost==3.0.5", "xgboost-cpu==3.0.5"])
def test_a_listed_build_wins(requirements, line):
    data = bytes(boosted().fit(ROWS, LABELS).get_booster().save_raw("ubj"))
    assert requirements({"model.ubj": data, "requirements.txt": line}) == {line}


@pytest.mark.parametrize(
    ("listed", "platform", "installed"),
    [
        (["xgboost"], "linux", ["xgboost-cpu"]),
        (["XGBoost[pandas]~=3.1.0", "six"], "linux", ["six", "xgboost-cpu[pandas]~=3.1.0"]),
        (["xgboost==3.2.0", "xgboost-cpu==3.2.0"], "linux", ["xgboost-cpu==3.2.0"] * 2),
        (["xgboost-cpu==3.2.0"], "darwin", ["xgboost==3.2.0"]),
        (["xgboost==2.1.0"], "linux", ["xgboost==2.1.0"]),
        (["xgboost>=1.5", "xgboost<2"], "linux", ["xgboost>=1.5", "xgboost<2"]),
        (["xgboost<2; sys_platform == 'darwin'", "xgboost; sys_platform == 'linux'"], "linux", ["xgboost-cpu"]),
        (["xgboost @ file:///xgboost.whl"], "linux", ["xgboost @ file:///xgboost.whl"]),
    ],
)
def test_the_cpu_build_is_taken_where_there_is_one(listed, platform, installed):
    assert with_cpu_xgboost(map(Requirement, listed), platform) == list(map(Requirement, installed))
