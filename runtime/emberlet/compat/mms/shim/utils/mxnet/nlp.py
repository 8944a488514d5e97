"""`mms.utils.mxnet.nlp`."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from emberlet.engines.mxnet_shim import import_mxnet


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
