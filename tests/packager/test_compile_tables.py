"""Compiled table models, against their libraries' own answers for rows that neither training nor the proof has seen."""

import json

import catboost
import lightgbm
import numpy as np
import onnx
import pytest
import xgboost
from sklearn import ensemble, linear_model, preprocessing, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC

from emberlet.core.errors import ModelError
from emberlet_packager.engines.tables import child, proof_rows, trees
from support.tables import (
    NEW,
    NUMBERS,
    TABLE,
    TARGETS,
    WORDS,
    as_categories,
    assert_answers_as,
    columns,
    pickled,
    records,
)

pytestmark = pytest.mark.filterwarnings("ignore")

FEW = {"n_estimators": 8}
LIGHTGBM = {"verbose": -1, "min_data_per_group": 5, "n_jobs": 1} | FEW
XGBOOST = {"enable_categorical": True, "max_cat_to_onehot": 4, "n_jobs": 1} | FEW
CATBOOST = {"iterations": 8, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
CODES = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def forest(**options):
    return ensemble.RandomForestClassifier(random_state=0, **FEW | options)


def logistic():
    return linear_model.LogisticRegression()


def matrix(table):
    return table[[*NUMBERS, "floor"]].to_numpy(float)


def numbers(table):
    return table[NUMBERS]


def as_is(table):
    return table


def scaled_beside_categories():
    steps = make_column_transformer(
        (StandardScaler(), NUMBERS), remainder="passthrough", verbose_feature_names_out=False
    )
    return steps.set_output(transform="pandas")


def narrow(table):
    return table.astype(dict.fromkeys(NUMBERS, "float32")).assign(floor=(table.floor / 100).astype("float32"))


def imputed_then_encoded(column, last):
    """The logarithm has no names for its outputs, so the column cannot be followed to its encoder."""
    logarithm = pipe(SimpleImputer(), FunctionTransformer(np.log1p))
    first = make_column_transformer((logarithm, ["income"]), (SimpleImputer(strategy="most_frequent"), [column]))
    return pipe(first, make_column_transformer((last, [1]), remainder="passthrough"), logistic())


EXACT = {
    "float32": (pipe(columns([SimpleImputer(), StandardScaler()]), xgboost.XGBClassifier(**XGBOOST)), "two", narrow),
    "float32 line": (pipe(columns(), logistic()), "two", narrow),
    "a far encoder": (imputed_then_encoded("city", OneHotEncoder(handle_unknown="ignore")), "two", as_is),
    "a far, strict encoder": (imputed_then_encoded("city", OneHotEncoder()), "two", as_is),
    "forest": (pipe(columns(), forest()), "words", as_is),
    "forest with mixed leaves": (pipe(columns(), forest(min_samples_leaf=3)), "grades", as_is),
    "forest with gaps": (forest(), "truth", matrix),
    "forest of sparse rows": (pipe(columns(sparse_threshold=1), forest()), "two", as_is),
    "forest of two targets": (ensemble.ExtraTreesRegressor(**FEW), "both", numbers),
    "one tree": (pipe(columns(encoder=CODES), tree.DecisionTreeRegressor()), "score", as_is),
    "one leaf": (tree.DecisionTreeClassifier(min_samples_leaf=300), "two", numbers),
    "search": (GridSearchCV(pipe(columns(), forest()), {"randomforestclassifier__max_depth": [2]}, cv=2), "two", as_is),
    "indicators and quantiles": (
        pipe(
            columns([SimpleImputer(add_indicator=True), preprocessing.QuantileTransformer()]), SelectKBest(), forest()
        ),
        "three",
        as_is,
    ),
    "rare and dropped categories": (
        pipe(
            columns(encoder=OneHotEncoder(drop="first", max_categories=4, handle_unknown="infrequent_if_exist")),
            forest(),
        ),
        "two",
        as_is,
    ),
    "target encoder": (pipe(columns(encoder=preprocessing.TargetEncoder()), forest()), "two", as_is),
    "a category that is also a number": (
        pipe(
            make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["age"]), (StandardScaler(), ["age"])),
            forest(),
        ),
        "two",
        as_is,
    ),
    "encoder on a matrix": (
        pipe(make_column_transformer((OneHotEncoder(), [4]), remainder=SimpleImputer()), forest()),
        "two",
        matrix,
    ),
    "gradient boosting": (pipe(columns(), ensemble.GradientBoostingClassifier(**FEW)), "words", as_is),
    "gradient boosting of three": (pipe(columns(), ensemble.GradientBoostingClassifier(**FEW)), "three", as_is),
    "gradient regression": (pipe(columns(), ensemble.GradientBoostingRegressor(loss="huber", **FEW)), "score", as_is),
    "histogram boosting": (
        ensemble.HistGradientBoostingClassifier(max_iter=8, categorical_features="from_dtype"),
        "grades",
        as_categories,
    ),
    "histogram counts": (
        pipe(columns(sparse_threshold=0), ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=8)),
        "count",
        as_is,
    ),
    "logistic": (pipe(columns(), logistic()), "words", as_is),
    "logistic of three": (pipe(columns(encoder=OneHotEncoder()), logistic()), "grades", as_is),
    "one against the rest": (pipe(columns(), linear_model.SGDClassifier("log_loss", alpha=0.1)), "three", as_is),
    "no probabilities": (pipe(columns(), LinearSVC()), "three", as_is),
    "discriminant": (pipe(columns(sparse_threshold=0), LinearDiscriminantAnalysis()), "three", as_is),
    "ridge on logarithms": (
        pipe(columns([SimpleImputer(), FunctionTransformer(np.log1p), StandardScaler()]), linear_model.Ridge()),
        "score",
        as_is,
    ),
    "two lines": (pipe(SimpleImputer(), linear_model.LinearRegression()), "both", matrix),
    "a table of one target": (pipe(columns(), linear_model.LinearRegression()), "column", as_is),
    "poisson": (pipe(columns(), linear_model.PoissonRegressor()), "count", as_is),
    "components": (pipe(columns(sparse_threshold=0), PCA(5), logistic()), "two", as_is),
    "polynomial": (
        pipe(SimpleImputer(), StandardScaler(), preprocessing.PolynomialFeatures(), linear_model.Lasso(0.01)),
        "score",
        numbers,
    ),
    "network": (pipe(columns(), MLPClassifier((8,), max_iter=20)), "grades", as_is),
    "network regression": (pipe(columns(), MLPRegressor(hidden_layer_sizes=(8,), max_iter=20)), "score", as_is),
    "bayes": (pipe(SimpleImputer(), StandardScaler(), GaussianNB()), "two", numbers),
    "xgboost": (xgboost.XGBClassifier(**XGBOOST), "two", as_categories),
    "xgboost of three": (xgboost.XGBClassifier(**XGBOOST), "three", as_categories),
    "xgboost counts": (xgboost.XGBRegressor(objective="count:poisson", **XGBOOST), "count", as_categories),
    "xgboost with zero for a gap": (xgboost.XGBRegressor(missing=0, **XGBOOST), "both", matrix),
    "xgboost with codes": (xgboost.XGBRegressor(feature_types=[*"qqqqc"], **XGBOOST), "score", matrix),
    "xgboost of sparse rows": (
        pipe(columns([SimpleImputer()], sparse_threshold=1), xgboost.XGBClassifier(**XGBOOST)),
        "two",
        as_is,
    ),
    "xgboost in a pipeline": (pipe(scaled_beside_categories(), xgboost.XGBClassifier(**XGBOOST)), "two", as_categories),
    "xgboost's forest": (xgboost.XGBRFClassifier(**XGBOOST), "two", as_categories),
    "xgboost's dart": (xgboost.XGBRegressor(booster="dart", rate_drop=0.3, **XGBOOST), "score", numbers),
    "lightgbm": (lightgbm.LGBMClassifier(**LIGHTGBM), "words", as_categories),
    "lightgbm of three": (lightgbm.LGBMClassifier(**LIGHTGBM), "grades", as_categories),
    "lightgbm one against all": (lightgbm.LGBMClassifier(objective="ova", sigmoid=2, **LIGHTGBM), "three", matrix),
    "lightgbm with zero for a gap": (lightgbm.LGBMRegressor(zero_as_missing=True, **LIGHTGBM), "score", matrix),
    "lightgbm with codes": (lightgbm.LGBMRegressor(categorical_feature=[2, 4], **LIGHTGBM), "score", matrix),
    "lightgbm's forest": (
        lightgbm.LGBMRegressor(boosting_type="rf", subsample=0.7, subsample_freq=1, **LIGHTGBM),
        "score",
        as_categories,
    ),
    "lightgbm after a scaler": (
        pipe(columns(), lightgbm.LGBMRegressor(objective="tweedie", **LIGHTGBM)),
        "count",
        as_is,
    ),
    "lightgbm in a pipeline": (
        pipe(scaled_beside_categories(), lightgbm.LGBMClassifier(**LIGHTGBM)),
        "two",
        as_categories,
    ),
    "catboost": (catboost.CatBoostClassifier(**CATBOOST), "grades", numbers),
    "catboost after a scaler": (pipe(columns(), catboost.CatBoostRegressor(**CATBOOST)), "score", as_is),
}
QUICK = ("forest", "logistic", "histogram boosting", "xgboost", "lightgbm")


