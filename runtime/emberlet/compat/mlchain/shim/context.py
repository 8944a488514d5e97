"""`mlchain_context`: the headers of the current call, and whatever the project adds to them."""

from collections.abc import Iterator, MutableMapping
from contextvars import ContextVar
from typing import Any

__all__ = ["mlchain_context"]

_values: ContextVar[dict[Any, Any]] = ContextVar("mlchain_context")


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


mlchain_context = Context()
