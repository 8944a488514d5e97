"""scikit-learn's .joblib files with no code, against what the estimators themselves answer."""

import io
import json

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from emberlet.core.errors import ModelError
from emberlet.model.config import Overrides
from emberlet_packager.stage import stage_model
from support.tools import emberlet

RANDOM = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": RANDOM.integers(18, 80, 60),
        "city": RANDOM.choice(["Oslo", "Lima", "Pune"], 60),
        "income": RANDOM.normal(50, 10, 60).round(1),
        "zip": RANDOM.choice(["01234", "99501"], 60),
        "rooms": RANDOM.integers(1, 4, 60),
    }
)
CHURNED = np.where((PEOPLE.age > 45) ^ (PEOPLE.city == "Oslo"), "yes", "no")
NUMBERS = PEOPLE[["age", "income"]].to_numpy()
CSV = {"content-type": "text/csv"}


def saved(estimator, **options):
    joblib.dump(estimator, file := io.BytesIO(), **options)
    return file.getvalue()


def churn(*first, columns=(["age", "income"], ["city", "zip"], ["rooms"])):
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    steps = (make_pipeline(SimpleImputer(), StandardScaler()), words, OneHotEncoder())
    return make_pipeline(*first, make_column_transformer(*zip(steps, columns, strict=True)), LogisticRegression())


def add_ratio(frame):
    return frame.assign(ratio=frame.income / frame.age)


def records_for(estimator, table):
    classes = list(map(str, estimator.classes_))
    return [
        {"label": label, "probabilities": pytest.approx(dict(zip(classes, chances, strict=True)))}
        for label, chances in zip(estimator.predict(table).tolist(), estimator.predict_proba(table), strict=True)
    ]


@pytest.fixture
def post(client):
    def connect(estimator, config=""):
        connected = client({"model.joblib": saved(estimator), "emberlet.toml": config})
        return lambda body=None, **options: connected.post("/invocations", json=body, **options)

    return connect


@pytest.mark.parametrize(
    "estimator",
    [
        churn(),
        churn(columns=([0, 2], [False, True, False, True, False], slice("rooms", "rooms"))),
        churn(FunctionTransformer(add_ratio), columns=(["ratio"], ["city", "zip"], ["rooms"])),
        GridSearchCV(churn(), {"logisticregression__C": [1]}, cv=2),
        VotingClassifier([("a", churn()), ("b", churn())], voting="soft", n_jobs=1),
        HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2, categorical_features=["city", "zip"]),
    ],
    ids=["names", "positions", "function", "search", "voting", "boosting"],
)
def test_records_match_the_estimators_columns_in_any_order(post, estimator):
    estimator.fit(PEOPLE, CHURNED)
    reversed_records = PEOPLE.iloc[:4, ::-1].to_dict(orient="records")
    assert post(estimator)(reversed_records).json() == records_for(estimator, PEOPLE[:4])


def test_every_form_of_request_gives_the_same_answer(post):
    ask, expected = post(estimator := churn().fit(PEOPLE, CHURNED)), records_for(estimator, PEOPLE[:3])
    by_output = {name: [record[name] for record in expected] for name in expected[0]}
    assert ask(PEOPLE[:1].to_dict(orient="records")[0]).json() == expected[0]
    assert ask(PEOPLE[:3].to_dict(orient="list")).json() == by_output
    assert ask(PEOPLE[:3].to_numpy().tolist()).json() == by_output
    for text in (PEOPLE.iloc[:3, ::-1].to_csv(index=False), PEOPLE[:3].to_csv(index=False, header=False)):
        assert ask(content=text, headers=CSV | {"accept": "application/json"}).json() == by_output
    label, *chances = ask(content=text, headers=CSV).text.splitlines()[0].split(",")
    assert (label, dict(zip(["no", "yes"], map(float, chances), strict=True))) == tuple(expected[0].values())


def test_empty_cells_reach_the_imputers(post):
    ask = post(estimator := churn().fit(PEOPLE, CHURNED))
    text = "age,city,income,zip,rooms\n30,,,01234,2\n40,Lima,50,99501,1\n"
    expected = records_for(estimator, pd.read_csv(io.StringIO(text), dtype={"zip": str}))
    reply = ask(content=text, headers=CSV | {"accept": "application/json"}).json()
    assert reply["probabilities"] == [record["probabilities"] for record in expected]


