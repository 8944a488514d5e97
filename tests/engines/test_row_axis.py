"""A dependence between rows stops slicing and sharing at any distance, and ordinary graphs are still sliced."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from emberlet.engines import Resources, load_engine
from support.runs import watch_runs

CONSTANTS = """int64[2] times = {1, 2048}, int64[1] rows = {0}, int64[1] columns = {1}, int64[1] back = {-1},
    int64[1] end = {9999999999}, int64[1] before_start = {-9999999999}, int64 zero = {0}, int64 one = {1},
    int64 far = {3000}, int64[3] series = {1, 1, -1}, int64[2] column = {-1, 1}, int64[3] groups = {-1, 2, 1},
    int64[2] pair = {1, 2}, float[1, 1, 2] taps = {-1, 1}, int64[3] image = {1, 1, 1}"""
POSITION = "shape = Shape(h) n = Gather(shape, zero) at = Range(zero, n, one)"


def lag(distance):
    return f"""front = Constant<value = int64[4] {{{distance}, 0, 0, 0}}>()
        stop = Constant<value = int64[1] {{-{distance}}}>()
        padded = Pad(h, front) old = Slice(padded, rows, stop, rows) y = Sub(h, old)"""


MIXERS = {
    **{f"lag {distance}": lag(distance) for distance in (24, 168, 4000)},
    "reversal": "y = Slice(h, back, before_start, rows, back)",
    "convolution": """line = Reshape(h, series) out = Conv<dilations = [3000], pads = [3000, 0]>(line, taps)
        y = Reshape(out, column)""",
    "window": """line = Transpose(h) cube = Unsqueeze(line, rows)
        out = MaxPool<kernel_shape = [41], pads = [20, 20]>(cube) y = Reshape(out, column)""",
    "position": f"{POSITION} era = Div(at, far) f = Cast<to = 1>(era) c = Unsqueeze(f, columns) y = Add(h, c)",
    "index": f"{POSITION} wrapped = Mod(at, far) y = Gather(h, wrapped)",
    "number of rows": f"{POSITION} many = Div(n, far) f = Cast<to = 1>(many) y = Add(h, f)",
    "groups": """cut = Reshape(h, groups) top = ReduceMax(cut, columns) flat = Reshape(top, column)
        both = Tile(flat, pair) y = Reshape(both, column)""",
    "branch": """yes = Less(zero, one) y = If(yes) <then_branch = a () => (float[n, 1] r) { r = CumSum(h, zero) },
        else_branch = b () => (float[n, 1] s) { s = Identity(h) }>""",
}
ROW_WISE = {
    "plain": "y = Identity(h)",
    "image": """shape = Shape(h) n = Slice(shape, rows, columns) target = Concat<axis = 0>(n, image)
        cube = Reshape(h, target) pooled = GlobalAveragePool(cube) line = Squeeze(pooled, back)
        out = Conv<pads = [1, 0]>(line, taps) y = Flatten(out)""",
    "along a row": """pads = Constant<value = int64[4] {0, 1, 0, 0}>() padded = Pad(h, pads) turned = Transpose(padded)
        sums = CumSum(turned, zero) last = Slice(sums, back, end, rows) y = Transpose(last)""",
}


def model(steps):
    """Each row's two numbers become 4,096 on the way, so that many rows are worth slicing."""
    text = f"""<ir_version: 9, opset_import: ["" : 18]> g (float[n, 2] x) => (float[n, 1] y) <{CONSTANTS}> {{
        wide = Tile(x, times) h = ReduceMax(wide, columns) {steps} }}"""
    return onnx.parser.parse_model(text).SerializeToString()


def answer(graph, rows):
    return onnxruntime.InferenceSession(graph).run(None, {"x": np.array(rows, "f")})[0]


@pytest.mark.parametrize("name", MIXERS | ROW_WISE)
def test_many_rows_get_the_answers_of_one_run(client, monkeypatch, name):
    graph, runs = model((MIXERS | ROW_WISE)[name]), watch_runs(monkeypatch)
    rows = np.random.default_rng(0).integers(100, size=(5000, 2)).tolist()
    reply = client({"model.onnx": graph}, max_queue_mb=16).post("/invocations", json=rows)
    assert_allclose(reply.json(), answer(graph, rows))
    if name in ROW_WISE:
        assert sum(counts := [count for count, _ in runs]) >= 5000 > max(counts)


@pytest.mark.parametrize(("distance", "largest_run"), [(24, 8), (31, 8), (32, 32)])
def test_callers_share_a_run_only_if_no_lag_fits_in_it(client, monkeypatch, distance, largest_run):
    graph, runs = model(lag(distance)), watch_runs(monkeypatch)
    bodies = np.random.default_rng(0).integers(1, 100, size=(32, 8, 2)).tolist()  # fewer would wait out the delay
    files = {"model.onnx": graph, "emberlet.toml": "[batch]\nmax_size = 32\nmax_delay_ms = 30000"}
    with client(files) as http, ThreadPoolExecutor(len(bodies)) as pool:
        replies = list(pool.map(lambda body: http.post("/invocations", json=body).json(), bodies))
    assert replies == [answer(graph, body).tolist() for body in bodies]
    assert max(count for count, _ in runs) == largest_run


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(), MLPClassifier(4, max_iter=2)],
        [SimpleImputer(), RandomForestClassifier(2)],
        [OneHotEncoder(), LogisticRegression()],
        [GradientBoostingRegressor(n_estimators=2)],
        [SVC()],
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
def test_converted_estimators_keep_their_rows_apart(tmp_path, steps):
    rows = np.random.default_rng(0).integers(3, size=(30, 3)).astype("f")
    graph = to_onnx(make_pipeline(*steps).fit(rows, rows[:, 0].astype(int)), rows)
    (file := tmp_path / "model.onnx").write_bytes(graph.SerializeToString())
    assert load_engine(file, Resources()).keeps_rows_apart({"X": rows}, ["X"])
