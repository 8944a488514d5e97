"""The Lambda handler: `emberlet.aws_lambda.handler`."""

from functools import cache
from typing import TYPE_CHECKING, Any

from emberlet.core.collector import collect_rarely
from emberlet.core.machine import on_lambda

if TYPE_CHECKING:
    from emberlet.aws_lambda.function import Function

__all__ = ["handler"]


@cache
def _function() -> "Function":
    collect_rarely()
    from emberlet.aws_lambda.function import Function

    return Function()


def handler(event: Any, context: Any) -> Any:
    function = _function()
    try:
        return function.invoke(event, context)
    except BaseException as error:
        if error is function.loading.error:  # it failed after init, so Lambda will not start a new process for it
            _function.cache_clear()
        raise


if on_lambda():
    _function()  # load in the init phase, which provisioned concurrency and SnapStart run ahead of any request
