"""`emberlet predict` on files of rows. Chunks are made small here, so that a few hundred rows make many."""

import csv
import gzip
import io
import json
import os
import pty
import subprocess

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from emberlet.cli import main
from emberlet.cli.scoring import chunks, job, source
from emberlet.core.logs import log
from support.models import DOUBLE, PEOPLE, write_folder
from support.tasks import CLASSIFIER, close, embedder, embedding, text_model
from support.tools import EMBERLET, emberlet

ROWS = 300
NUMBERS = "".join(f"{n},{n}.5,1\n" for n in range(3, ROWS + 3))
DOUBLED = "".join(f"{2.0 * n},{2.0 * n + 1},2.0\n" for n in range(3, ROWS + 3))
RUNNING_SUM = "g (float[n, 1] x) => (float[n, 1] y) <int64 axis = {0}> { y = CumSum(x, axis) }"
CENTRED = """
class Model:
    def predict(self, rows: list[list[float]]):
        mean = sum(row[0] for row in rows) / len(rows)
        return [{"centred": row[0] - mean} for row in rows]
"""


@pytest.fixture
def predict(tmp_path, monkeypatch, capfd):
    """Runs the command in this process, on a file of that name and content. Gives stdout, or on failure stderr."""
    monkeypatch.setattr(source, "_SMALL_BYTES", 64)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 257)
    monkeypatch.setattr(chunks, "_READ_BYTES", 101)
    monkeypatch.setattr(job, "_FIRST_ROWS", 7)
    monkeypatch.setattr(log, "filters", [])
    monkeypatch.chdir(tmp_path)
    level = log.level

    def run(model, name, content, *flags, status=0):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        code = main(["predict", str(model), name, *flags])
        out, err = capfd.readouterr()
        assert code == status, err
        return err if status else out

    yield run
    log.setLevel(level)


