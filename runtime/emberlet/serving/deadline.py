"""A timeout that costs nothing until there is something to wait for."""

import asyncio
from collections.abc import Coroutine, Generator
from time import monotonic
from types import coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")


async def finish_by(deadline: float, work: Coroutine[Any, Any, _Result]) -> _Result:
    """As `asyncio.timeout`, but sets no timer unless `work` waits: that would add 10% to a quick prediction."""
    try:
        awaited = work.send(None)
    except StopIteration as finished:
        result: _Result = finished.value
        return result
    async with asyncio.timeout(deadline - monotonic()):
        return await _resume(work, awaited)


@coroutine
def _resume(work: Coroutine[Any, Any, _Result], awaited: Any) -> Generator[Any, None, _Result]:
    """What `await` does, for a coroutine that has already begun."""
    while True:
        try:
            try:
                yield awaited
            except BaseException as error:
                awaited = work.throw(error)
            else:
                awaited = work.send(None)
        except StopIteration as finished:
            result: _Result = finished.value
            return result
