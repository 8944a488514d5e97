"""The inputs on which a checkpoint and its graph are compared: the model's samples, and made-up ones of other sizes."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

import numpy as np

from emberlet.codecs.body import Body
from emberlet.core.errors import InputError, ModelError
from emberlet.core.signature import Port, Signature
from emberlet.model.config import Sample
from emberlet.model.folder import ModelFolder
from emberlet.serving.samples import sample_request
from emberlet.settings import Settings
from emberlet.tasks.images import ImagePreprocessor
from emberlet.tasks.requests import RequestReader

_MOST_TOKENS = 512
_MOST_ROWS = 8  # of one sample

Feeds = dict[str, np.ndarray]


class Probe(NamedTuple):
    title: str
    feeds: Feeds


def text_probes(model: ModelFolder, tokenizer: Any, config: Any, names: list[str]) -> list[Probe]:
    """The first is fit to be traced: no axis is 1, and it has padding."""
    positions = getattr(config, "max_position_embeddings", None) or 0
    # RoBERTa and its kin cannot reach their last two positions.
    longest = min(int(tokenizer.model_max_length), positions - 2 if positions > 2 else _MOST_TOKENS, _MOST_TOKENS)
    words = sorted(set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens))
    random = Random(0)

    def made_up(*lengths: int) -> list[str]:
        return [tokenizer.convert_tokens_to_string(random.choices(words, k=length)) for length in lengths]

    def probe(title: str, *texts: list[str]) -> Probe:
        options = {"padding": True, "padding_side": "right", "truncation": True, "max_length": longest}
        encoded = tokenizer(*texts, return_attention_mask=True, **options)
        return Probe(title, {name: np.array(encoded[name], np.int64) for name in names})

    probes = [
        probe("made-up texts", made_up(12, 3, 7)),
        probe("one made-up word", made_up(1)),
        probe("a long made-up text", made_up(longest, 5)),
        probe("made-up pairs", made_up(2, 9, 4, 1, 6), made_up(8, 1, 4, 2, 9)),
    ]
    for sample in model.config.samples:
        if texts := list(_strings(_body(sample).decode()))[:_MOST_ROWS]:
            probes.append(probe(f"the sample {sample.input.name}", texts))
    return probes


def image_probes(model: ModelFolder, channels: int) -> list[Probe]:
    """The task itself prepares the pixels, so the graph gets the size that it will be given."""
    port = Port("pixel_values", "float32", (None, channels, None, None))
    preprocessor = ImagePreprocessor(model, Signature((port,), ()), None, Settings())
    noise = preprocessor.trial_rows()[0]
    rows = [noise._replace(data=noise.data // divisor) for divisor in (1, 2, 8)]
    probes = [
        Probe("made-up images", preprocessor.feeds(rows)),
        Probe("one made-up image", preprocessor.feeds(rows[1:2])),
    ]
    reader = RequestReader(preprocessor, model.task.options, Settings())
    for sample in model.config.samples:
        try:
            rows = preprocessor.rows(reader.read(_body(sample), b"").items[:_MOST_ROWS])
        except InputError as error:
            raise ModelError(f"the sample {sample.input.name} cannot be used: {error}") from None
        probes.append(Probe(f"the sample {sample.input.name}", preprocessor.feeds(rows)))
    return probes


def _body(sample: Sample) -> Body:
    request = sample_request(sample)
    return Body(request.body, request.headers.get("content-type", ""), Settings())


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
