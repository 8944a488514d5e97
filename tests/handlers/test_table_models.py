"""A table model gives its library's answers for the file that it was trained on, in every form of request."""

import io
import json

import joblib
import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

SCRIPT = "import joblib\ndef model_fn(folder): return joblib.load(folder + '/model.joblib')\n"
OWN_PREDICT = """
def predict_fn(rows, model):
    import pandas
    names = model.feature_names_in_
    return model.predict(pandas.DataFrame(rows.reshape(-1, len(names)), columns=names).infer_objects())
"""
CSV, JSON, LINES = "text/csv", "application/json", "application/jsonlines"
DAYS = ["2024-01-05", "2024-03-31", "2024-07-14"]
MOMENTS = ["2024-01-05 09:30:00.123456", "2024-07-14 23:30:00.000001", "2024-10-27 12:00:00.500000"]

# How a file spells each kind of column, and what training did after read_csv.
CATEGORIES = {
    "words": (["gravel", "paved", "NA", "", "None", "n/a", "#NA"], None),
    "padded": ([" Private", " ?", " State gov"], None),
    "digits": (["1", "2", "3+", "01", ""], None),
    "ids": (["1234567890123456701", "1234567890123456702", "-1234567890123456703"], None),
    "huge ids": (["18446744073709551614", "18446744073709551615", "7"], None),
    "rooms": (["1", "2", "3"], None),
    "rooms with gaps": (["1", "2", "", "NA"], None),
    "thirds": (["0.3333333333333333", "0.6666666666666666", "0.30000000000000004"], None),
    "flags": (["True", "FALSE", "true", "TRUE"], None),
    "flags with gaps": (["True", "false", "TRUE", ""], None),
    "nullable": (["1", "2", ""], lambda cells: cells.astype("Int64")),
    "typed": (["a", "b", ""], lambda cells: cells.astype("category")),
    "days": (DAYS, pd.to_datetime),
    "dates": (DAYS, lambda cells: pd.to_datetime(cells).dt.date),
    "moments": (MOMENTS, pd.to_datetime),
    "zoned": (MOMENTS, lambda cells: pd.to_datetime(cells).dt.tz_localize("Europe/Oslo")),
    "offset": ([f"{day}T10:00:00+05:30" for day in DAYS], pd.to_datetime),
}
NUMBERS = {"number": (["1.5", "-2", "1e3"], None), "number with gaps": (["1.5", "7", "", "NA", "<NA>", "nan"], None)}


def saved(estimator):
    joblib.dump(estimator, file := io.BytesIO())
    return file.getvalue()


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def one_hot():
    return OneHotEncoder(handle_unknown="ignore", sparse_output=False)


def encoded(*steps, column="c"):
    columns = make_column_transformer((make_pipeline(*steps, one_hot()), [column]), remainder="passthrough")
    return make_pipeline(columns, LinearRegression())


@pytest.fixture
def served(folder):
    """Gives a function that sends a body and returns the predictions, or the reply if it is an error."""
    from fastapi.testclient import TestClient

    import emberlet

    names = map("m{}".format, range(100))

    def serve(estimator, files=None):
        files = ({"model.joblib": saved(estimator)} if estimator else {}) | (files or {})
        name = next(names)
        http = TestClient(emberlet.create_app(folder(files, name), metrics_write_to="none"))

        def ask(body, content_type=JSON, path="/invocations"):
            content = body if isinstance(body, str) else json.dumps(body)
            headers = {"content-type": content_type, "accept": JSON}
            reply = http.post(path.format(name), content=content, headers=headers)
            return numbers_in(reply.json()) if reply.status_code == 200 else (reply.status_code, reply.text)

        return ask

    return serve


def numbers_in(value):
    if isinstance(value, dict):
        return numbers_in(
            next(value[key] for key in ("prediction", "predictions", "outputs", "data", "y") if key in value)
        )
    return [number for item in value for number in numbers_in(item)] if isinstance(value, list) else [value]


def drawn_file(random, kinds):
    rows = 24
    columns = {
        kind: random.permutation(np.resize(np.array((CATEGORIES | NUMBERS)[kind][0]), rows)).tolist() for kind in kinds
    }
    columns = {"id": [f"r{row}" for row in range(rows)], **columns, "target": random.normal(size=rows).astype(str)}
    text = "\n".join(map(",".join, [list(columns), *zip(*columns.values(), strict=True)])) + "\n"
    frame = read(text)
    for kind in kinds:
        if change := (CATEGORIES | NUMBERS)[kind][1]:
            frame[kind] = change(frame[kind])
    return text, frame


