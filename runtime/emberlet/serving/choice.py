"""Which of several models a request means, where its path names none: the one in its body, or the one for its task."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.compression import GZIP_MAGIC
from emberlet.codecs.footprint import DICT_BYTES, STRING_BYTES
from emberlet.codecs.form import parse_fields
from emberlet.core import registry
from emberlet.core.errors import InputError, WrongTask, brief, listing
from emberlet.core.messages import ATTRIBUTES_HEADER, Request
from emberlet.serving.admission import Ticket
from emberlet.serving.managed import ManagedModel
from emberlet.serving.manager import Manager
from emberlet.settings import Settings

_INLINE_BYTES = 65_536  # more is parsed off the event loop


async def choose_by_body(
    manager: Manager, settings: Settings, request: Request, tasks: Sequence[str], ticket: Ticket
) -> str:
    """With no `tasks`, the body's form tells the task. A task's worker is left the parsed body."""
    if found := re.search(r"(?:^|[\s,;&])model_name=([^\s,;&]+)", request.headers.get(ATTRIBUTES_HEADER, "")):
        return found[1]
    is_packed = "content-encoding" in request.headers or request.body.startswith(GZIP_MAGIC)
    if len(request.body) <= _INLINE_BYTES and not is_packed:
        name, size = _choose(manager, settings, request, tasks)
    else:
        name, size = await asyncio.to_thread(_choose, manager, settings, request, tasks)
    ticket.hold(size)
    return name


def choose_model(manager: Manager, settings: Settings, wanted: str | None, tasks: Sequence[str]) -> str:
    """`tasks` are in order of preference. With none, it is any model that needs no more than one input."""
    # Clients know a model of the hub as ORG/NAME.
    for name in (wanted, wanted.rpartition("/")[2]) if wanted else ():
        if manager.has(name):
            return name
    # Clients must send some name, and many send a fixed one. But where models come and go, it may be one that has gone.
    if wanted and (settings.lazy or settings.management_address or settings.skip_failed_models):
        return manager.resolve(wanted)[0]
    models = [model for model in manager.models() if model.origin != "on demand"]
    able = _able(models, tasks)
    able = [model for model in able if model.origin == "start-up"] or able
    if len(able) == 1:
        return able[0].name
    if not able and tasks and not settings.lazy:
        raise WrongTask(f"no model is served with the task {tasks[0]}")
    if wanted:
        return manager.resolve(wanted)[0]
    names = f": {listing(model.name for model in able or models)}" if models else ""
    raise InputError(f'name one of the models, as in /predictions/NAME, or as "model" in a JSON body{names}')


def _choose(manager: Manager, settings: Settings, request: Request, tasks: Sequence[str]) -> tuple[str, int]:
    """Also gives the memory that it has added to the request."""
    headers = request.headers
    body = Body(request.body, headers.get("content-type", ""), settings, headers.get("content-encoding", ""))
    try:
        document = body.decode() if body.format == codecs.JSON else None
    except InputError:
        if tasks:
            raise
        document = None  # a handler may read such a body in its own way
    fields: dict[str, Any] = document if type(document) is dict else {}
    wanted = fields.get("model")
    if tasks and not isinstance(wanted, str | None):
        raise InputError(f"model must be a string, not {brief(wanted)}")
    wanted = wanted if type(wanted) is str else None
    name = (
        choose_model(manager, settings, wanted, tasks)
        if tasks
        else _for_any_body(manager, settings, wanted, fields, request.query)
    )
    if manager.style_of(name) == "task":
        request.parsed_body = document
        objects = body.data.count(b"{") + body.data.count(b"[")
        return name, 2 * len(body.data) + DICT_BYTES * objects + STRING_BYTES * body.data.count(b",")
    if not tasks and wanted and wanted.rpartition("/")[2] == name:  # it is no input of the model's
        del fields["model"]
        size, request.body = len(request.body), json.dumps(fields, separators=(",", ":")).encode()
        headers.pop("content-encoding", None)
        headers |= {"content-type": codecs.JSON, "content-length": str(len(request.body))}
        return name, max(0, len(request.body) - size)
    return name, 0


def _for_any_body(
    manager: Manager, settings: Settings, wanted: str | None, fields: dict[str, Any], query: bytes
) -> str:
    if not wanted:
        with suppress(InputError):
            return manager.resolve(None)[0]
    try:
        return choose_model(
            manager, settings, wanted, registry.load("protocols.shapes:tasks_of")(fields, parse_fields(query, settings))
        )
    except WrongTask:  # a handler's inputs may have the same names
        return choose_model(manager, settings, wanted, ())


def _able(models: list[ManagedModel], tasks: Sequence[str]) -> list[ManagedModel]:
    known = [(model, servable.model.config.task if (servable := model.latest()) else None) for model in models]
    if not tasks:
        return [model for model, task in known if task not in registry.load("protocols.shapes:KEYS_OF_TASKS")]
    return next(filter(None, ([model for model, its in known if its == task] for task in tasks)), [])
