"""A model's batching rules, from its flags, its config and its handler's mark, in that order of precedence."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, overload

from emberlet.model.config import BatchConfig
from emberlet.settings import Settings

DEFAULT_MAX_SIZE = 32

# The trials that let rows share a run wait until after the warm-up, which is part of a cold start.
warming_up = ContextVar("warming_up", default=False)

_MARK = "_emberlet_batch"
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Batching(NamedTuple):
    max_size: int
    max_delay_ms: float = 0
    allowed_sizes: tuple[int, ...] = ()
    pad_value: float | None = None

    def filled_size(self, size: int) -> int:
        """The size that a batch is made up to, by repeating its last item."""
        return next((allowed for allowed in self.allowed_sizes if allowed >= size), size)


@overload
def batch(predict: _Function, /) -> _Function: ...
@overload
def batch(*, max_size: int = ..., max_delay_ms: float = ...) -> Callable[[_Function], _Function]: ...
def batch(predict: Any = None, /, *, max_size: int = DEFAULT_MAX_SIZE, max_delay_ms: float = 0) -> Any:
    """Marks a handler's `predict` as taking a list, one item for each request, and returning one as long."""
    if type(max_size) is not int or max_size < 1 or not 0 <= max_delay_ms < 1e9:
        raise ValueError("batch needs a whole max_size from 1 up, and a max_delay_ms from 0 up")
    if predict is not None and not callable(predict):
        raise TypeError("batch takes keyword arguments, as in @emberlet.batch(max_size=8)")

    def mark(function: Any) -> Any:
        setattr(function, _MARK, BatchConfig(max_size, max_delay_ms))
        return function

    return mark if predict is None else mark(predict)


def mark_of(function: Callable[..., Any]) -> BatchConfig | None:
    return getattr(function, _MARK, None)


def choose_batching(settings: Settings, config: BatchConfig | None, mark: BatchConfig | None = None) -> Batching | None:
    """None where nothing asks for it: a graph's rows may depend on one another."""
    if mark is None and config is None and (settings.max_batch_size or 1) == 1:
        return None
    config, mark = config or BatchConfig(), mark or BatchConfig()
    if settings.allowed_batch_sizes:
        config = config._replace(allowed_sizes=settings.allowed_batch_sizes)
    if settings.batch_pad_value is not None:
        config = config._replace(pad_value=settings.batch_pad_value)
    size = settings.max_batch_size or config.max_size or max(config.allowed_sizes, default=mark.max_size)
    size = min(size or DEFAULT_MAX_SIZE, max(config.allowed_sizes, default=size or DEFAULT_MAX_SIZE))
    delays = (settings.max_batch_delay_ms, config.max_delay_ms, mark.max_delay_ms)
    return Batching(size, next((ms for ms in delays if ms is not None), 0), config.allowed_sizes, config.pad_value)
