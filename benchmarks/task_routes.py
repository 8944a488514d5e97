"""The CPU time that each route adds to a text task's model: python benchmarks/task_routes.py MODEL..."""

import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime
from fastapi.testclient import TestClient

import emberlet

WORDS = (Path(__file__).parents[1] / "docs/reference/http-api.md").read_text().split()
QUERY, LABELS = "Which formats are read?", ["sport", "law", "code", "travel", "food"]


def requests(task: str, *, large: bool) -> Iterator[tuple[str, Any]]:
    """Large is 100 passages of 100 words, a text of 1,200, or 10 passages with five labels."""
    count, size = (100, 100) if large else (2, 12)
    passages = [" ".join(WORDS[10 * number :][:size]) for number in range(count)]
    text = " ".join(WORDS[: 1200 if large else 15])
    items: list[dict[str, Any]] = {
        "text-embedding": [{"text": passage} for passage in passages],
        "rerank": [{"query": QUERY, "texts": passages}],
        "token-classification": [{"text": text}],
        "question-answering": [{"question": QUERY, "context": text}],
        "zero-shot-classification": [{"text": each, "candidate_labels": LABELS} for each in passages[:10]],
    }[task]
    yield "/invocations", {"inputs": items}
    if task == "text-embedding":
        yield "/embed", {"inputs": passages}
        yield "/v1/embeddings", {"input": passages, "encoding_format": "base64"}
    elif task == "rerank":
        yield "/rerank", items[0]
        yield "/v2/rerank", {"query": QUERY, "documents": passages}
    else:
        yield "/", {"inputs": items}
    yield "/v1/models/m:predict", {"instances": items}
    tensors = []
    for name, first in items[0].items():
        shape = [len(items), len(first)] if type(first) is list else [len(items)]
        tensors.append({"name": name, "datatype": "BYTES", "shape": shape, "data": [item[name] for item in items]})
    yield "/v2/models/m/infer", {"inputs": tensors}


def main() -> None:
    in_model, run = list[float](), onnxruntime.InferenceSession.run

    def timed_run(*arguments: Any, **options: Any) -> Any:
        started = time.thread_time()
        outputs = run(*arguments, **options)
        in_model.append(time.thread_time() - started)
        return outputs

    onnxruntime.InferenceSession.run = timed_run
    for location in sys.argv[1:]:
        app: Any = emberlet.create_app({"m": location}, threads=1, metrics_write_to="none", log_level="warning")
        task = app.service.manager.servables()[0].model.config.task
        with TestClient(app) as client:
            for large in (False, True):
                for path, body in requests(task, large=large):
                    models, overheads = [], []
                    for _ in range(3 if large else 30):
                        in_model.clear()
                        started = time.process_time()
                        client.post(path, json=body).raise_for_status()
                        overheads.append(time.process_time() - started - sum(in_model))
                        models.append(sum(in_model))
                    model, overhead = (1000 * statistics.median(each) for each in (models, overheads))
                    size = "large" if large else "small"
                    print(f"{task:26}{size:7}{path:22} model {model:7.1f} ms, added {overhead:5.1f} ms", flush=True)


if __name__ == "__main__":
    main()
