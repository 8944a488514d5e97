"""ML-Chain's server objects. Emberlet does the serving, so these only carry what they were given."""

from collections.abc import Iterable
from typing import Any

from emberlet.compat.mlchain.shim.serve_model import ServeModel
from emberlet.core.errors import ModelError
from emberlet.core.logs import log

__all__ = ["FlaskServer", "MLServer", "StarletteServer"]

made: list["MLServer"] = []  # since the entry file began to run. `FlaskServer(model).run()` leaves no other trace


class Authentication:
    def __init__(self, api_keys: str | Iterable[str] | None = None) -> None:
        self.api_keys = api_keys if isinstance(api_keys, str | None) else list(api_keys)


class MLServer:
    def __init__(
        self,
        model: Any,
        name: str | None = None,
        version: Any = None,
        authentication: Authentication | None = None,
        api_format: Any = None,
        static_folder: str | None = None,
        template_folder: str | None = None,
        static_url_path: str | None = None,
    ) -> None:
        self.model = model if isinstance(model, ServeModel) else ServeModel(model)
        self.name = name or self.model.name
        given = {
            "version": version,
            "api_keys": authentication and authentication.api_keys,
            "api_format": api_format,
            "template_folder": template_folder,
        }
        self.settings = {key: value for key, value in given.items() if value is not None}  # as mlconfig.yaml has them
        if static_folder or static_url_path:
            log.warning("A server object's static_folder and static_url_path have no effect: set them in mlconfig.yaml")
        made.append(self)

    @property
    def app(self) -> Any:
        raise ModelError("there is no Flask or Starlette app to add routes to: add them to emberlet.create_app()")

    def run(self, *values: Any, **named: Any) -> None:
        log.warning("%s.run() has no effect: give its settings in mlconfig.yaml or as flags", type(self).__name__)


class FlaskServer(MLServer):
    pass


class StarletteServer(MLServer):
    pass
