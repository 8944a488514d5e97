"""`mms.utils.timeit_decorator`."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any


def timeit(func: Callable[..., Any]) -> Callable[..., Any]:
    """Prints how long each call took."""

    @wraps(func)
    def timed(*values: Any, **named: Any) -> Any:
        wall, cpu = time.perf_counter(), time.process_time()
        result = func(*values, **named)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"func: {func.__name__!r} took a total of {wall:.4f} sec to run and {cpu:.4f} sec of CPU time")
        return result

    return timed
