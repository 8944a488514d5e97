"""GET /info."""

from typing import Any

from emberlet import __version__
from emberlet.api.exchange import Exchange
from emberlet.core.errors import WrongTask
from emberlet.core.messages import Reply
from emberlet.core.registry import TASKS
from emberlet.protocols.routing import as_json, find
from emberlet.protocols.shapes import EMBEDDERS, RERANKERS
from emberlet.serving.choice import choose_model
from emberlet.serving.keys import check_any_key
from emberlet.serving.service import Service


async def info(service: Service, exchange: Exchange) -> Reply:
    manager, settings = service.manager, service.settings
    manager.servables()  # raises while they are loading
    check_any_key(exchange.request, manager)
    name = exchange.query("model_name") or choose_model(manager, settings, None, (*EMBEDDERS, *RERANKERS, *TASKS))
    servable, description, _ = await find(service, exchange.options, name, None)
    if not (known := description.metadata.get("task_info")):
        raise WrongTask(f"{name} is not served with a task")
    most_tokens, batch_size = known.get("max_tokens"), known["max_batch_size"]
    return as_json(
        {
            "model_id": name,
            "served_model_name": name,
            "model_dtype": "float32",  # of its answers
            "model_type": _model_type(known),
            "max_concurrent_requests": settings.max_queue_requests,
            "max_input_length": most_tokens,
            "max_batch_tokens": most_tokens and most_tokens * batch_size,
            "max_batch_requests": batch_size,
            "max_client_batch_size": batch_size,  # more are taken, but run no quicker
            "auto_truncate": True,
            "tokenization_workers": len(servable.pool.statuses()),
            "version": __version__,
            **dict.fromkeys(("model_sha", "sha", "docker_label")),
        }
    )


def _model_type(known: dict[str, Any]) -> dict[str, Any]:
    if known["task"] in EMBEDDERS:
        return {"embedding": {"pooling": known["pooling"]}}
    labels = known.get("labels", ())
    names = {
        "id2label": {str(index): label for index, label in enumerate(labels)},
        "label2id": {label: index for index, label in enumerate(labels)},
    }
    return {"reranker" if known["task"] in RERANKERS and len(labels) == 1 else "classifier": names}