@pytest.fixture
def double(folder):
    return folder({"model.onnx": DOUBLE})


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    """A model, its rows, and the library's own probabilities."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"age": random.normal(40, 9, ROWS).round(2), "plan": random.choice(["a b", "c,d", "NA"], ROWS)}
    )
    frame.loc[::7, "age"] = np.nan
    steps = make_column_transformer((SimpleImputer(), ["age"]), (OneHotEncoder(), ["plan"]))
    model = make_pipeline(steps, LogisticRegression()).fit(frame, np.where(frame.age > 40, "yes", "no"))
    joblib.dump(model, path := tmp_path_factory.mktemp("churn") / "model.joblib")
    chances = model.predict_proba(frame)[:, 1]
    frame.insert(0, "id", [f"{n:05}" for n in range(ROWS)])
    frame["note"] = ['say "hi"\nagain' if n % 3 else "" for n in range(ROWS)]
    return path, frame, chances


def parquet_of(rows):
    pq.write_table(pa.table(rows), buffer := io.BytesIO(), row_group_size=100)
    return buffer.getvalue()


def json_lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


SAVED = {
    "plain.csv": lambda text: text,
    "no-last-line-end.csv": lambda text: text.rstrip(),
    "crlf.csv": lambda text: text.replace("\n", "\r\n"),
    "cr.csv": lambda text: text.replace("\n", "\r"),
    "bom.csv": lambda text: text.encode("utf-8-sig"),
    "utf16.csv": lambda text: text.encode("utf-16"),
    "unicode-text.txt": lambda text: text.replace(",", "\t").encode("utf-16"),
    "semicolons.csv": lambda text: text.replace(",", ";").replace(".", ","),
    "packed.csv.gz": lambda text: gzip.compress(text.encode()),
    "empty-rows-at-the-end.csv": lambda text: text + ",,\n" * 200,
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("top", ["", "Monthly report\n\na,b,c\n"])
def test_chunks_give_the_answers_and_the_line_numbers_of_the_whole_file(predict, double, name, top):
    spaced = top + NUMBERS.replace("0.5,1\n", "0.5,1\n\n")
    assert predict(double, name, SAVED[name](spaced)) == DOUBLED
    line = spaced[: spaced.index("250,")].count("\n") + 1
    error = predict(double, name, SAVED[name](spaced.replace("250,", "oops,")), status=1)
    assert f"CSV line {line}, column 1{' (a)' * bool(top)}: 'oops' is not a number" in error


@pytest.mark.parametrize(
    ("given", "wanted"), [("csv", "csv"), ("csv", "parquet"), ("jsonl", "csv.gz"), ("parquet", "jsonl")]
)
def test_each_format_gives_the_librarys_answers_beside_the_ids(predict, churn, monkeypatch, given, wanted):
    model, frame, chances = churn
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3000)
    content = {
        "csv": frame.to_csv(index=False),
        "jsonl": frame.to_json(orient="records", lines=True),
        "parquet": parquet_of(frame),
    }[given]
    assert predict(model, f"in.{given}", content, "-o", f"out.{wanted}", "--keep", "id", "--keep", "note") == ""
    if wanted == "jsonl":
        with open("out.jsonl") as file:
            result = pd.json_normalize(list(map(json.loads, file)))
    elif wanted == "parquet":
        result = pd.read_parquet("out.parquet")
    else:
        result = pd.read_csv(f"out.{wanted}", dtype={"id": str}, keep_default_na=False)
    assert list(result) == ["id", "note", "label", "probabilities.no", "probabilities.yes"]
    assert (list(result.id), list(result.note)) == (list(frame.id), list(frame.note))
    np.testing.assert_allclose(result["probabilities.yes"], chances, rtol=1e-9)


@pytest.mark.parametrize("given", ["csv", "jsonl", "parquet"])
def test_a_row_that_only_the_model_refuses_is_found(predict, churn, monkeypatch, given):
    model, frame, _ = churn
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3000)
    frame = frame.copy()
    frame.loc[[100, 250], "plan"] = "unheard of"
    text = frame.to_csv(index=False)
    content, place = {
        "csv": (text, f"line {text[: text.index('00101')].count(chr(10))}"),
        "jsonl": ("\n\n" + frame.to_json(orient="records", lines=True), "line 103"),
        "parquet": (parquet_of(frame), "row 101"),
    }[given]
    assert predict(model, f"in.{given}", content, status=1).startswith(
        f"error: {place}: column 'plan' has 'unheard of'"
    )


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("in.csv", b"1,2\n", "CSV line 301 has 2 columns, but line 1 has 3"),
        ("in.csv", b"1,2,line 17\n", "CSV line 301, column 3: 'line 17' is not a number"),
        ("in.csv", b"1,2,\xff\n", "line 301 is not valid UTF-8"),
        ("in.csv", b"1,2,nan\n", "line 301: input 'x' at [0, 2] is missing"),
        ("in.csv", b'1,"2\n' + b"3,4,5\n" * 400, "line 301: the record is larger than"),
        ("in.jsonl", b"[1,2,\n", "invalid JSON at line 301"),
        ("in.jsonl", b"[1,2]\n", "line 301: input 'x' expects float32 [n, 3]"),
    ],
)
def test_a_bad_row_leaves_the_earlier_result_and_nothing_else(
    predict, double, tmp_path, monkeypatch, name, bad, message
):
    monkeypatch.setenv("EMBERLET_MAX_REQUEST_MB", "0.001")
    good = (NUMBERS if name == "in.csv" else json_lines([[1, 2, 3]] * ROWS)).encode()
    (out := tmp_path / "results" / "out.csv").parent.mkdir()
    out.write_text("earlier")
    assert message in predict(double, name, good + bad + good, "-o", str(out), status=1)
    assert (os.listdir(out.parent), out.read_text()) == (["out.csv"], "earlier")


def test_the_input_is_never_the_output(predict, double, tmp_path):
    (tmp_path / "link.csv").symlink_to("in.csv")
    assert "link.csv is the input" in predict(double, "in.csv", NUMBERS, "-o", "link.csv", status=2)
    assert (tmp_path / "in.csv").read_text() == NUMBERS


def test_a_file_that_is_open_for_appending_keeps_what_it_has(predict, double, tmp_path):
    (tmp_path / "all.csv").write_text("earlier\n")
    with open("all.csv", "a") as file:
        predict(double, "in.csv", "1,2,3\n", "-o", f"/dev/fd/{file.fileno()}")
    assert (tmp_path / "all.csv").read_text() == "earlier\ny.0,y.1,y.2\n2.0,4.0,6.0\n"


def test_ids_stay_as_written_and_are_kept_from_a_model_that_has_no_use_for_them(predict, double):
    ids = ["007", "1e3", " x ", "", "NA", "=1+1", "a,\r\nb", "12345678901234567890.10"] * 9
    csv.writer(text := io.StringIO()).writerows([["a", "y.0", "b", "c"], *([1, each, 2, 3] for each in ids)])
    rows = list(csv.reader(io.StringIO(predict(double, "in.csv", text.getvalue(), "--keep", "y.0"), newline="")))
    assert rows == [["input.y.0", "y.0", "y.1", "y.2"], *([each, "2.0", "4.0", "6.0"] for each in ids)]
    line = '{"id": 12345678901234567890.10, "x": [1, 2, 3]}\n'
    assert (
        predict(double, "in.jsonl", line * 9, "--keep", "id")
        == '{"id":12345678901234567890.10,"y":[2.0,4.0,6.0]}\n' * 9
    )
    rows = parquet_of({"id": [2**62 + 1, None], "a": [1, 1], "b": [2.0, 2.0], "c": [3, 3]})
    assert (
        predict(double, "in.parquet", rows, "--keep", "id")
        == f"id,y.0,y.1,y.2\n{2**62 + 1},2.0,4.0,6.0\n,2.0,4.0,6.0\n"
    )
    assert "did you mean 'y.0'" in predict(double, "in.csv", None, "--keep", "y0", status=1)


def test_a_kept_column_is_matched_as_the_models_are_and_never_blamed_for_a_missing_one(predict, folder):
    model = folder({"model.onnx": PEOPLE})
    text = "Customer ID,Age,City\n01,30,Oslo\n"
    assert predict(model, "in.csv", text, "--keep", "customer_id") == "customer_id,next_age,town\n01,31,Oslo\n"
    assert "lacks the column 'city'" in predict(model, "in.csv", "id,age\n01,30\n", "--keep", "id", status=1)


def test_parquet_columns_fill_inputs_by_name(predict, folder):
    rows = parquet_of({"city": pa.array(["Oslo", "=A1"]).dictionary_encode(), "other": [0, 0], "age": [30, 2**60]})
    expected = f"next_age,town\n31,Oslo\n{2**60 + 1},'=A1\n"
    assert predict(folder({"model.onnx": PEOPLE}), "in.parquet", rows) == expected


def test_a_blank_line_in_one_column_is_a_row_wherever_the_file_is_cut(predict, folder):
    graph = "g (float[n, 1] x) => (float[n, 1] y) { y = Identity(x) }"
    model = folder({"model.onnx": graph, "emberlet.toml": "allow_missing = true"})
    assert predict(model, "in.csv", "5\n\n\n" * ROWS) == "5.0\nnan\nnan\n" * (ROWS - 1) + "5.0\n"


def test_two_decimal_marks_are_refused_however_far_apart(predict, double):
    text = "1\t2\t3\n" * 40 + "1,5\t2\t3\n" + "1\t2\t3\n" * ROWS + "52.000\t2\t3\n"
    assert "could be a decimal mark or a thousands separator" in predict(double, "in.tsv", text, status=1)


def test_a_graph_whose_rows_depend_on_each_other_gets_them_all(predict, folder, monkeypatch):
    model = folder({"model.onnx": RUNNING_SUM})
    assert predict(model, "in.csv", "1\n" * ROWS).split() == [f"{n + 1}.0" for n in range(ROWS)]
    monkeypatch.setenv("EMBERLET_MAX_REQUEST_MB", "0.0005")
    assert "pass --chunk-rows" in predict(model, "in.csv", None, status=1)


def test_a_graph_that_takes_one_number_of_rows_gets_them_all(predict, folder):
    model = folder({"model.onnx": DOUBLE.replace("[n,", f"[{ROWS},")})
    assert predict(model, "in.csv", NUMBERS) == DOUBLED


def test_a_handler_gets_all_the_rows_unless_the_user_says_that_it_need_not(predict, folder, monkeypatch):
    model, text = folder({"handler.py": CENTRED}), "id,a\n" + "".join(f"r{n},{n}\n" for n in range(101))
    centred = "".join(f"r{n},{n - 50.0}\n" for n in range(101))
    assert predict(model, "in.csv", text, "--keep", "id") == "id,centred\n" + centred
    monkeypatch.setenv("EMBERLET_MAX_REQUEST_MB", "0.0005")
    assert "the handler gets all the rows at once" in predict(model, "in.csv", None, status=1)
    alone = "".join(f"r{n},0.0\n" for n in range(101))
    assert predict(model, "in.csv", None, "--keep", "id", "--chunk-rows", "1") == "id,centred\n" + alone


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("rows: list[list[float]]): return [len(rows)]", "each row needs one answer, but 5 of them gave 1"),
        ("text: str): return text.splitlines()", "the handler reads the CSV for itself"),
    ],
)
def test_a_handler_that_does_not_answer_row_by_row_is_not_given_chunks(predict, folder, step, message):
    model = folder({"handler.py": f"class Model:\n def predict(self, {step}"})
    assert message in predict(model, "in.csv", NUMBERS, "--chunk-rows", "5", status=1)


@pytest.mark.parametrize("given", ["csv", "jsonl", "parquet"])
def test_a_text_task_reads_the_named_column(predict, folder, given):
    frame = pd.DataFrame({"id": range(40), "review": ["good film", "bad\nplot"] * 20})
    content = {
        "csv": frame.to_csv(),
        "jsonl": frame.to_json(orient="records", lines=True),
        "parquet": parquet_of(frame),
    }
    model, name = folder(embedder()), f"in.{given}"
    predict(model, name, content[given], "--column", "review", "--keep", "id", "-o", "out.parquet")
    result = pd.read_parquet("out.parquet")
    close(np.stack(result.embedding), np.stack(list(map(embedding, frame.review))))
    assert list(map(int, result.id)) == list(frame.id)
    if given != "jsonl":
        assert "--column" in predict(model, name, None, status=1)


@pytest.mark.parametrize("count", [1, 30])
def test_texts_that_were_cut_are_counted(folder, tmp_path, count):
    (tmp_path / "in.jsonl").write_text(f'"{"good film " * 9}"\n"film"\n' * count)
    flags = ["--chunk-rows", "8"] * (count > 1)
    done = emberlet("predict", folder(embedder("[text]\nmax_tokens = 5")), tmp_path / "in.jsonl", *flags)
    assert f"warning: {count} of the texts" in done.stderr


def test_a_classifiers_labels_are_columns_best_first(predict, folder):
    model = folder(text_model("text-classification", CLASSIFIER, config={"id2label": dict(enumerate("abcd"))}))
    [answer] = json.loads(predict(model, "in.json", '["good film"]'))
    [row] = csv.DictReader(predict(model, "in.csv", "review\ngood film\n", "--column", "review").splitlines())
    assert (row["label.0"], float(row["score.0"])) == (answer[0]["label"], answer[0]["score"])


def test_a_failure_writes_nothing_to_stdout(double):
    flags = ["--content-type", "text/csv"]
    done = emberlet("predict", double, "-", *flags, input=NUMBERS * 100 + "1,2,x\n", status=1)
    assert (done.stdout, f"line {100 * ROWS + 1}," in done.stderr) == ("", True)


@pytest.mark.slow
def test_a_file_past_the_request_limit_is_scored_in_order_by_several_processes(tmp_path):
    handler = "import os\nclass Model:\n def predict(self, rows: list[list[str]]):\n"
    handler += "  return [[row[0], os.getpid()] for row in rows]"
    model = write_folder(tmp_path / "model", {"handler.py": handler})
    (tmp_path / "in.csv").write_text("".join(f"r{n},{'x' * 100}\n" for n in range(600_000)))
    terminal, stderr = pty.openpty()
    command = [EMBERLET, "predict", model, "in.csv", "--chunk-rows", "2000", "--cpus", "2"]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=stderr, text=True, check=True)
    ids, processes = zip(*csv.reader(done.stdout.splitlines()), strict=True)
    assert (ids, len(set(processes))) == (tuple(f"r{n}" for n in range(600_000)), 2)
    assert b"\r[" in os.read(terminal, 4096)