def double(table):
    return table * 2


def in_branch(step):
    return columns([SimpleImputer(), step])


KEPT = {
    "could not be followed": (imputed_then_encoded("floor", OneHotEncoder(handle_unknown="ignore")), as_is),
    "bins that are then encoded": (
        pipe(columns([SimpleImputer(), preprocessing.KBinsDiscretizer(encode="ordinal"), OneHotEncoder()]), forest()),
        as_is,
    ),
    "FunctionTransformer(double) has no exact graph": (pipe(in_branch(FunctionTransformer(double)), forest()), as_is),
    "PCA inside a ColumnTransformer has no exact graph": (pipe(in_branch(PCA(2)), logistic()), as_is),
    "KNNImputer has no exact graph": (pipe(KNNImputer(), logistic()), numbers),
    "PCA comes before trees": (pipe(SimpleImputer(), PCA(2), forest()), numbers),
    "SVC has no exact graph": (pipe(columns(), SVC()), as_is),
    "SimpleImputer takes the number 0 for a gap": (pipe(in_branch(SimpleImputer(missing_values=0)), forest()), as_is),
    "is no line, logarithm or root": (pipe(in_branch(preprocessing.QuantileTransformer()), logistic()), as_is),
    "do not refuse the same rows": (pipe(columns([FunctionTransformer(np.log1p)]), forest()), as_is),
    "CatBoost's statistics of categories": (
        catboost.CatBoostClassifier(cat_features=["plan"], **CATBOOST),
        lambda table: table[[*NUMBERS, "plan"]],
    ),
}


