"""Which of an object's members are served, and ML-Chain's server objects."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from emberlet.compat.mlchain.shim.batching import Batcher, rules_of, seconds_or_none
from emberlet.compat.mlchain.shim.exceptions import MLChain404Error, MlChainError
from emberlet.core.errors import ModelError, unknown_name
from emberlet.core.logs import log

_HIDDEN = "_MLCHAIN_EXCEPT_SERVING"
_Function = TypeVar("_Function", bound=Callable[..., Any])
servers: list["MLServer"] = []  # that the entry file has made. `FlaskServer(model).run()` leaves no other trace


class ServeModel:
    """Serves the methods of `model`, an instance of any class, at /call/METHOD.

    `blacklist` hides methods. With `deny_all_function`, only those in `whitelist` are served. A name that begins
    with an underscore is served only if `whitelist` has it.
    """

    def __init__(
        self,
        model: Any,
        name: str | None = None,
        deny_all_function: bool = False,
        blacklist: Iterable[str] = (),
        whitelist: Iterable[str] = (),
        config: Any = None,
    ) -> None:
        if isinstance(model, type):
            raise AssertionError(f"ServeModel takes an instance, as in ServeModel({model.__name__}())")
        self.model = model
        self.name = name or type(model).__name__
        self.config = config
        self.functions: dict[str, Callable[..., Any]] = {}
        self.attributes: list[str] = []
        self.whitelist = _names(whitelist)
        denied = set() if deny_all_function else _names(blacklist)

        for key, member in _members(model):
            is_allowed = key in self.whitelist or key == "__call__" if deny_all_function else key not in denied
            is_allowed &= getattr(member, _HIDDEN, False) is not True
            if is_allowed and (key in self.whitelist or key == "__call__" or not key.startswith("_")):
                if callable(member):
                    self.functions[key] = member
                else:
                    self.attributes.append(key)
            if rules := rules_of(member):
                single = Batcher(member, rules)
                setattr(model, rules.name, single)
                is_public = is_allowed and not rules.name.startswith("_")
                if rules.name not in denied and (is_public or rules.name in self.whitelist):
                    self.functions[rules.name] = single

    def get_all_func(self) -> dict[str, Callable[..., Any]]:
        return dict(self.functions)

    def get_function(self, function_name: str) -> Any:
        if function_name in self.attributes:
            return getattr(self.model, function_name)
        if (function := self.functions.get(function_name or "__call__")) is None:
            raise MLChain404Error(unknown_name("function", function_name, self.functions))
        return function

    def call_function(self, function_name_: str, id_: object = None, *args: Any, **kwargs: Any) -> Any:
        found = self.get_function(function_name_)
        return found(*args, **kwargs) if callable(found) else found

    async def call_async_function(self, function_name_: str, id_: object = None, *args: Any, **kwargs: Any) -> Any:
        result = self.call_function(function_name_, id_, *args, **kwargs)
        return await result if inspect.iscoroutine(result) else result


def except_serving(func: _Function) -> _Function:
    setattr(func, _HIDDEN, True)
    return func


def non_thread(timeout: float | None = -1) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Lets one thread at a time into a method."""
    lock, seconds = threading.Lock(), seconds_or_none(timeout) or -1

    def guard(function: Callable[..., Any]) -> Callable[..., Any]:
        def enter() -> None:
            if not lock.acquire(timeout=seconds):
                raise MlChainError("Timeout nonthread", "T001", 408)

        def call(*values: Any, **named: Any) -> Any:
            enter()
            try:
                return function(*values, **named)
            finally:
                lock.release()

        async def call_async(*values: Any, **named: Any) -> Any:
            enter()  # each worker has a loop of its own, so this holds up nobody else
            try:
                return await function(*values, **named)
            finally:
                lock.release()

        return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)

    return guard


def _names(given: Iterable[str] | None) -> set[str]:
    return {given} if isinstance(given, str) else set(given or ())


def _members(model: Any) -> Iterator[tuple[str, Any]]:
    for name in dir(model):
        if name == "__call__" or not name.startswith("__"):
            try:
                yield name, getattr(model, name)
            except Exception:  # a property that has no value yet
                continue


class Authentication:
    def __init__(self, api_keys: str | Iterable[str] | None = None) -> None:
        self.api_keys = api_keys if isinstance(api_keys, str | None) else list(api_keys)


class MLServer:
    """Emberlet does the serving, so this only carries what it was given."""

    def __init__(
        self,
        model: Any,
        name: str | None = None,
        version: Any = None,
        api_format: Any = None,
        authentication: Authentication | None = None,
    ) -> None:
        self.model = model if isinstance(model, ServeModel) else ServeModel(model)
        self.name = name or self.model.name
        given = {"version": version, "api_keys": authentication and authentication.api_keys, "api_format": api_format}
        self.settings = {key: value for key, value in given.items() if value is not None}  # as mlconfig.yaml has them
        servers.append(self)

    @property
    def app(self) -> Any:
        raise ModelError("there is no Flask or Starlette app to add routes to: add them to emberlet.create_app()")

    def run(self, *values: Any, **named: Any) -> None:
        log.warning("%s.run() has no effect: give its settings in mlconfig.yaml or as flags", type(self).__name__)


class _WebServer(MLServer):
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
        super().__init__(model, name, version, api_format, authentication)
        if template_folder is not None:
            self.settings["template_folder"] = template_folder
        if static_folder or static_url_path:
            log.warning("A server object's static_folder and static_url_path have no effect: set them in mlconfig.yaml")


class FlaskServer(_WebServer):
    pass


class StarletteServer(_WebServer):
    pass
