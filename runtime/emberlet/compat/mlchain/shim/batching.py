"""ML-Chain's @batch: a method that takes lists gains a twin that takes one item."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from emberlet.compat.mlchain.shim.exceptions import MlChainError
from emberlet.core.errors import PredictionError

_MARK = "_mlchain_batch"
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Item = tuple[Mapping[str, Any], Future[Any]]


class Rules(NamedTuple):
    name: str
    hints: Mapping[str, Any]  # of one item, by the method's parameter
    names: Mapping[str, str]  # the twin's parameter, by the method's
    constants: Mapping[str, Any]
    timeout: float | None
    max_queue: int
    max_size: int


def batch(
    name: str,
    variables: Mapping[str, Any],
    default: Mapping[str, Any] | None = None,
    variable_names: Mapping[str, str] | None = None,
    timeout: float | None = -1,
    max_queue: int = 100,
    max_batch_size: int = 32,
) -> Callable[[_Function], _Function]:
    if both := variables.keys() & (default or {}).keys():
        raise AssertionError(f"@batch has {sorted(both)} both in variables and in default")
    if max_batch_size < 1:
        raise AssertionError("@batch needs a max_batch_size from 1 up")
    renamed = variable_names or {}
    names = {key: renamed.get(key, key) for key in (*renamed, *variables) if key in variables}  # in ML-Chain's order
    rules = Rules(name, variables, names, default or {}, seconds_or_none(timeout), max_queue, max_batch_size)

    def mark(method: _Function) -> _Function:
        setattr(method, _MARK, rules)
        return method

    return mark


def rules_of(member: Any) -> Rules | None:
    return rules if isinstance(rules := getattr(member, _MARK, None), Rules) else None


def seconds_or_none(timeout: float | None) -> float | None:
    return float(timeout) if timeout and float(timeout) > 0 else None


class Batcher:
    """The twin. The model's queue forms its batches; this merges those of threads that share the object."""

    def __init__(self, method: Callable[..., Any], rules: Rules) -> None:
        self.method = method
        self.rules = rules
        self.__doc__ = None
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=rules.hints[key])
                for key, name in rules.names.items()
            ]
        )
        self._waiting: deque[_Item] = deque()
        self._turn = threading.Lock()

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        return self.run([self.__signature__.bind(*values, **named).arguments], asyncio.run)[0]

    def run(self, calls: Sequence[Mapping[str, Any]], finish: Callable[[Any], Any]) -> list[Any]:
        """One result for each call's arguments. `finish` runs a coroutine."""
        mine: list[_Item] = [(arguments, Future()) for arguments in calls]
        self._waiting.extend(mine)
        if self._turn.acquire(timeout=self.rules.timeout or -1):
            try:
                while not mine[-1][1].done():
                    taken = (self._waiting.popleft() for _ in range(min(len(self._waiting), self.rules.max_size)))
                    self._answer([item for item in taken if item[1].set_running_or_notify_cancel()], finish)
            finally:
                self._turn.release()
        elif sum(result.cancel() for _, result in mine):
            raise MlChainError("Timeout batch", "T002", 408)
        return [result.result() for _, result in mine]

    def _answer(self, items: list[_Item], finish: Callable[[Any], Any]) -> None:
        if not items:
            return
        lists = {key: [arguments[name] for arguments, _ in items] for key, name in self.rules.names.items()}
        try:
            returned = self.method(**lists, **self.rules.constants)
            outputs = list(finish(returned) if inspect.iscoroutine(returned) else returned)
            if len(outputs) != len(items) or isinstance(returned, str | bytes | Mapping):
                raise PredictionError(f"the batch behind {self.rules.name} must return a list as long as its input")
        except BaseException as error:
            for _, result in items:
                result.set_exception(error)
        else:
            for (_, result), output in zip(items, outputs, strict=True):
                result.set_result(output)
