"""XGBoost, LightGBM and CatBoost with no code, against what the libraries themselves answer."""

import json
import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from emberlet.core.errors import ModelError
from support.models import scaled
from support.tables import (
    NEW,
    NEW_SCORE,
    TABLE,
    TARGETS,
    WORDS,
    as_categories,
    assert_answers_as,
    columns,
    pickled,
    records,
)
from support.tools import emberlet

pytestmark = pytest.mark.filterwarnings("ignore")

TRAIN, LATER, LATER_TARGET = as_categories(TABLE), as_categories(NEW), (NEW_SCORE > 0.5).astype(int)
CSV = {"content-type": "text/csv", "accept": "application/json"}


def filled(table):
    return table.fillna({"city": "none"})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each has stopped early, and has trees past its best round where its library keeps them."""
    fast = {"n_estimators": 60, "learning_rate": 0.6, "early_stopping_rounds": 5, "n_jobs": 1}
    xgb = xgboost.XGBClassifier(enable_categorical=True, **fast)
    xgb.fit(TRAIN, TARGETS["two"], eval_set=[(LATER, LATER_TARGET)], verbose=False)
    assert xgb.best_iteration + 1 < xgb.get_booster().num_boosted_rounds()
    lgb = lightgbm.LGBMClassifier(verbose=-1, min_data_per_group=5, **fast)
    lgb.fit(TRAIN, TARGETS["two"], eval_set=[(LATER, LATER_TARGET)])
    cat = catboost.CatBoostClassifier(10, cat_features=[*WORDS, "floor"], verbose=0, allow_writing_files=False)
    cat.fit(filled(TABLE), TARGETS["words"])
    folder = tmp_path_factory.mktemp("boosters")
    for name, model in (("m.json", xgb), ("m.ubj", xgb), ("m.txt", lgb.booster_), ("m.cbm", cat)):
        model.save_model(str(folder / name))
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    indented = b"\xef\xbb\xbf" + json.dumps(json.loads(files["m.json"]), indent=2).encode()
    return {
        "xgboost": (xgb, LATER, [("m.json", files["m.json"]), ("m.json", indented), ("m.ubj", files["m.ubj"])]),
        "lightgbm": (lgb, LATER, [("m.txt", files["m.txt"]), ("m.txt", files["m.txt"].replace(b"\n", b"\r\n"))]),
        "catboost": (cat, filled(NEW), [("m.cbm", files["m.cbm"])]),
    }


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_every_file_that_a_library_saves_answers_as_its_estimator(models, client, folder, library):
    model, table, files = models[library]
    bare = model.get_booster() if library == "xgboost" else getattr(model, "booster_", model)
    for name, data in (*files, ("m.joblib", pickled(model)), ("m.pkl", pickle.dumps(bare))):
        served = client({name: data, "emberlet.toml": f'model = "{name}"'})
        assert_answers_as(served.post("/invocations", json=records(table.iloc[:, ::-1])).json(), model, table)
        found = served.post("/invocations", content=table.to_csv(index=False), headers=CSV).json()
        assert found["label"] == model.predict(table).tolist()


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_bare_file_is_known_by_its_content(models, tmp_path, library):
    model, table, [(name, data), *_] = models[library]
    (tmp_path / name).write_bytes(data)
    done = emberlet("predict", tmp_path / name, "-", input=json.dumps(records(table)))
    assert_answers_as(json.loads(done.stdout), model, table)


def test_an_unseen_category_is_what_it_is_to_the_library(models, client):
    row = records(LATER[:1])[0]
    strict = client({"m.ubj": models["xgboost"][2][2][1], "emberlet.toml": 'model = "m.ubj"'})
    reply = strict.post("/invocations", json=[row, row | {"city": "Rome"}])
    assert "column 'city' has 'Rome' in row 1, which is not a category" in reply.json()["message"]
    lenient = client({"m.txt": models["lightgbm"][2][0][1], "emberlet.toml": 'model = "m.txt"'})
    unseen, missing = lenient.post("/invocations", json=[row | {"city": "Rome"}, row | {"city": None}]).json()
    assert unseen == missing


def test_mlflows_bodies_are_answered_with_a_record_for_each_row(models, client):
    model, table, [(name, data), *_] = models["lightgbm"]
    served, rows = client({name: data}), records(table[:3])
    split = {"columns": list(table), "index": [0, 1, 2], "data": [list(row.values()) for row in rows]}
    for body in ({"dataframe_records": rows}, {"dataframe_split": split}, {"dataframe_split": {"data": split["data"]}}):
        assert_answers_as(served.post("/invocations", json=body).json()["predictions"], model, table[:3])
    for body in ({"dataframe_records": split}, {"dataframe_split": rows}, {"dataframe_records": []}):
        assert served.post("/invocations", json=body).status_code == 400


def test_lightgbm_takes_the_names_and_the_ordered_categories_of_training(client):
    bands = pd.cut(TABLE.age, [0, 30, 50, 99], labels=["young", "middle", "old"])
    table = pd.DataFrame({"yearly income": TABLE.income, "age band": bands, "home city": TRAIN.city})
    model = lightgbm.LGBMRegressor(n_estimators=8, verbose=-1, n_jobs=1).fit(table, TARGETS["score"])
    served = client({"m.txt": model.booster_.model_to_string()})
    assert_answers_as(served.post("/invocations", json=records(table)).json(), model, table)
    assert_answers_as([served.post("/invocations", json=records(table)[0]).json()], model, table[:1])
    found = served.post("/invocations", content=table.to_csv(index=False), headers=CSV).json()
    np.testing.assert_allclose(found, model.predict(table))


def test_lightgbms_categories_are_refused_where_their_columns_are_in_doubt(client):
    table = pd.DataFrame({"level": TABLE.age % 3, "band": pd.cut(TABLE.income, [0, 1e4, 3e4, 1e9], labels=[*"abc"])})
    model = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1).fit(table, TARGETS["score"])
    with pytest.raises(ModelError, match="does not say which columns its lists of categories are for"):
        client({"m.txt": model.booster_.model_to_string()})


def test_lightgbms_ordered_numbers_are_not_given_to_a_column_that_was_only_declared(client):
    table = pd.DataFrame(
        {"level": TABLE.calls.clip(0, 2), "band": pd.cut(TABLE.age, [0, 30, 50, 99], labels=[1, 2, 3])}
    )
    model = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1)
    with pytest.raises(ModelError, match="does not say which columns"):
        client({"m.pkl": pickled(model.fit(table, TARGETS["score"], categorical_feature=["level"]))})


def test_catboost_takes_booleans_and_the_texts_that_filled_its_gaps(client):
    table = TABLE[["owner", "city", "plan"]].fillna("None").replace({"plan": {"max": ""}})
    model = catboost.CatBoostRegressor(20, cat_features=list(table), verbose=0, allow_writing_files=False)
    served = client({"m.pkl": pickled(model.fit(table, TARGETS["score"]))})
    assert_answers_as(served.post("/invocations", json=records(table)).json(), model, table)
    found = served.post("/invocations", content=table.to_csv(index=False), headers=CSV).json()
    np.testing.assert_allclose(found, model.predict(table))


def test_a_booster_votes_beside_a_one_hot_pipeline(client):
    line = make_pipeline(columns(), LogisticRegression())
    model = VotingClassifier([("line", line), ("trees", xgboost.XGBClassifier(enable_categorical=True))], voting="soft")
    served = client({"m.pkl": pickled(model.fit(TRAIN, TARGETS["two"]))})
    assert_answers_as(served.post("/invocations", json=records(LATER)).json(), model, LATER)


def test_xgboosts_categories_that_are_not_ascii_are_never_mistaken(client):
    names = ["Bogotá", "Köln", "Oslo", "Zürich"]
    table = pd.DataFrame({"city": pd.Categorical(names * 10), "age": 1.0})
    model = xgboost.XGBRegressor(enable_categorical=True, n_estimators=30).fit(table, [0, 10, 20, 30] * 10)
    served = client({"m.ubj": bytes(model.get_booster().save_raw())})
    replies = [served.post("/invocations", json={"city": name, "age": 1}) for name in names]
    answers = [round(reply.json()["prediction"]) if reply.status_code == 200 else "refused" for reply in replies]
    assert answers in ([0, 10, 20, 30], [0, 10, 20, "refused"])  # before 3.4, it saves too few bytes


def test_xgboosts_codes_with_no_categories_are_refused(models, client):
    saved = json.loads(models["xgboost"][2][0][1])
    del saved["learner"]["gradient_booster"]["model"]["cats"]
    with pytest.raises(ModelError, match="only codes for the categories of 'city'"):
        client({"m.json": json.dumps(saved | {"version": [2, 1, 4]})})


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_a_file_that_is_cut_short_is_named(models, client, library):
    name, data = models[library][2][0]
    with pytest.raises(ModelError, match=f"cannot load {name}"):
        client({name: data[: len(data) // 2]})


def test_a_graph_is_still_the_model_beside_the_files_that_it_was_made_from(models, client):
    files = {"model.onnx": scaled(2), "labels.pkl": pickle.dumps([1]), "m.json": models["xgboost"][2][0][1]}
    assert client(files).post("/invocations", json=[1, 2, 3]).json() == [2, 4, 6]