def test_a_column_that_the_pipeline_drops_need_not_be_sent(post):
    table = PEOPLE.assign(name="someone")
    ask, expected = post(estimator := churn().fit(table, CHURNED)), records_for(estimator, table[:1])
    assert ask(PEOPLE[:1].to_dict(orient="records")).json() == expected
    reply = ask(content=table[:1].to_csv(index=False), headers=CSV | {"accept": "application/json"})
    assert reply.json()["probabilities"] == [expected[0]["probabilities"]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"city": "Paris"}, "column 'city' has 'Paris' in row 0"),
        ({"age": "old"}, "input 'age' expects float64 [n]: 'old' is not a number"),
        ({"zip": 1235}, "column 'zip' has '1235' in row 0"),
        ({"city": {"name": "Oslo"}}, "input 'city' expects string [n]: {'name': 'Oslo'} is not a single value"),
        ({"income": ..., "id": 7, "incom": 1}, "did you mean 'income'?"),
    ],
)
def test_bad_input_is_a_400_that_names_the_cause(post, change, cause):
    record = PEOPLE[:1].to_dict(orient="records")[0] | change
    reply = post(churn().fit(PEOPLE, CHURNED))([{name: cell for name, cell in record.items() if cell is not ...}])
    assert reply.status_code == 400
    assert cause in reply.json()["message"]


def test_an_estimator_fitted_on_an_array_takes_rows_or_the_configs_features(post):
    forest = RandomForestClassifier(5, n_jobs=-1, random_state=0).fit(NUMBERS, PEOPLE.rooms)
    ask, [expected] = post(forest, 'features = ["age", "income"]'), records_for(forest, [[30, 55.5]])
    assert ask([30, 55.5]).json() == ask({"income": 55.5, "age": 30}).json() == expected
    assert "expects float64 [n, 2], but got shape [1, 3]" in ask([[1, 2, 3]]).json()["message"]


def test_an_array_of_words_and_numbers(post):
    table = PEOPLE.to_numpy()
    estimator = churn(columns=([0, 2], [1, 3], [4])).fit(table, CHURNED)
    assert post(estimator)(table[0].tolist()).json() == records_for(estimator, table[:1])[0]


def test_a_text_pipeline_takes_strings(post):
    estimator = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(["so good", "so bad"], [True, False])
    assert post(estimator)([{"text": "good"}, {"text": ""}]).json() == records_for(estimator, ["good", ""])


@pytest.mark.parametrize(
    ("estimator", "table", "target"),
    [
        (LinearRegression(), NUMBERS, PEOPLE.rooms),
        (LinearRegression(), PEOPLE[["age"]], NUMBERS),
        (LinearSVC(), NUMBERS, CHURNED),
    ],
    ids=["regressor", "one column and two targets", "no probabilities"],
)
def test_an_estimator_with_one_output_gives_it_bare(post, estimator, table, target):
    expected = estimator.fit(table, target).predict(table[:3])
    assert np.array(post(estimator)(np.asarray(table[:3]).tolist()).json()) == pytest.approx(expected)


def test_a_missing_number_is_refused_where_the_estimator_cannot_take_one(post):
    reply = post(LinearRegression().fit(NUMBERS, PEOPLE.rooms))([[None, 1]])
    assert reply.status_code == 400
    assert "input 'input' at [0, 0] is missing" in reply.json()["message"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"model.joblib": saved({"weights": [1]})}, "holds a dict, not a scikit-learn estimator"),
        ({"model.joblib": saved(LinearRegression())}, "does not say which columns it takes: fit it"),
        ({"model.joblib": saved(LinearRegression())[:60]}, "It may be damaged"),
        ({"model.joblib": b"cpyod.core\nBooster\n."}, "it needs pyod, which is not installed"),
        (
            {"model.keras": b"{", "emberlet.toml": 'model = "model.keras"'},
            "handler.py and list its package in `requirem",
        ),
    ],
)
def test_a_file_that_cannot_be_served_is_explained(client, files, cause):
    with pytest.raises(ModelError, match=cause):
        client(files)


