import argparse
import os
import shlex
import sys
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet.model.config import name_from

HELP = "Write a working model folder to edit"

_CONFIG = """\
name = "{name}"
handler = "handler.py:Model"
requirements = []  # such as "scikit-learn==1.7.2"

# Samples are the model's own test. `emberlet pack --record` writes the answers to expect.
[[samples]]
input = "samples/example.json"
expect = "samples/example.out.json"
"""

_HANDLER = '''\
import emberlet


class Model:
    """Every method is optional. With no `predict`, an ONNX file in this folder runs in its place."""

    def load(self, context: emberlet.Context) -> None:
        # Read your weights from context.model_dir.
        self.weights = {"good": 1.0, "great": 2.0, "bad": -1.0, "awful": -2.0}

    def preprocess(self, text: str) -> list[str]:
        # These parameters and their hints define the request.
        if not text.strip():
            raise emberlet.InputError("text is empty")
        return [word.strip(".,!?") for word in text.lower().split()]

    def predict(self, words: list[str]) -> float:
        return sum(self.weights.get(word, 0.0) for word in words)

    def postprocess(self, score: float) -> dict[str, str | float]:
        return {"label": "positive" if score >= 0 else "negative", "score": score}
'''


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help="where to write it (here)")


def run(args: argparse.Namespace) -> int:
    folder = Path(args.folder)
    files = {
        "emberlet.toml": _CONFIG.format(name=name_from(folder.resolve().name)),
        "handler.py": _HANDLER,
        "samples/example.json": '{"text": "A great start"}\n',
        "samples/example.out.json": '{"label": "positive", "score": 2.0}\n',
    }
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise EmberletError(f"{folder / taken[0]} already exists, so nothing was written")
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
        print(folder / name)
    print(f"Next: emberlet serve {shlex.quote(args.folder)}", file=sys.stderr)
    return 0
