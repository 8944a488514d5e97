"""What a command knows of the place where its models will run, for every run of samples that it leads to."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from emberlet.core.errors import ModelError

_SHORTEST_TELLING = 6  # a shorter value may be in any answer by chance


class Conditions(NamedTuple):
    stand_ins: Mapping[str, str] = {}  # for secrets; only the model's own process gets them
    base_programs: Callable[[], Collection[str]] | None = None
    in_base: bool = False  # whether this machine is the base, as in a Dockerfile


_DEFAULT = Conditions()
_current = ContextVar("conditions", default=_DEFAULT)
current_conditions = _current.get


@contextmanager
def samples_under(conditions: Conditions) -> Iterator[None]:
    token = _current.set(conditions)
    try:
        yield
    finally:
        _current.reset(token)


def masked(text: str, stand_ins: Mapping[str, str]) -> str:
    """An error may quote a stand-in, which may be a real secret."""
    for name, value in stand_ins.items():
        text = text.replace(value, f"<{name}>") if len(value) >= _SHORTEST_TELLING else text
    return text


def refuse_stand_ins(answer: bytes, sample: str) -> None:
    """For an answer that is about to be stored."""
    for name, value in current_conditions().stand_ins.items():
        forms = (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
        if len(value) >= _SHORTEST_TELLING and any(form.encode(errors="replace") in answer for form in forms):
            raise ModelError(
                f"the answer to {sample} holds the stand-in for {name}, so it is not recorded. Once deployed, the "
                "model would give the secret itself to its callers"
            )
