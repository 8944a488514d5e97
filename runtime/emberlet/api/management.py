"""The management API: registering, scaling and labelling models while the server runs."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from emberlet.api.control import Parameters, control_route, json_reply
from emberlet.api.endpoints import Route
from emberlet.api.model_status import describe_model, worker_count
from emberlet.core import registry
from emberlet.core.errors import (
    Conflict,
    EmberletError,
    InputError,
    ModelError,
    NotFound,
    OutOfMemory,
    Unavailable,
    brief,
)
from emberlet.core.logs import log, log_error
from emberlet.core.messages import Reply
from emberlet.core.threads import in_background
from emberlet.model import remote
from emberlet.model.allowlist import Allowlist
from emberlet.model.config import Overrides, is_name
from emberlet.model.specs import ModelSpec, without_file_scheme
from emberlet.model.versions import local_path
from emberlet.serving.managed import ManagedModel
from emberlet.serving.service import Service
from emberlet.settings import parsers

_PAGE = 100
_MOST_WORKERS = 256
_MOST_QUOTED = 300  # characters of a caller's text, in messages that clients expect without quotation marks
_REGISTRATION = ("url", "model_name", "handler", "runtime", "initial_workers", "synchronous")
_TUNING = ("batch_size", "max_batch_delay", "response_timeout")


# An error's class name is its `type`, and these are the names that clients know.
class BadRequestException(EmberletError):
    status = 400


class DownloadModelException(BadRequestException):
    pass


class InvalidModelException(BadRequestException):
    pass


class ModelNotFoundException(NotFound):
    pass


class ConflictStatusException(Conflict):
    pass


class InternalServerException(EmberletError):
    pass


def routes(service: Service) -> list[Route]:
    dialect = registry.DIALECTS.get(service.settings.dialect)
    api = (registry.load(dialect.management) if dialect and dialect.management else Management)(service)
    route = partial(control_route, service)
    return [
        route("POST", "/models", api.register, "Register a model", *_REGISTRATION, *_TUNING),
        route("GET", "/models", api.list_models, "List the models", "limit", "next_page_token"),
        route("GET", "/models/{model}", api.describe, "Describe a model"),
        route("PUT", "/models/{model}", api.scale, "Scale a model", "min_worker", "max_worker", "synchronous"),
        route("DELETE", "/models/{model}", api.unregister, "Unregister a model"),
        route("PUT", "/models/{model}/labels/{label}", api.set_label, "Point a label at a version", "version"),
        route("DELETE", "/models/{model}/labels/{label}", api.remove_label, "Remove a label"),
    ]


class Management:
    def __init__(self, service: Service) -> None:
        self.settings = service.settings
        self._manager = service.manager
        self._store = service.manager.store
        self.allowed = Allowlist(service.manager.allowed_sources, any_url=self.takes_any_url(service))

    def register(self, params: Parameters) -> Reply:
        if not params.get("url"):
            raise BadRequestException("Parameter url is required.")
        if params.get("runtime", "python").lower() not in ("python", "python2", "python3"):
            raise BadRequestException(f"Invalid RuntimeType value: {params['runtime'][:_MOST_QUOTED]}")
        spec = self._spec(params)
        if _is_true(params, "preload_model", default=False):
            log.warning("preload_model has no effect: each worker loads the model for itself")
        workers = self.number(params, "initial_workers", parsers.whole(0, _MOST_WORKERS), self.default_workers())
        synchronous = _is_true(params, "synchronous", default=True)
        default_delay_ms = self.default_delay_ms(params)
        settings = replace(
            self.settings,
            workers=0,
            max_batch_size=self.number(params, "batch_size", parsers.whole(1), self.settings.max_batch_size),
            max_batch_delay_ms=self.number(params, "max_batch_delay", parsers.zero_or_more, default_delay_ms),
            timeout_seconds=self.number(params, "response_timeout", parsers.positive, self.settings.timeout_seconds),
        )
        try:
            model = self._manager.register(spec, settings, Overrides(handler=params.get("handler")))
        except Conflict as conflict:
            raise ConflictStatusException(f"Model {conflict.args[0]} is already registered.") from None
        except remote.DownloadError as error:
            code = f", code: {error.code}" if error.code else ""
            failure = DownloadModelException(f"Failed to download model from: {spec.shown_as}{code}")
            raise failure.with_details(str(error)) from None
        except ModelError as error:
            raise InvalidModelException(str(error)) from None
        model.runtime = params.get("runtime", "").lower()
        if not workers:
            return json_reply({"status": f'Model "{model.name}" registered'})
        try:
            return self._scale(model, workers, workers, synchronous=synchronous)
        except EmberletError:
            self._remove(model)
            raise

    def list_models(self, params: Parameters) -> Reply:
        limit, start = min(lenient_count(params, "limit", _PAGE), _PAGE), lenient_count(params, "next_page_token", 0)
        models = sorted(self._manager.models(), key=lambda model: model.name)
        page = [{"modelName": model.name, "modelUrl": model.location} for model in models[start : start + limit]]
        more = {"nextPageToken": str(start + limit)} if start + limit <= len(models) else {}
        return json_reply(more | {"models": page})

    def describe(self, params: Parameters) -> Reply:
        return json_reply(self.description(self._model(params)))

    def scale(self, params: Parameters) -> Reply:
        model = self._model(params)
        least = self.number(params, "min_worker", parsers.whole(0, _MOST_WORKERS), 1)
        most = self.number(params, "max_worker", parsers.whole(0), least)
        if most < least:
            raise BadRequestException("max_worker cannot be less than min_worker.")
        return self._scale(model, least, most, synchronous=_is_true(params, "synchronous", default=False))

    def unregister(self, params: Parameters) -> Reply:
        model = self._model(params)
        self._remove(model)
        return json_reply({"status": f'Model "{model.name}" unregistered'})

    def set_label(self, params: Parameters) -> Reply:
        model, label = self._model(params), params["label"]
        if not re.fullmatch(parsers.LABEL, label):
            raise BadRequestException(f"{brief(label)} cannot be a label: begin with a letter, and use no spaces.")
        if (version := self.number(params, "version", parsers.whole(0), None)) is None:
            raise BadRequestException("Parameter version is required.")
        with self._starting_workers():
            model.set_label(label, version)
        return json_reply({"status": f'Label "{label}" points at version {version}'})

    def remove_label(self, params: Parameters) -> Reply:
        model, label = self._model(params), params["label"]
        if label not in model.labels:
            raise NotFound(f"{model.name} has no label {brief(label)}")
        model.set_label(label, None)
        return json_reply({"status": f'Label "{label}" removed'})

    def _model(self, params: Parameters) -> ManagedModel:
        try:
            return self._manager.model(params["model"])
        except NotFound:
            raise ModelNotFoundException(f"Model not found: {params['model'][:_MOST_QUOTED]}") from None

    def _remove(self, model: ManagedModel) -> None:
        self._manager.remove(model)
        log.info("Model %s unregistered.", model.name)

    def _spec(self, params: Parameters) -> ModelSpec:
        url, name = params["url"], params.get("model_name") or None
        if name and not is_name(name):
            raise InvalidModelException(f"Invalid model name: {brief(name)}")
        if remote.is_remote(url):
            self.check_url(url)
            return ModelSpec(url, name, remote.public(url), self.allowed.check)
        try:
            path = without_file_scheme(url)
        except (ModelError, ValueError):
            raise ModelNotFoundException(f"Invalid model url: {url}") from None
        if ".." in re.split(r"[/\\]", path):
            raise ModelNotFoundException(f"Relative path is not allowed in url: {url}")
        if not path.isprintable():
            raise ModelNotFoundException(f"Invalid model url: {brief(url)}")
        path = self.local_path(path)
        self.allowed.check(path)  # first, so that a 403 does not reveal which paths exist
        if not os.path.exists(local_path(path)):  # Path's own raises for a name that is too long
            raise ModelNotFoundException(f"Model not found in model store: {url[:_MOST_QUOTED]}")
        return ModelSpec(path, name, url)

    def _scale(self, model: ManagedModel, least: int, most: int, *, synchronous: bool) -> Reply:
        scaling = self._manager.scale(model, min(max(worker_count(model), least), most))
        model.worker_range = least, most
        if synchronous:
            with self._starting_workers():
                scaling()
            return json_reply({"status": "Workers scaled"})

        def scale_and_report() -> None:
            try:
                scaling()
            except EmberletError as error:
                log_error(error)

        in_background(scale_and_report)
        return json_reply({"status": "Processing worker updates..."}, 202)

    @contextmanager
    def _starting_workers(self) -> Iterator[None]:
        try:
            yield
        except (InputError, NotFound, Unavailable):
            raise
        except EmberletError as error:
            failure = self.start_failure(error)
            failure.status = error.status if isinstance(error, OutOfMemory) else 500
            raise failure from None

    # What a dialect may change.

    def description(self, model: ManagedModel) -> dict[str, Any]:
        return describe_model(model)

    def takes_any_url(self, service: Service) -> bool:
        return False

    def check_url(self, url: str) -> None:
        self.allowed.check(url)

    def default_delay_ms(self, params: Parameters) -> float | None:
        return self.settings.max_batch_delay_ms

    def default_workers(self) -> int:
        return self.settings.workers or 0

    def local_path(self, path: str) -> str:
        if path.startswith("/"):
            return path
        if not self._store:
            raise ModelNotFoundException("Model store has not been configured.")
        stored = self._store.find(path)
        return stored.location if stored else str(self._store.folder / path)

    def start_failure(self, error: EmberletError) -> EmberletError:
        return InternalServerException(f"Failed to start workers: {error}").with_details(error.traceback)

    def number(self, params: Parameters, name: str, parse: parsers.Parser, default: Any) -> Any:
        try:
            return parse(params[name]) if params.get(name) else default
        except ValueError as expected:
            raise BadRequestException(f"Parameter {name} must be {expected}, not {brief(params[name])}.") from None


def lenient_count(params: Parameters, name: str, default: int) -> int:
    text = params.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else default


def _is_true(params: Parameters, name: str, *, default: bool) -> bool:
    return params[name].lower() == "true" if name in params else default