def drawn_model(random, frame, kinds):
    def encoder(kind):
        choices = [
            one_hot,
            OneHotEncoder,
            lambda: OrdinalEncoder(encoded_missing_value=-1),
            lambda: TargetEncoder(cv=2),
        ]
        steps = [choices[random.integers(len(choices))]()]
        if frame[kind].isna().any() and kind not in ("nullable", "typed") and random.random() < 0.5:
            fills_text = kind in ("words", "digits") and random.random() < 0.5
            steps.insert(0, SimpleImputer(strategy="constant" if fills_text else "most_frequent"))
        return make_pipeline(*steps)

    parts = [(make_pipeline(SimpleImputer(), StandardScaler()) if k in NUMBERS else encoder(k), [k]) for k in kinds]
    return make_pipeline(make_column_transformer(*parts, sparse_threshold=0), Ridge())


def tensors_of(columns):
    def tensor(name, cells):
        types = {type(cell) for cell in cells} - {type(None)}
        datatype = "BYTES" if str in types else "FP64" if float in types else "BOOL" if bool in types else "INT64"
        return {"name": name, "datatype": datatype, "shape": [len(cells), 1], "data": cells}

    return {"inputs": [tensor(name, cells) for name, cells in columns.items()]}


def requests_for(text, frame, fitted_on):
    records = json.loads(frame.to_json(orient="records"))
    columns = {name: [record[name] for record in records] for name in frame}
    yield "file", text, CSV
    yield "to_csv", frame.iloc[:, ::-1].to_csv(), CSV
    yield "no header", frame[fitted_on].to_csv(index=False, header=False), CSV + "; header=absent"
    for orient in ("records", "columns", "index", "split"):
        yield orient, frame.to_json(orient=orient), JSON
    yield "values", frame[fitted_on].to_json(orient="values"), JSON
    yield "iso", frame.to_json(orient="records", date_format="iso", date_unit="us"), JSON
    yield "lists", columns, JSON
    yield "lines", frame.to_json(orient="records", lines=True), LINES
    yield "v1 rows", {"instances": records}, JSON, "/v1/models/{}:predict"
    yield "v1 columns", {"inputs": columns}, JSON, "/v1/models/{}:predict"
    yield "v2", tensors_of(columns), JSON, "/v2/models/{}/infer"


@pytest.mark.filterwarnings("ignore:.*(epoch|cv)")
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 13))])
def test_the_training_file_gets_the_librarys_answers(served, seed):
    random, every_kind = np.random.default_rng(seed), [*CATEGORIES, *NUMBERS]
    kinds = every_kind if seed == 0 else random.choice(every_kind, (seed - 1) % 6 + 1, replace=False).tolist()
    text, frame = drawn_file(random, kinds)
    fitted_on = ["id", *kinds] if seed % 2 else kinds
    model = drawn_model(random, frame, kinds).fit(frame[fitted_on], frame.target)
    expected = model.predict(frame[fitted_on])

    for files in ({}, {"code/inference.py": SCRIPT}):
        ask = served(model, files)
        for form, *request in requests_for(text, frame, fitted_on):
            if not (files and form.startswith(("v1", "v2"))):
                assert ask(*request) == pytest.approx(expected), (form, kinds, files)
        header, *lines = text.splitlines()
        for row in range(3):  # a row's neighbours have no say in how it is read
            assert ask(f"{header}\n{lines[row]}\n", CSV) == pytest.approx(expected[row : row + 1]), (kinds, files)


def test_a_category_that_is_spelt_like_a_gap(served):
    text = "c,x\nNA,1\nNone,1\nEU,1\n,1\n"
    frame = read(text, keep_default_na=False, na_values=[""])
    ask = served(encoded().fit(frame, [0, 10, 20, 30]))
    assert ask(text, CSV) == ask(frame.to_json(orient="records")) == pytest.approx([0, 10, 20, 30])
    assert ask("c,x\nnull,1\n", CSV) == pytest.approx([30])


