"""Tells what a JSON body is from its keys, on a route that takes every kind, as SageMaker's only route must."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from emberlet import codecs
from emberlet.core.errors import InputError
from emberlet.handlers.base import Call

EMBEDDERS = ("text-embedding",)
RERANKERS = ("rerank", "text-classification")  # a cross-encoder may be served as either
CLASSIFIERS = ("text-classification", "rerank")
TAKE_PAIRS = (*CLASSIFIERS, "zero-shot-classification")
# The tasks that a bare text is never meant for.
KEYS_OF_TASKS = {
    "rerank": ({"query", "texts"}, {"query", "documents"}),
    "question-answering": ({"question", "context"},),
    "zero-shot-classification": ({"candidate_labels"},),
}

_EMBEDDING_KEYS = {"input", "source_sentence", "normalize", "dimensions", "prompt_name"}


def tasks_of(document: dict[str, Any], query: Iterable[str]) -> tuple[str, ...]:
    """The tasks that it must be meant for, in order of preference, if it shows that."""
    item = document.get("inputs", document.get("instances"))
    item = item[0] if type(item) is list and item else item
    keys = {key for part in (document, item, document.get("parameters")) if type(part) is dict for key in part}
    keys.update(query)
    for task, forms in KEYS_OF_TASKS.items():
        if any(keys >= form for form in forms):
            return RERANKERS if task == "rerank" else (task,)
    if "text_pair" in keys or (type(item) is list and len(item) == 2 and type(item[0]) is str):
        return TAKE_PAIRS
    return EMBEDDERS if keys & _EMBEDDING_KEYS else ()


def protocol_of(call: Call, task: str) -> str | None:
    """For a request to a task. It is None for the task's own bodies, which are left parsed for it."""
    body = call.body
    if body.format == codecs.JSON:
        with suppress(InputError):  # the task reports it, unless it is an image under the wrong type
            body.parsed = body.decode()
    if type(document := body.parsed) is not dict:
        return None
    if type(document.get("model")) is str:  # it has been chosen
        del document["model"]
    if "inputs" in document:
        is_similarity = type(inputs := document["inputs"]) is dict and "source_sentence" in inputs
        return "tei" if is_similarity or "tei" in call.request.parameters else None
    if "input" in document and task in EMBEDDERS:
        return "openai"
    if document.keys() >= {"query", "documents"}:
        return "cohere"
    is_ranking = document.keys() >= {"query", "texts"}
    return "tei" if is_ranking and (task != "rerank" or "tei" in call.request.parameters) else None