@pytest.fixture
def compile_(folder, tmp_path, monkeypatch):
    """The compiler in this process and on fewer rows: test_compile_commands.py runs it as `pack` does."""
    monkeypatch.setattr(proof_rows, "_ROWS", 500)

    def run(model, config=""):
        source, graph = (
            folder({"model.joblib": pickled(model), "emberlet.toml": config}, "source"),
            tmp_path / "model.compiled",
        )
        result = child.main({"model": source, "file": "model.joblib", "output": graph}, tmp_path)
        return result.get("obstacle") or {graph.name: graph.read_bytes()}

    return run


def ask(served, table):
    reply = served.post("/invocations", json=records(table) if hasattr(table, "columns") else {"input": listed(table)})
    assert reply.status_code == 200, reply.text
    found = reply.json()
    return (
        found
        if type(found) is list
        else [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]
    )


def listed(rows):
    return np.where(np.isnan(rows), None, rows).tolist()


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in EXACT])
def test_the_graph_gives_the_librarys_answers(compile_, client, name):
    model, target, form = EXACT[name]
    model.fit(form(TABLE), TARGETS[target])
    files = compile_(model)
    assert type(files) is dict, files
    for served in (client(files), client({"model.joblib": pickled(model), "emberlet.toml": 'model = "model.joblib"'})):
        assert_answers_as(ask(served, form(NEW)), model, form(NEW))
        assert_answers_as(ask(served, form(NEW)[:1]), model, form(NEW)[:1])


@pytest.mark.parametrize("obstacle", KEPT)
def test_a_model_with_no_exact_graph_names_the_step(compile_, obstacle):
    model, form = KEPT[obstacle]
    assert obstacle in compile_(model.fit(form(TABLE), TARGETS["two"]))


