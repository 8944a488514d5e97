"""A reference plugin: tells a SageMaker batch transform job how to call."""

from emberlet.compat.mms.plugins.context import Context, Request


class ExecutionParameters:
    path = "/execution-parameters"

    def get(self, request: Request, context: Context) -> dict[str, int | str]:
        workers = max((len(model.workers) for model in context.models.values()), default=0)
        return {
            "MaxConcurrentTransforms": workers or context.settings.workers or 1,
            "BatchStrategy": "MULTI_RECORD",
            "MaxPayloadInMB": max(1, int(context.settings.max_request_mb)),
        }
