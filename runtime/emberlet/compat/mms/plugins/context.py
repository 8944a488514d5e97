"""What a plugin is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from emberlet.core.errors import InputError
from emberlet.core.memory import resident_bytes
from emberlet.serving.managed import ManagedModel
from emberlet.serving.service import Service
from emberlet.settings import Settings


class Request(NamedTuple):
    method: str
    path: str
    query: Mapping[str, list[str]]
    headers: Mapping[str, str]  # by lower-case name
    body: bytes
    settings: Settings

    def json(self) -> Any:
        from emberlet.codecs.json import check_limits

        check_limits(self.body, self.settings)
        try:
            return orjson.loads(self.body)
        except ValueError as error:
            raise InputError(f"the body is not JSON: {error}") from None


@dataclass(slots=True)
class Response:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)  # not a tuple, so that a plugin can return it as JSON
class Worker:
    running: bool
    memory_bytes: int  # 0 for one that has no process of its own


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    url: str
    handler: str | None  # known once the model is loaded
    workers: list[Worker]


class Context:
    """One for each request."""

    def __init__(self, service: Service) -> None:
        self._manager = service.manager
        self.settings = service.settings
        self.properties: dict[str, str] = dict(service.settings.compat.get("mms_properties", {}))
        self.response = Response()

    @property
    def ready(self) -> bool:
        """Whether the start-up models have loaded."""
        return self._manager.ready

    @property
    def models(self) -> dict[str, Model]:
        return {model.name: _snapshot(model) for model in self._manager.models()}


def _snapshot(model: ManagedModel) -> Model:
    statuses = (status for servable in model.servables.values() for status in servable.pool.statuses())
    workers = [Worker(each.state == "READY", resident_bytes(each.pid) if each.pid else 0) for each in statuses]
    latest = model.latest()
    return Model(model.name, model.location, latest.model.config.handler if latest else None, workers)
