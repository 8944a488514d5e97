"""`mms.log` of version 0.4, and the modules of `mms.utils` other than `image`. Arrays are MXNet's NDArrays."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from itertools import count
from typing import Any

from emberlet.engines.mxnet_shim import import_mxnet

__all__ = ["image", "ndarray"]  # noqa: F822 - the submodules that `from mms.utils.mxnet import *` gives


def get_logger(name: str | None = None, *_: object, **__: object) -> logging.Logger:
    """The level, file and rotation are the server's to choose."""
    return logging.getLogger(name)


def timeit(func: Callable[..., Any]) -> Callable[..., Any]:
    """Prints how long each call took."""

    @wraps(func)
    def timed(*values: Any, **named: Any) -> Any:
        wall, cpu = time.perf_counter(), time.process_time()
        result = func(*values, **named)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"func: {func.__name__!r} took a total of {wall:.4f} sec to run and {cpu:.4f} sec of CPU time")
        return result

    return timed


def top_probability(data: Any, labels: Sequence[Any], top: int = 5) -> list[dict[str, Any]]:
    """The first row's likeliest classes, best first. A lone row may come without its batch axis."""
    scores = data.asnumpy()
    row = scores if scores.ndim == 1 else scores[0].reshape(scores.shape[1])
    best = (-row.astype(float)).argsort(kind="stable")[:top]
    return [{"probability": float(row[place]), "class": labels[place]} for place in best.tolist()]


def encode_sentences(
    sentences: Iterable[Iterable[str]],
    vocab: dict[str, int] | None = None,
    invalid_label: int = -1,
    invalid_key: str = "\n",
    start_label: int = 0,
) -> tuple[list[list[int]], dict[str, int]]:
    """Each word's number. Without `vocab`, words are numbered as they first appear."""
    words = [list(sentence) for sentence in sentences]
    if vocab is None:
        new = dict.fromkeys(word for sentence in words for word in sentence if word != invalid_key)
        numbers = (number for number in count(start_label) if number != invalid_label)
        vocab = {invalid_key: invalid_label} | dict(zip(new, numbers, strict=False))
    return [[vocab.get(word, invalid_label) for word in sentence] for sentence in words], vocab


def pad_sentence(
    sentence: Sequence[int],
    buckets: Sequence[int],
    invalid_label: int = -1,
    data_name: str = "data",
    layout: str = "NT",
) -> Any:
    """A DataBatch of one sentence, filled up to the smallest bucket that holds it."""
    size = min((bucket for bucket in buckets if bucket >= len(sentence)), default=None)
    if size is None:
        raise IndexError(f"a sentence of {len(sentence)} words is longer than every bucket")
    mx = import_mxnet()
    row = mx.nd.array([[*sentence, *[invalid_label] * (size - len(sentence))]], dtype="float32")
    description = mx.io.DataDesc(data_name, (1, size) if layout == "NT" else (size, 1), layout=layout)
    return mx.io.DataBatch([row], pad=0, bucket_key=size, provide_data=[description])
