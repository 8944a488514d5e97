"""The user's own step in a pipeline gets each column as pandas read it, whatever else a request holds."""

import io

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import MissingIndicator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

FILE = """\
text,zip,rooms,flag,maybe,share,grade,code,age
good one,01234,1,True,TRUE,10%,1,1,30
 so so  ,90210,,False,,5.5%,3+,2,41
"  a, b ",10001,3,TRUE,false,7%,2,3,52
123,01234,2,false,true,0.5%,1,1,23
"""
FRAME = pd.read_csv(io.StringIO(FILE))
TARGET = [0, 10, 30, 70]
STEPS = {
    "length": ("text", lambda d: d.assign(text=d.text.str.len())),
    "percent": ("share", lambda d: d.assign(share=d.share.str.rstrip("%").astype(float))),
    "percent or number": ("share", lambda d: d.assign(share=d.share.replace("%", "", regex=True).astype(float))),
    "negation": ("flag", lambda d: d.assign(flag=~d.flag)),
    "digits as keys": ("grade", lambda d: d.assign(grade=d.grade.map({"1": 1, "2": 4, "3+": 9}))),
    "several": ("share flag", lambda d: d.assign(share=d.share.str[:-1].astype(float), flag=~d.flag)),
}
ENCODED_STEPS = {
    "as text": ("zip rooms flag maybe grade", lambda d: d.astype(str)),
    "numbers as keys": ("code", lambda d: d.assign(code=d.code.map({1: "a", 2: "b", 3: "c"}))),
    "replaced numbers": ("code", lambda d: d.assign(code=d.code.replace({1: "a", 2: "b", 3: "c"}))),
    "joined": ("code rooms", lambda d: (d.code.astype(str) + "-" + d.rooms.fillna(0).astype(str)).to_frame("key")),
    "decade": ("", lambda d: d.assign(age=(d.age // 10).astype(str) + "0s")),
}


def named_step(frame, name):
    return (STEPS | ENCODED_STEPS)[name][1](frame)


class Stateless(TransformerMixin, BaseEstimator):
    """As most are written, it keeps no record of its columns."""

    def __init__(self, action):
        self.action = action

    def fit(self, rows, target=None):
        return self

    def transform(self, rows):
        match self.action:
            case "adds":
                return rows.assign(ratio=rows.age / rows.code)
            case "replaces":
                return rows.assign(size=rows["text"].str.len()).drop(columns="text")
            case "gives an array":
                return np.c_[rows[["code", "age"]], rows.text.str.len()]
            case "picks":
                return rows["text"]
            case "lag":
                return rows - rows.shift(3000, fill_value=0)
        return np.c_[rows, rows[:, 0] * rows[:, 1]]


@pytest.fixture
def serve(client):
    def serve(model, config="", **settings):
        joblib.dump(model, file := io.BytesIO())
        return client({"model.joblib": file.getvalue(), "emberlet.toml": config}, **settings)

    return serve


def predict(http, body, content_type="text/csv"):
    reply = http.post("/invocations", content=body, headers={"content-type": content_type, "accept": "text/csv"})
    assert reply.status_code == 200, reply.text
    return list(map(float, reply.text.split()))


def check_training_file(http, expected):
    assert predict(http, FILE) == pytest.approx(expected)
    assert predict(http, FRAME.to_json(orient="records"), "application/json") == pytest.approx(expected)
    header, *lines = FILE.splitlines()
    assert [predict(http, f"{header}\n{line}\n")[0] for line in lines] == pytest.approx(expected)


@pytest.mark.parametrize("name", STEPS | ENCODED_STEPS)
def test_a_function_gets_the_types_that_it_was_fitted_with(serve, name):
    frame = FRAME[[*(STEPS | ENCODED_STEPS)[name][0].split(), "age"]]
    encoder = [OneHotEncoder(handle_unknown="ignore")] if name in ENCODED_STEPS else []
    model = make_pipeline(FunctionTransformer(named_step, kw_args={"name": name}), *encoder, Ridge()).fit(frame, TARGET)
    check_training_file(serve(model), model.predict(frame))


def test_another_rows_gap_does_not_turn_an_integer_into_a_float(serve):
    step = FunctionTransformer(named_step, kw_args={"name": "as text"})
    model = make_pipeline(step, OneHotEncoder(handle_unknown="ignore"), Ridge()).fit(FRAME[["zip", "age"]], TARGET)
    assert predict(serve(model), "zip,age\n01234,30\n,41\n")[0] == pytest.approx(
        model.predict(FRAME[["zip", "age"]])[0]
    )


@pytest.mark.parametrize(
    "part",
    [(MissingIndicator(features="all"), ["text", "rooms", "maybe"]), (CountVectorizer(analyzer="char"), "text")],
    ids=["missing indicator", "characters"],
)
def test_the_librarys_steps_on_text(serve, part):
    model = make_pipeline(make_column_transformer(part), Ridge()).fit(FRAME, TARGET)
    check_training_file(serve(model), model.predict(FRAME))


@pytest.mark.parametrize(
    ("action", "columns"),
    [("adds", "code age"), ("replaces", "age text"), ("gives an array", "text age code"), ("picks", "text age")],
)
def test_a_first_step_that_keeps_no_record_of_its_columns(serve, action, columns):
    frame, vectorizer = FRAME[columns.split()], [CountVectorizer()] if action == "picks" else []
    model = make_pipeline(Stateless(action), *vectorizer, Ridge()).fit(frame, TARGET)
    check_training_file(serve(model), model.predict(frame))


def test_rows_without_names_need_an_order_that_is_known(serve):
    frame = FRAME[["text", "age", "code"]]
    rows, json = frame.to_json(orient="values"), {"content-type": "application/json"}
    model = make_pipeline(Stateless("gives an array"), Ridge()).fit(frame, TARGET)
    for body, headers in ((rows, json), ("a,30,1", {"content-type": "text/csv"})):
        reply = serve(model).post("/invocations", content=body, headers=headers)
        assert (reply.status_code, "set features" in reply.text) == (400, True), reply.text
    http = serve(model, 'features = ["text", "age", "code"]')
    assert predict(http, rows, "application/json") == pytest.approx(model.predict(frame))


@pytest.mark.parametrize("action", ["adds", "takes an array"])
def test_rows_without_names_for_a_step_that_shows_their_order(serve, action):
    rows = FRAME[["code", "age"]] if action == "adds" else FRAME[["code", "age"]].to_numpy()
    model = make_pipeline(Stateless(action), Ridge()).fit(rows, TARGET)
    assert predict(serve(model), "1,30\n2,41\n") == pytest.approx(model.predict(rows)[:2])


def test_a_step_that_looks_far_back_gets_the_whole_request(serve):
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300_000).round(2)})
    model = make_pipeline(Stateless("lag"), Ridge()).fit(frame, frame.x)
    np.testing.assert_allclose(predict(serve(model), frame.to_csv(index=False)), model.predict(frame), atol=1e-9)
