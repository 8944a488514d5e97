"""What a project reads: its settings in `mlconfig`, and the current call's headers in `mlchain_context`."""

import logging
import os
from collections.abc import Iterator, Mapping, MutableMapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from emberlet.compat.mlchain import VERSION
from emberlet.compat.mlchain.project import choose_mode, read_project

__version__ = VERSION

logger = logging.getLogger("mlchain-logger")
_values: ContextVar[dict[Any, Any]] = ContextVar("mlchain_context")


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


class Context(MutableMapping[Any, Any]):
    """A header is found however its name is spelled, since Flask and Starlette each had their own way."""

    @property
    def data(self) -> dict[Any, Any]:
        return found if (found := _values.get(None)) is not None else self.set({})

    def set(self, variables: dict[Any, Any]) -> dict[Any, Any]:
        _values.set(variables)
        return variables

    def to_dict(self) -> dict[Any, Any]:
        return self.data

    def copy(self) -> dict[Any, Any]:
        return dict(self.data)

    def set_mlchain_context_id(self, value: str) -> str:
        self["MLCHAIN_CONTEXT_ID"] = value
        return value

    def __getitem__(self, name: Any) -> Any:
        for spelling in (name, str(name).lower(), str(name).lower().replace("-", "_")):
            if spelling in self.data:
                return self.data[spelling]
        raise KeyError(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.get(name)

    def __setitem__(self, name: Any, value: Any) -> None:
        self.data[name] = value

    def __setattr__(self, name: str, value: Any) -> None:
        self.data[name] = value

    def __delitem__(self, name: Any) -> None:
        del self.data[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    def __repr__(self) -> str:
        return repr(self.data)


mlconfig = Config()
mlchain_context = Context()


def keeps_alpha() -> bool:
    return str(mlconfig.image_rgba).lower() in ("true", "yes", "yeah", "y")