@pytest.mark.parametrize("script", ["", SCRIPT], ids=["no code", "script"])
def test_a_number_stands_for_the_category_that_spells_it(served, script):
    frame = pd.DataFrame({"c": ["1", "02", "3+", "07", "007", "true"], "x": 1})
    ask = served(encoded().fit(frame, [0, 10, 20, 30, 40, 50]), script and {"code/inference.py": script})
    assert ask([[1, 1], [1.0, 1], [2, 1], [True, 1]]) == pytest.approx([0, 0, 10, 50])
    status, message = ask([[7, 1]])
    assert (status, "could be any of the categories '007', '07'" in message) == (400, True)


def test_a_scripts_own_predict_fn_gets_learned_categories_and_gaps(served):
    frame = read("c,x\n1,1\n2,1\n3+,1\nNA,1\n")
    ask = served(encoded().fit(frame, [0, 10, 20, 30]), {"code/inference.py": SCRIPT + OWN_PREDICT})
    assert ask("c,x\n1,1\n2,1\n,1\n", CSV) == pytest.approx([0, 10, 30])
    assert "CSV line 2, column 2 (x) is empty" in ask("c,x\n1,\n", CSV)[1]


def test_boostings_own_categories_and_gaps(served):
    kinds = ["typed", "rooms with gaps", "digits", "flags", "number with gaps"]
    text, frame = drawn_file(np.random.default_rng(0), kinds)
    table = frame[kinds].astype(dict.fromkeys(kinds[:3], "category"))
    model = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=1).fit(table, frame.target)
    ask = served(model)
    assert ask(text, CSV) == ask(table.to_json(orient="records")) == pytest.approx(model.predict(table))


def month_and_hour(frame):
    return np.c_[frame.c.dt.month, frame.c.dt.hour]


def parsed_month(frame):
    return frame.assign(month=pd.to_datetime(frame.c).dt.month).drop(columns="c")


def day_first(frame):
    return np.c_[pd.to_datetime(frame.c, format="%d/%m/%Y").dt.month]


def hour_in_tokyo(frame):
    return np.c_[frame.c.dt.tz_convert("Asia/Tokyo").dt.hour]


def from_seconds(frame):
    return np.c_[pd.to_datetime(frame.c, unit="s").dt.month]


def last_digit(frame):
    return frame[["c"]] % 10


def mapped(frame):
    return np.c_[frame.c.map({"low": 0, "mid": 1, "high": 5})]


def length(frame):
    return np.c_[frame.c.str.len()]


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize(
    ("function", "cells"),
    [
        (month_and_hour, pd.to_datetime(MOMENTS)),
        (parsed_month, pd.to_datetime(DAYS)),
        (parsed_month, DAYS),
        (day_first, ["05/01/2024", "01/03/2024", "14/07/2024"]),
        (hour_in_tokyo, pd.to_datetime(MOMENTS).tz_localize("Europe/Oslo")),
        (from_seconds, [1704447000, 1711900000, 1720999800]),
        (last_digit, [2**60 + 1, 2**60 + 2, 2**60 + 5]),
        (mapped, ["low", "mid", "high"]),
        (length, ["1", "007", "three"]),
    ],
)
def test_a_column_that_only_the_users_function_reads(served, function, cells):
    frame = pd.DataFrame({"c": cells, "x": [1.0, 2.0, 2.5]})
    model = make_pipeline(FunctionTransformer(function), Ridge()).fit(frame, [0, 10, 20])
    ask, expected = served(model), pytest.approx(model.predict(frame))
    assert ask(frame.to_csv(index=False), CSV) == expected
    assert ask(frame.to_json(orient="records")) == expected


@pytest.mark.parametrize("script", ["", SCRIPT], ids=["no code", "script"])
def test_a_gap_that_the_estimator_cannot_take_is_named(served, script):
    frame = pd.DataFrame({"age": [30, np.nan, 50], "city": ["Oslo", "Lima", "Oslo"], "size": [1.0, 2, 4]})
    parts = (SimpleImputer(), ["age"]), (OneHotEncoder(), ["city"]), ("passthrough", ["size"])
    model = make_pipeline(make_column_transformer(*parts), Ridge()).fit(frame, [0, 10, 20])
    ask = served(model, script and {"code/inference.py": script})
    for name, rows in (("city", ",Oslo,1\n,NA,1\n"), ("size", ",Oslo,1\n30,Lima,\n")):
        status, message = ask(f"age,city,size\n{rows}", CSV)
        assert (status, f"'{name}'" in message, "'age'" in message) == (400, True, False), message
    assert "has 'Rome' in row 0" in ask("age,city,size\n,Rome,1\n", CSV)[1]
    assert ask("age,city,size\n,Lima,2\n,,\n,,\n", CSV) == pytest.approx(model.predict(frame[1:2]))


