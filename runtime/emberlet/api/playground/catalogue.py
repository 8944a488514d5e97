"""What the page offers: each model, its formats, and its samples or else an example."""

import ast
from typing import Any

import orjson

from emberlet import codecs
from emberlet.api.playground.form import form_of
from emberlet.core.errors import NotFound, brief
from emberlet.core.logs import log
from emberlet.core.messages import Description
from emberlet.serving.managed import ManagedModel
from emberlet.serving.samples import sample_request
from emberlet.serving.servable import Servable
from emberlet.serving.service import Service

_LONGEST_EXAMPLE = 4_000_000  # fits in a reply from Lambda
_EXAMPLES = {"text-embedding": '{"inputs": ["A cat sleeps on the sofa.", "A kitten naps on the couch."]}'}


def catalogue(service: Service) -> list[dict[str, Any]]:
    """Loads nothing. Models that are loaded come first."""
    manager = service.manager
    models = {model.name: model for model in manager.models()}
    loaded = {servable.model.name: servable for servable in manager.servables()}
    stored = manager.store.specs() if manager.store and service.settings.lazy else []
    others = models.keys() | {spec.name for spec in stored if spec.name}
    return [
        *(_entry(name, servable) | _reload(models.get(name), servable) for name, servable in loaded.items()),
        *(_entry(name, None) for name in sorted(others - loaded.keys())),
    ]


def sample_body(model: ManagedModel, number: str) -> bytes:
    """Numbers start at 1. The example is the only sample of a model that has none of its own."""
    if not (servable := model.latest()):
        raise NotFound(f"{model.name} is not loaded, so its samples are not known")
    samples = {str(place): sample for place, sample in enumerate(servable.model.config.samples, 1)}
    if number in samples:
        return sample_request(samples[number]).body
    if number != "1":
        raise NotFound(f"{model.name} has no sample {brief(number)}")
    description = _describe(servable)
    form = form_of(description)
    example: str = form["row"] if form else _EXAMPLES.get(servable.model.config.task or "", description.example)
    try:
        orjson.loads(example)
    except ValueError:
        example = _expand(ast.parse(example, mode="eval").body)
    return example.encode()


def _entry(name: str, servable: Servable | None) -> dict[str, Any]:
    description = _describe(servable) if servable else Description()
    samples = [
        {"name": sample.input.name, "type": sample.content_type or codecs.media_type_of_file(sample.input.name) or ""}
        for sample in (servable.model.config.samples if servable else ())
    ]
    return {
        "name": name,
        "loaded": servable is not None,
        "task": servable and servable.model.config.task,
        "gives_probabilities": description.metadata.get("task_info", {}).get("gives_probabilities", False),
        "form": form_of(description),
        **_inputs(description),
        # A ServeModel's. The one that /predictions calls is the entry itself.
        "default_function": description.metadata.get("default_function"),
        "functions": [
            {"name": name, "example": each.example, **_inputs(each)}
            for name, each in description.metadata.get("functions", {}).items()
        ],
        "samples": samples or ([{"name": "example.json", "type": codecs.JSON}] if servable else []),
    }


def _reload(model: ManagedModel | None, servable: Servable) -> dict[str, Any]:
    """Only under --reload: a load's error may quote paths and code, which a production server keeps to its log."""
    if not model or (edited := model.source.latest_edit()) is None:
        return {}
    has_failed = edited == model.source.found()[servable.version] and model.is_reconciled() and model.last_error
    state = "loaded" if edited == servable.fingerprint else "failed" if has_failed else "loading"
    error = str(model.last_error).encode(errors="backslashreplace").decode() if state == "failed" else None
    return {"reload": {"state": state, "error": error, "revision": servable.fingerprint}}


def _inputs(description: Description) -> dict[str, Any]:
    formats = [{"type": each, "suffix": codecs.suffix_of(each)} for each in description.request_formats]
    return {"formats": formats, "query": list(description.query)}


def _describe(servable: Servable) -> Description:
    try:
        return servable.pool.describe()
    except Exception:  # a hint that has no schema must not hide this model, or the others
        log.warning("Cannot describe %s", servable.model.name, exc_info=True)
        return Description()


def _expand(node: ast.expr | None) -> str:
    """The JSON for a long example, which comes as an expression such as `[[1]*224]*224`."""
    match node:
        case ast.Constant(value):
            return orjson.dumps(value).decode()
        case ast.List(items):
            return f"[{','.join(map(_expand, items))}]"
        case ast.Dict(keys, values):
            pairs = (f"{_expand(key)}:{_expand(value)}" for key, value in zip(keys, values, strict=True))
            return f"{{{','.join(pairs)}}}"
        case ast.BinOp(ast.List([item]), ast.Mult(), ast.Constant(int(count))):
            text = _expand(item)
            if (len(text) + 1) * count <= _LONGEST_EXAMPLE:
                return f"[{','.join([text] * count)}]"
    raise NotFound("an example would be too large to show; give the model a sample, or choose a file")
