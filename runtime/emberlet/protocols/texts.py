"""What the translators for text tasks share."""

from collections.abc import Mapping, Sequence
from typing import Any

from emberlet import codecs
from emberlet.core.errors import EmptyInput, InputError, WrongTask, brief
from emberlet.handlers.base import Call, Handler
from emberlet.protocols.shapes import RERANKERS
from emberlet.tasks.handler import TaskHandler


def read_object(call: Call, example_key: str) -> dict[str, Any]:
    if call.body.format != codecs.JSON:
        raise call.body.unsupported((codecs.JSON,))
    if type(document := call.body.decode()) is not dict:
        raise InputError(f'expected an object, such as {{"{example_key}": ...}}, but got {brief(document)}')
    return document


def served_as(handler: Handler, call: Call, tasks: Sequence[str]) -> TaskHandler:
    if not isinstance(handler, TaskHandler) or handler.task.name not in tasks:
        raise WrongTask(f"{call.request.model} is not served with the task {tasks[0]}")
    return handler


def text(document: Mapping[str, Any], key: str) -> str:
    if type(value := document.get(key)) is not str:
        raise InputError(f"{key} must be a string, not {brief(value)}")
    return value


def texts(document: Mapping[str, Any], key: str) -> list[str]:
    """A lone string is a list of one."""
    value = document.get(key)
    found: list[Any] = value if type(value) is list else [value]
    if (types := set(map(type, found))) != {str}:
        advice = "; token ids are refused, since they may be another tokenizer's" if {int, list} & types else ""
        kind = InputError if found else EmptyInput
        raise kind(f"{key} must be a string or a list of strings, not {brief(value)}{advice}")
    return found


def flag(document: Mapping[str, Any], key: str) -> bool | None:
    if not isinstance(value := document.get(key), bool | None):
        raise InputError(f"{key} must be true or false, not {brief(value)}")
    return value


def start_ranking(handler: Handler, call: Call, query: str, candidates: list[str], options: dict[str, Any]) -> Any:
    """For a translator's `preprocess`, which `ranking` ends."""
    handler = served_as(handler, call, RERANKERS)
    if handler.task.name == "rerank":
        return handler.adopt(call, [{"query": query, "texts": candidates}], options)
    if len(handler.describe().metadata["task_info"]["labels"]) != 1:
        raise WrongTask(f"{call.request.model} has several labels, and a reranker gives one score")
    return handler.adopt(call, [[query, candidate] for candidate in candidates], options)


def ranking(handler: TaskHandler, call: Call, top_k: int | None) -> list[dict[str, Any]]:
    """`index` and `score`, best first."""
    answers = handler.answers(call)
    if handler.task.name == "rerank":
        return list(answers[0])
    scored = ({"index": index, "score": only["score"]} for index, [only] in enumerate(answers))
    return sorted(scored, key=lambda each: -each["score"])[:top_k]
