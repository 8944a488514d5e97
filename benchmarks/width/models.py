"""The models. All are tiny, since only the work around them is measured, but their inputs and outputs are not."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from inputs import NAMES, PROSE, Inputs

from support import angel_models
from support.models import write_folder, write_graph
from support.tasks import PIECES, WORD_PIECE
from support.tools import ROOT

WIDTH, FEATURES = len(NAMES), f"features = {json.dumps(NAMES)}\n"


class Model(NamedTuple):
    covers: str  # rows of the registry, as KIND:NAME
    write: Callable[[Path], object]  # into its folder
    environment: str = ""  # under .tools, if this one cannot run it
    program: str = ""  # that it needs too

    @property
    def lacks(self) -> str | None:
        if not (programs_of(self.environment) / "emberlet").exists():
            return f"no {self.environment} environment"
        return f"no {self.program}" if self.program and not shutil.which(self.program) else None


def programs_of(environment: str) -> Path:
    return ROOT / ".tools" / environment / "bin" if environment else Path(sys.executable).parent


def _graph(folder: Path, text: str, toml: str, **weights: np.ndarray) -> None:
    model = onnx.load(path := write_graph(folder / "model.onnx", text))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(each), n) for n, each in weights.items())
    onnx.save(model, path)
    (folder / "emberlet.toml").write_text(toml)


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape)


def _network(folder: Path, handler: str = "") -> None:
    text = f"g (float[n, {WIDTH}] x) => (float[n, 4] y) {{ h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }}"
    _graph(folder, text, FEATURES, a=_normal(WIDTH, 64), b=_normal(64, 4))
    write_folder(folder, {"handler.py": handler} if handler else {})


def _text_task(task: str, labels: list[str], folder: Path) -> None:
    """Its WordPiece vocabulary has the commonest words, and spells the rest."""
    words = [word for word, _ in Counter(word.strip(",.").lower() for word in PROSE).most_common(800)]
    letters = list("abcdefghijklmnopqrstuvwxyz")
    pieces = dict.fromkeys([*PIECES[:4], *words, *letters, *",.?", *(f"##{end}" for end in (*letters, "ed", "ing"))])
    tokenizer = json.loads(WORD_PIECE)
    tokenizer["model"]["vocab"] = {piece: number for number, piece in enumerate(pieces)}
    table = _normal(len(pieces), len(labels) or 384)
    table[:, 0] += 3 * (task == "token-classification")  # so that few tokens are entities
    pooled = (
        "f = Cast<to = 1>(attention_mask) m = Unsqueeze(f, two) k = Mul(v, m) logits = ReduceSum<keepdims = 0>(k, one)"
    )
    outputs, steps = {
        "text-embedding": ("float[n, t, 384] last_hidden_state", "last_hidden_state = Identity(v)"),
        "token-classification": (f"float[n, t, {len(labels)}] logits", "logits = Identity(v)"),
        "question-answering": (
            "float[n, t] start_logits, float[n, t] end_logits",
            "start_logits = ReduceMax<keepdims = 0>(v, two) end_logits = ReduceSum<keepdims = 0>(v, two)",
        ),
    }.get(task, (f"float[n, {len(labels)}] logits", pooled))
    text = f"""g (int64[n, t] input_ids, int64[n, t] attention_mask) => ({outputs})
        <int64[1] one = {{1}}, int64[1] two = {{2}}> {{ v = Gather(table, input_ids) {steps} }}"""
    _graph(folder, text, f'task = "{task}"', table=table)
    config = {"max_position_embeddings": 512} | ({"id2label": dict(enumerate(labels))} if labels else {})
    write_folder(folder, {"tokenizer.json": json.dumps(tokenizer), "config.json": json.dumps(config)})


def _image_task(folder: Path) -> None:
    text = """g (float[n, 3, 224, 224] x) => (float[n, 1000] logits) {
        p = GlobalAveragePool(x) f = Flatten(p) logits = MatMul(f, w) }"""
    steps = 'resize = 256\nscale = "1/255"\nmean = [0.485, 0.456, 0.406]\nstd = [0.229, 0.224, 0.225]'
    _graph(folder, text, f'task = "image-classification"\n[image]\n{steps}', w=_normal(3, 1000))


def _code(file: str, source: str, toml: str = FEATURES) -> Callable[[Path], object]:
    start = f"""import numpy as np
