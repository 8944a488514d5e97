"""`mlconfig`, through which a project reads its own settings."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from emberlet.compat.mlchain import VERSION
from emberlet.compat.mlchain.project import choose_mode, read_project

__all__ = ["logger", "mlconfig"]
__version__ = VERSION

logger = logging.getLogger("mlchain-logger")


class Config(dict[str, Any]):
    """As an attribute, a name ignores case, an environment variable wins, and a missing one is None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        variables = (os.environ[each] for each in (name, name.upper(), name.lower()) if each in os.environ)
        return next(variables, self.get(name.upper()))

    def update(self, values: Mapping[Any, Any]) -> None:  # type: ignore[override]
        super().update({str(name).upper(): value for name, value in values.items()})

    def load_config(self, path: str | os.PathLike[str] | Mapping[str, Any], mode: str | None = None) -> None:
        """Takes the default mode's settings, and over them the chosen mode's."""
        project = path if isinstance(path, Mapping) else read_project(Path(path))
        modes = {str(name): values for name, values in (project.get("mode", {}).get("env") or {}).items()}
        for chosen in ("default", choose_mode(project, mode)):
            self.update({name: _overridden(name, value) for name, value in (modes.get(chosen) or {}).items()})


def _overridden(name: Any, value: Any) -> Any:
    if isinstance(value, dict):
        value = {key: os.environ.get(f"{name}___{key}", item) for key, item in value.items()}
    return os.environ.get(str(name), value)


mlconfig = Config()
