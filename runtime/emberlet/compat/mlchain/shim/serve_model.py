"""Which of an object's members are served."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from emberlet.compat.mlchain.shim.batching import Batcher, rules_of, seconds_or_none
from emberlet.compat.mlchain.shim.exceptions import MlChainError

_HIDDEN = "_MLCHAIN_EXCEPT_SERVING"
_Function = TypeVar("_Function", bound=Callable[..., Any])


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


def except_serving(function: _Function) -> _Function:
    setattr(function, _HIDDEN, True)
    return function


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