@pytest.mark.parametrize("direction", [-np.inf, np.inf])
def test_the_proof_sees_thresholds_that_are_off_by_the_last_bit(compile_, monkeypatch, direction):
    exact = trees.Features.largest_at_most
    monkeypatch.setattr(trees.Features, "largest_at_most", lambda *given: np.nextafter(exact(*given), direction))
    assert compile_(pipe(columns(), forest()).fit(TABLE, TARGETS["two"])).startswith("the proof failed: for {'age': ")


def test_columns_that_are_declared_float32_are_scaled_as_in_training(compile_, client):
    """StandardScaler keeps no trace of it, and XGBoost's thresholds lie exactly on its results."""
    table = numbers(narrow(TABLE))
    model = pipe(StandardScaler(), xgboost.XGBRegressor(**XGBOOST)).fit(table, TARGETS["score"])
    config = "column_kinds = {" + ", ".join(f'{name} = "float32"' for name in NUMBERS) + "}\n"
    assert not np.allclose(model.predict(table), model.predict(numbers(TABLE)))
    for files in (compile_(model, config), {"model.joblib": pickled(model)}):
        served = client(files | {"emberlet.toml": f'{config}model = "{next(iter(files))}"'})
        assert_answers_as(ask(served, numbers(TABLE)), model, table)


def test_a_matrix_that_is_declared_float32_compiles(compile_, client):
    rows = numbers(TABLE).to_numpy(np.float32)
    model = pipe(StandardScaler(), xgboost.XGBRegressor(**XGBOOST)).fit(rows, TARGETS["score"])
    config = "column_kinds = {" + ", ".join(f'x{place} = "float32"' for place in range(4)) + "}\n"
    files = compile_(model, config)
    assert type(files) is dict, files
    served = client(files | {"emberlet.toml": f'{config}model = "model.compiled"'})
    assert_answers_as(ask(served, numbers(TABLE).to_numpy(float)), model, rows)


def test_an_overflow_between_steps_is_refused_as_the_library_refuses_it(compile_, client):
    model, target, form = EXACT["polynomial"]
    served = client(compile_(model.fit(form(TABLE), TARGETS[target])))
    reply = served.post("/invocations", json=records(form(NEW))[0] | {"age": 1e200})
    assert reply.json()["message"] == "column 'age' has 1e+200 in row 0, which the model cannot take"


def test_a_graph_that_no_longer_gives_its_proved_answers_does_not_load(compile_, client):
    """As on an onnxruntime that reads it otherwise."""
    graph = onnx.load_from_string(compile_(forest().fit(numbers(TABLE), TARGETS["two"]))["model.compiled"])
    about = json.loads(graph.metadata_props[0].value)
    about["witness"][1][-1][0] += 0.01
    graph.metadata_props[0].value = json.dumps(about)
    with pytest.raises(ModelError, match="this onnxruntime changes the answers"):
        client({"model.compiled": graph.SerializeToString()})


@pytest.mark.parametrize("name", ["forest", "logistic of three", "xgboost", "lightgbm"])
def test_a_caller_cannot_tell_the_graph_from_the_library(compile_, folder, client, name):
    model, target, form = EXACT[name]
    model.fit(form(TABLE), TARGETS[target])
    graph = client(compile_(model))
    library = client({"model.joblib": pickled(model), "emberlet.toml": 'model = "model.joblib"'})
    rows = records(NEW[:20]) * 250
    changes = [{"city": "Rome"}, {"floor": 11}, {"floor": None}, {"age": None}, {"owner": None}, {"calls": "many"}]
    changes += [{"income": 1e300}, {"income": "inf"}, {"plan": 3, "floor": 0.5}, {"city": ["Oslo"]}]
    statuses = set()
    for change in changes:
        for body in (rows[0] | change, [*rows[:7], rows[0] | change], [*rows, rows[0] | change])[
            : 2 + (change == {"floor": 11})
        ]:
            ours, theirs = (served.post("/invocations", json=body) for served in (graph, library))
            assert ours.status_code == theirs.status_code, (change, ours.text, theirs.text)
            assert ours.status_code == 200 or ours.text == theirs.text
            statuses.add(ours.status_code)
    assert statuses == {200, 400}
    assert graph.get("/openapi.json").json() == library.get("/openapi.json").json()
    assert WORDS[0] in graph.get("/v2/models/m").text
