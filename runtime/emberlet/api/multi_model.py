"""The routes by which a SageMaker multi-model endpoint loads and unloads its models."""

import re
import threading
from functools import partial

from emberlet.api.control import Parameters, control_route, json_reply
from emberlet.api.endpoints import Route
from emberlet.core import paths
from emberlet.core.errors import Conflict, InputError, NotFound, brief
from emberlet.core.messages import Reply
from emberlet.model.allowlist import Allowlist
from emberlet.model.config import Overrides
from emberlet.model.specs import ModelSpec
from emberlet.model.versions import local_path
from emberlet.serving.managed import ManagedModel
from emberlet.serving.service import Service

_PAGE = 100


def routes(service: Service) -> list[Route]:
    api = _MultiModel(service)
    route = partial(control_route, service)
    return [
        route("POST", "/models", api.load, "Load a model", "model_name", "url"),
        route("GET", "/models", api.list_models, "List the models", "next_page_token"),
        route("GET", "/models/{model}", api.describe, "Describe a model"),
        route("DELETE", "/models/{model}", api.unload, "Unload a model"),
    ]


class _MultiModel:
    def __init__(self, service: Service) -> None:
        self._manager = service.manager
        self._settings = service.settings
        self._allowed = Allowlist([str(paths.sagemaker_base().absolute() / "models")])
        self._loading: set[str] = set()
        self._changed = threading.Condition()

    def load(self, params: Parameters) -> Reply:
        name, url = params.get("model_name", ""), params.get("url", "")
        if not (name and url):
            raise InputError("model_name and url are both required")
        # The name is SageMaker's own and means nothing here, but it must fit a path and a metric's dimension.
        if not (name.isascii() and name.isprintable() and name.strip() and "/" not in name and len(name) < 256):
            raise InputError(
                f"model_name must be up to 255 printable ASCII characters with no slash, not {brief(name)}"
            )
        self._allowed.check(url)
        if not local_path(url).is_dir():
            raise NotFound(f"there is no folder at {brief(url, 300)}")
        with self._changed:  # a 409 tells SageMaker that the model is ready, so a second load waits for the first
            self._changed.wait_for(lambda: name not in self._loading)
            self._loading.add(name)
        try:
            return json_reply(_summary(self._manager.register(ModelSpec(url, name), self._settings, Overrides())))
        except Conflict:
            raise Conflict(f"{name} is already loaded") from None
        finally:
            with self._changed:
                self._loading.remove(name)
                self._changed.notify_all()

    def list_models(self, params: Parameters) -> Reply:
        # The token is the last name returned, so a load or an unload between pages skips and repeats nothing.
        if not re.fullmatch(r"(?:[0-9a-f]{2})*", token := params.get("next_page_token", "")):
            raise InputError(f"{brief(token)} is not a page token that this server gave")
        after = bytes.fromhex(token).decode("latin-1")
        loaded = (model for model in self._manager.models() if model.servables)
        rest = sorted((model for model in loaded if model.name > after), key=lambda model: model.name)
        more = {"nextPageToken": rest[_PAGE - 1].name.encode().hex()} if len(rest) > _PAGE else {}
        return json_reply({"models": [_summary(model) for model in rest[:_PAGE]], **more})

    def describe(self, params: Parameters) -> Reply:
        if not (model := self._manager.model(params["model"])).servables:
            raise NotFound(f"{model.name} is still loading")
        return json_reply(_summary(model))

    def unload(self, params: Parameters) -> Reply:
        model = self._manager.model(params["model"])
        self._manager.remove(model)
        return json_reply(_summary(model))


def _summary(model: ManagedModel) -> dict[str, str]:
    return {"modelName": model.name, "modelUrl": model.location}
