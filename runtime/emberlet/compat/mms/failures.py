"""A prediction's failures, in Multi Model Server's words. The log has already had the core's, which say more."""

from emberlet.core.errors import EmberletError
from emberlet.core.messages import Failure, Reply
from emberlet.serving.service import STOPPED, Service

_WORKER_DIED = (500, "Worker died.")
# By the core's type.
_OF_WORKERS = {
    "WorkerDied": _WORKER_DIED,
    "DeadlineExceeded": _WORKER_DIED,
    "ResponseTooLarge": _WORKER_DIED,
    "PredictionError": (503, "Prediction failed"),
    "OutOfMemory": (507, "Out of resources"),
}
_NO_WORKER = "No worker is available to serve request for model: {}. Consider increasing job queue size."
_OF_ROUTING = {
    404: ("ResourceNotFoundException", "Requested resource is not found, please refer to API document."),
    405: ("MethodNotAllowedException", "Requested method is not allowed, please refer to API document."),
}


def translate(service: Service, model: str | None, reply: Reply) -> Reply:
    """`model` is the name that the request gave, if it gave one."""
    assert reply.failure
    kind, message, _ = reply.failure
    name = _resolved(service, model)
    if kind in _OF_WORKERS:
        status, message = _OF_WORKERS[kind]
        return _failure(status, "InternalServerException", message)
    if kind == "Unavailable":
        said = _NO_WORKER.format(name) if name and message != STOPPED else message
        return _failure(503, "ServiceUnavailableException", said)
    if kind == "NotFound":
        return _failure(404, "ModelNotFoundException", message if name else f"Model not found: {model}")
    if kind == "InputError":
        return _failure(400, "BadRequestException", message if name else "Parameter model_name is required.")
    return reply


def refusal(status: int) -> Reply:
    """For a path (404) or a method (405) that is not served."""
    return _failure(status, *_OF_ROUTING[status])


def _failure(status: int, kind: str, message: str) -> Reply:
    reply = Reply(status=status)
    reply.failure = Failure(kind, message)
    return reply


def _resolved(service: Service, model: str | None) -> str | None:
    try:
        return service.manager.resolve(model)[0]
    except EmberletError:
        return None
