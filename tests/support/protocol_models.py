"""One model of each kind, for the protocols that must serve them all."""

import numpy as np

from support.models import DOUBLE, PEOPLE, write_folder
from support.tasks import CLASSIFIER, CROSS_ENCODER, embedder, image_file, sigmoid, text_model, token_vectors

RED_DOT = image_file(np.full((4, 4, 3), (255, 0, 0), np.uint8))

_HEAD = "import dataclasses, emberlet, numpy as np\n"
_PERSON = """
@dataclasses.dataclass
class Person:
    age: int
    city: str

@dataclasses.dataclass
class Facts:
    adult: bool
    initial: str
"""


def _handler(*methods, before=""):
    return {"handler.py": _HEAD + before + "class Handler:\n" + "".join(f"    {line}\n" for line in methods)}


GRAPHS = {
    "double": {"model.onnx": DOUBLE},
    "people": {"model.onnx": PEOPLE},
    "echo": {"model.onnx": "g (string[n] x) => (string[n] y_bytes) { y_bytes = Identity(x) }"},
    "total": {"model.onnx": "g (float[n, 3] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"},
    "zipmap": {
        "model.onnx": """<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 3]>
        g (float[n, 3] x) => (seq(map(string, float)) y) {
            y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b", "c"]>(x)
        }"""
    },
    "embed": embedder(),
    "sentiment": text_model("text-classification", CLASSIFIER, '[classification]\nlabels = ["a", "b", "c", "d"]'),
    "colour": {
        "emberlet.toml": 'task = "image-classification"\n[image]\nsize = 2\nscale = "1/255"\n'
        '[classification]\nlabels = ["red", "green", "blue"]\nactivation = "softmax"',
        "model.onnx": "g (float[n, 3, 2, 2] x) => (float[n, 3] logits) <int64[2] a = {2, 3}> "
        "{ logits = ReduceMean<keepdims = 0>(x, a) }",
    },
}
HANDLERS = {
    "shout": _handler(
        "def predict(self, text: str, times: int = 1) -> str:",
        "    if text == 'no': raise emberlet.InputError('not that')",
        "    return text.upper() * times",
    ),
    "sums": _handler("def predict(self, rows: np.ndarray, plus: int = 0): return rows.sum(axis=1) + plus"),
    "dtype": _handler("def predict(self, rows: np.ndarray): return rows.dtype.name"),
    "mean": _handler("def predict(self, row: list[float]) -> float: return sum(row) / len(row)"),
    "count": _handler("def predict(self, texts: list[str]) -> int: return len(texts)"),
    "unhinted": _handler("def predict(self, items): return [len(item) for item in items]"),
    "keys": _handler("def predict(self, table: dict[str, int]) -> str: return ''.join(table)"),
    "flip": _handler("def predict(self, data: bytes) -> bytes: return data[::-1]"),
    "record": _handler(
        "def predict(self, person: Person) -> Facts: return Facts(person.age > 17, person.city[0])", before=_PERSON
    ),
    "remembers": _handler(
        "def preprocess(self, text: str): self.text = text; return len(text)",
        "def predict(self, size): return size",
        "def postprocess(self, size): return f'{self.text}:{size}'",
    ),
    "batches": _handler(
        "@emberlet.batch(max_size=2)", "def predict(self, items): return [[item, len(items)] for item in items]"
    ),
    "stream": _handler("def predict(self, text: str): yield from text.split()"),
    "around": _handler("def postprocess(self, rows): return rows.sum(axis=1)") | {"model.onnx": DOUBLE},
    "mms": {
        "MAR-INF/MANIFEST.json": '{"runtime": "python", "model": {"modelName": "mms", "handler": "served:handle"}}',
        "served.py": "def handle(data, context): return data and [{'size': len(row['body'])} for row in data]",
    },
    "script": {
        "code/inference.py": "def model_fn(folder): pass\ndef predict_fn(rows, model): return rows.sum(axis=1)\n"
    },
}


def write(folder, *names):
    import onnx.parser

    for name in names:
        files = (GRAPHS | HANDLERS)[name]
        if files.get("model.onnx", "").startswith("<"):
            files = files | {"model.onnx": onnx.parser.parse_model(files["model.onnx"]).SerializeToString()}
        write_folder(folder / name, files)
    return [folder / name for name in names]


class Apps:
    """An in-process app for each model, made on first use: in one app, each handler would take a process."""

    def __init__(self, folder):
        self._folder, self._clients = folder, {}

    def __getattr__(self, method):
        def call(path, **options):
            from fastapi.testclient import TestClient

            import emberlet

            if (name := path.split("/")[3].partition(":")[0]) not in self._clients:
                self._clients[name] = TestClient(
                    emberlet.create_app(write(self._folder, name), metrics_write_to="none")
                )
            return getattr(self._clients[name], method)(path, **options)

        return call


QUERY, CANDIDATES = "good film", ["bad plot", "very good", "café", "not very good film"]


def reranker(task="rerank"):
    """Its own scores are logits, as ms-marco's are."""
    config = {"id2label": {"0": "LABEL_0"}, "sbert_ce_default_activation_function": "torch.nn.Identity"}
    return text_model(task, CROSS_ENCODER, "[text]\nmax_tokens = 16", config=config)


def classifier():
    return text_model("text-classification", CLASSIFIER, '[classification]\nlabels = ["a", "b", "c", "d"]')


def assert_ranked(found, *, raw=False, top=None):
    """`found` has an index and a score for each of the best CANDIDATES."""
    logits = np.array([token_vectors(QUERY, text)[:, 0].sum() for text in CANDIDATES])
    order = np.argsort(-logits)[:top]
    assert [index for index, _ in found] == order.tolist()
    np.testing.assert_allclose([score for _, score in found], (logits if raw else sigmoid(logits))[order], atol=1e-5)