def test_an_array_of_large_ids_and_an_array_with_gaps(served):
    ids = np.array([[2**60 + 1], [2**60 + 2], [2**60 + 3]])
    assert served(make_pipeline(one_hot(), LinearRegression()).fit(ids, [0, 10, 20]))(ids.tolist()) == pytest.approx(
        [0, 10, 20]
    )
    rows = np.array([[1, np.nan], [np.nan, 2], [3, 5]])
    model = make_pipeline(SimpleImputer(), Ridge()).fit(rows, [0, 10, 20])
    assert served(model)("1,NA\n,2\n3,5\n", CSV) == pytest.approx(model.predict(rows))


def test_an_index_that_became_a_feature(served):
    text = pd.DataFrame({"c": ["a", "b", "a"]}).to_csv()
    ask = served(encoded().fit(read(text), [0, 10, 40]))
    assert ask(text, CSV) == ask(read(text).to_csv(index=False), CSV) == pytest.approx([0, 10, 40])


def test_a_scripts_features_give_the_order_of_a_row(served):
    frame = pd.DataFrame({"c": ["a", "b", "c"], "x": 1})
    files = {"code/inference.py": SCRIPT, "emberlet.toml": 'features = ["x", "id", "c"]'}
    ask = served(encoded().fit(frame, [0, 10, 20]), files)
    assert ask("1,77,b\n", CSV) == ask([[1, 77, "b"]]) == ask("c,x\nb,1\n", CSV) == pytest.approx([10])


def weighted_sum():
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", size]) for name, size in (("x", 3), ("y", 1))]
    weights = numpy_helper.from_array(np.array([[1], [10], [100]], "f"), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", ports[:1], ports[1:], [weights])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


@pytest.mark.parametrize("style", ["onnx", "estimator", "script", "script with a function", "handler"])
def test_a_samples_header_names_the_columns(served, style):
    estimator = saved(LinearRegression(fit_intercept=False).fit(np.eye(3), [1, 10, 100]))
    handler = "import numpy\nclass H:\n    def predict(self, rows: numpy.ndarray): return rows @ [1, 10, 100]"
    files = {
        "onnx": {"model.onnx": weighted_sum()},
        "estimator": {"model.joblib": estimator},
        "script": {"model.joblib": estimator, "code/inference.py": SCRIPT},
        "script with a function": {"code/inference.py": "def model_fn(_): return lambda rows: rows @ [1, 10, 100]"},
        "handler": {"handler.py": handler},
    }[style]
    ask = served(None, files | {"rows.csv": "a,b,c\n4,5,6\n", "emberlet.toml": '[[samples]]\ninput = "rows.csv"'})
    assert ask("c,b,a\n3,2,1\n", CSV) == ask("1,2,3\n", CSV) == pytest.approx([321])
    assert "unknown column 'd'" in ask("a,b,d\n1,2,3\n", CSV)[1]
    if style in ("onnx", "estimator", "script"):
        assert ask([{"c": 3, "b": 2, "a": 1}]) == ask({"c": [3], "b": [2], "a": [1]}) == pytest.approx([321])


def test_a_large_table_as_rows_and_as_csv(served):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(60_000), "c": random.choice(["1", "2"], 60_000), "x": random.normal(size=60_000)})
    columns = make_column_transformer((one_hot(), ["c"]), ("passthrough", ["x"]))
    model = make_pipeline(columns, Ridge()).fit(frame, frame.x + (frame.c == "2"))
    ask, rows = served(model), frame.astype(float).to_numpy()
    np.testing.assert_allclose(ask(rows.tolist()), model.predict(frame))
    ask = served(None, {"model.onnx": weighted_sum()})
    np.testing.assert_allclose(ask(frame.to_csv(index=False), CSV), rows @ [1, 10, 100], rtol=1e-5, atol=1e-3)
