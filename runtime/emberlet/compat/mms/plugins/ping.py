"""A reference plugin: a health check that holds traffic back until a worker has run."""

from emberlet.compat.mms.plugins.context import Context, Request


class Ping:
    path = "/ping"

    def __init__(self) -> None:
        self._has_run = False

    def get(self, request: Request, context: Context) -> dict[str, str]:
        if context.ready and not self._has_run:
            self._has_run = any(worker.running for model in context.models.values() for worker in model.workers)
        if self._has_run:
            return {"Status": "Healthy"}
        context.response.status = 503
        return {"Status": "Unhealthy"}