from sitecustomize import timed
NAMES, WEIGHTS = {NAMES}, np.random.default_rng(0).normal(size=({WIDTH}, 4))
score = timed(lambda rows: np.asarray(rows) @ WEIGHTS)
"""
    return partial(write_folder, files={file: start + source, "emberlet.toml": toml})


def _native(hint: str, work: str, before: str = "") -> Model:
    source = f"{before}\nclass Handler:\n    def predict(self, rows: {hint}):\n        {work}\n"
    return Model("style:native", _code("handler.py", source))


def _saved_by(framework: str, environment: str, folder: Path) -> None:
    """It saves the framework's other models too."""
    script = Path(__file__).with_name("frameworks.py")
    _run(programs_of(environment) / "python", script, framework, folder.parent)


def _run(*command: Path | str) -> None:
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(done.stderr)


def _framework(covers: str, framework: str) -> Model:
    environment = "" if framework == "tables" else framework
    return Model(covers, partial(_saved_by, framework, environment), environment)


def _compiled(folder: Path) -> None:
    if not (source := folder.with_name("sklearn")).exists():
        MODELS["sklearn"].write(source)
    (sample := folder.with_name("sample.json")).write_text(json.dumps(Inputs(0, large=False).mixed))
    _run(programs_of("") / "emberlet", "pack", source, "--format", "dir", "-o", folder, "--sample", sample)
    assert any(folder.glob("*.compiled")), "pack did not compile it"


def _angel(folder: Path) -> None:
    weights = {"input_weight": _normal(1, WIDTH) / 999, "input_bias": [[0.5]]}
    angel_models.write_network(folder, WIDTH, [angel_models.linear_layer()], **weights)


def _pmml(folder: Path) -> None:
    text = angel_models.pmml_line()
    for tag in (
        'DataField name="x" optype="continuous" dataType="double"',
        'MiningField name="x"',
        'NumericPredictor name="x" coefficient="2"',
    ):
        text = text.replace(f"<{tag}/>", "".join(f"<{tag}/>".replace('"x"', f'"{name}"') for name in NAMES))
    write_folder(folder, {"model.pmml": text})


_LABELS = {
    "text-embedding": [],
    "text-classification": ["negative", "neutral", "positive"],
    "rerank": ["score"],
    "zero-shot-classification": ["contradiction", "neutral", "entailment"],
    "token-classification": ["O", *(f"{place}-{kind}" for kind in ("PER", "ORG", "LOC", "MISC") for place in "BI")],
    "question-answering": ["start", "end"],
}
_STEPS = """
class Handler:
    def preprocess(self, rows: list[dict[str, float]]):
        return rows
    def postprocess(self, outputs):
        return outputs
"""
_ROW = "import pydantic\nRow = pydantic.create_model('Row', **{name: (float, ...) for name in NAMES})"
_MMS = "def handle(data, context):\n    return data and [timed(lambda: score(data[0]['body']).tolist())()]\n"
_SERVE_MODEL = """
import emberlet
class Scorer:
    def predict(self, rows: np.ndarray):
        return score(rows)
serve_model = emberlet.ServeModel(Scorer())
"""
_SCRIPT = "def model_fn(folder):\n    return score\ndef predict_fn(rows, model):\n    return model(rows)\n"

MODELS = {
    "onnx": Model("engine:onnx style:graph", _network),
    **{name: _framework(f"engine:{name}", "tables") for name in ("sklearn", "xgboost", "lightgbm", "catboost")},
    "compiled": Model("engine:compiled", _compiled),
    **{name: _framework(f"engine:{name}", "torch") for name in ("torchscript", "torch_pickle", "torch_export")},
    "libsvm": _framework("engine:torchscript", "torch"),
    "mxnet": _framework("engine:mxnet", "mxnet"),
    "angel": Model("engine:angel", _angel),
    "pmml": Model("engine:pmml", _pmml, program="java"),
    **{task: Model(f"task:{task} style:task", partial(_text_task, task, labels)) for task, labels in _LABELS.items()},
    "image-classification": Model("task:image-classification", _image_task),
    "handler-array": _native("np.ndarray", "return score(rows)"),
    "handler-frame": _native(
        "pd.DataFrame", "return timed(pd.DataFrame)(score(rows), columns=list('abcd'))", "import pandas as pd"
    ),
    "handler-pydantic": _native("list[Row]", "return timed(lambda: [{'score': r.measure_0} for r in rows])()", _ROW),
    "handler-bytes": _native("bytes", "return {'size': len(rows)}"),
    "handler-stream": _native("str", "yield from rows.split()[::10]"),
    "handler-steps": Model("style:native", partial(_network, handler=_STEPS)),
    "sagemaker": Model("style:sagemaker", _code("code/inference.py", _SCRIPT, "")),
    "mms": Model("style:mms", _code("service.py", _MMS, 'style = "mms"\nhandler = "service.py"')),
    "mlchain": Model("style:mlchain", _code("server.py", _SERVE_MODEL, "")),
    "mlflow": _framework("style:mlflow", "mlflow"),
}