def test_a_required_gpu_is_never_swapped_for_the_cpu(client, monkeypatch):
    monkeypatch.setattr("emberlet.serving.gpus._count_gpus", lambda: 1)
    with pytest.raises(ModelError, match="cannot run on cuda:0: scikit-learn has no GPU build"):
        client({"model.joblib": saved(LinearRegression().fit(NUMBERS, PEOPLE.rooms))}, device="cuda")


@pytest.fixture
def saved_by(monkeypatch):
    def save(version, estimator, **options):
        with monkeypatch.context() as patch:
            patch.setattr(sklearn.base, "__version__", version)
            return saved(estimator, **options)

    return save


@pytest.mark.slow
def test_another_version_is_a_warning_that_names_both(folder, saved_by):
    model = folder({"model.joblib": saved_by("1.4.2", LinearRegression().fit([[0], [1]], [0, 2]))})
    done = emberlet("predict", model, "-", input="[[3]]")
    assert json.loads(done.stdout) == pytest.approx([6])
    assert f"model.joblib was saved by scikit-learn 1.4.2, but this is {sklearn.__version__}" in done.stderr
    assert "pip install scikit-learn==1.4.2" in done.stderr


@pytest.fixture
def requirements(folder, tmp_path):
    """Those that the samples' environment and the image get."""
    return lambda files: stage_model(str(folder(files)), tmp_path / "staged", Overrides(), verify=False).requirements


@pytest.mark.parametrize(
    "options", [{}, {"protocol": 2}, *({"compress": method} for method in ("zlib", "gzip", "bz2", "xz", "lzma"))]
)
def test_the_version_that_saved_the_file_is_pinned(requirements, saved_by, options):
    wide = LinearRegression().fit(RANDOM.normal(size=(2, 20_000)), [0, 1])  # the version comes after its weights
    assert requirements({"model.joblib": saved_by("1.5.1.post1", wide, **options)}) == ("scikit-learn==1.5.1.post1",)


def test_pandas_and_an_old_numpy_come_where_they_are_needed(requirements, saved_by):
    files = {"model.joblib": saved_by("1.2.2", churn().fit(PEOPLE, CHURNED))}
    assert requirements(files) == ("scikit-learn==1.2.2", "numpy<2", "pandas")


def test_a_listed_version_wins(requirements, saved_by):
    files = {"model.joblib": saved_by("1.5.2", LinearRegression()), "requirements.txt": "scikit_learn==1.6.1"}
    assert requirements(files) == ("scikit_learn==1.6.1",)


def test_a_file_that_a_handler_loads_is_pinned_too_and_never_unpickled(requirements, saved_by, tmp_path):
    class LeavesAMark:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    handler = "import joblib\nclass Handler:\n    def predict(self, x): ..."
    files = {"handler.py": handler, "parts/scaler.joblib": saved_by("1.5.2", [LeavesAMark(), StandardScaler()])}
    assert requirements(files) == ("scikit-learn==1.5.2",)
    assert not (tmp_path / "unpickled").exists()


def encoded():
    return OneHotEncoder(handle_unknown="ignore")


def filled():
    return SimpleImputer(strategy="constant", fill_value="missing")


@pytest.mark.parametrize(
    ("kinds", "steps"),
    [
        ([1, 2], lambda: [filled(), encoded()]),
        ([np.nan, "b"], lambda: [filled(), encoded()]),
        (["", "b"], lambda: [encoded()]),
        (["", "b"], lambda: [SimpleImputer(strategy="most_frequent"), encoded()]),
        ([None, "b"], lambda: [encoded()]),
        (
            ["a", "b"],
            lambda: [
                make_column_transformer((SimpleImputer(), ["age"]), remainder="passthrough"),
                make_column_transformer((encoded(), [1])),
            ],
        ),
    ],
)
def test_a_category_reaches_the_encoder_as_it_was_fitted(client, kinds, steps):
    table = pd.DataFrame({"kind": pd.Series(kinds * 3, dtype=object), "age": 30})
    estimator = make_pipeline(*steps(), LinearRegression()).fit(table, [100, 0] * 3)
    records = [{"kind": "" if pd.isna(kind) else kind, "age": 30} for kind in kinds]
    reply = client({"model.joblib": saved(estimator)}).post("/invocations", json=records)
    assert reply.json() == [{"prediction": pytest.approx(value, abs=1e-3)} for value in (100, 0)]
