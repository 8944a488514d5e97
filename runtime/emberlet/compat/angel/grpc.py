"""Angel Serving's prediction and model services."""

import asyncio
import ipaddress
from typing import Any
from urllib.parse import unquote

from emberlet.api.grpc.call import Call, Method
from emberlet.compat.angel.config import specs_of
from emberlet.compat.angel.status import types_and_dim
from emberlet.core.errors import EmberletError, Forbidden, InputError
from emberlet.core.messages import Reply, Request
from emberlet.core.threads import in_background
from emberlet.model import remote
from emberlet.model.allowlist import Allowlist
from emberlet.model.specs import ModelSpec
from emberlet.protocols.routing import find
from emberlet.protos import decode, message_class
from emberlet.serving.service import Service
from emberlet.settings import Settings


async def _predict(service: Service, request: Request, call: Call) -> Reply:
    request.protocol, request.headers["content-type"] = "angel_grpc", "application/grpc"
    return await service.predict(request, *_model_and_version(request), call, call)


async def _metadata(service: Service, request: Request, call: Call) -> Reply:
    return _reply("GetModelMetadataResponse")


async def _status(service: Service, request: Request, call: Call) -> Reply:
    name, version = _model_and_version(request)
    servable, description, loaded = await find(service, call, name, version)
    versions = loaded if version is None else [servable.version]
    types, dim = types_and_dim(description.metadata)
    return _reply(
        "GetModelStatusResponse",
        model_version_status=[{"version": number, "state": "AVAILABLE"} for number in versions],
        type_map={key: _DATA_TYPES[kind].number for key, kind in types.items()},
        dim=dim,
    )


async def _reload(service: Service, request: Request, call: Call) -> Reply:
    check_may_manage(service.settings, call.peer)
    try:
        specs = specs_of(decode("angel.serving.ReloadConfigRequest", request.body, service.settings).config)
    except ValueError as error:
        raise InputError(str(error)) from None
    await asyncio.wrap_future(in_background(lambda: _replace_models(service, specs)))
    return _reply("ReloadConfigResponse", status={})


def _replace_models(service: Service, specs: list[ModelSpec]) -> None:
    manager = service.manager
    allowed = Allowlist(manager.allowed_sources)
    serving = {model.name: model.spec for model in manager.models()}
    for position, spec in enumerate(specs):
        old = serving.get(spec.name or "")
        if old and old.platform and old.platform != spec.platform:
            raise InputError(f"a reload cannot change the platform of {spec.name} from {old.platform}")
        if old and old.location == spec.location:  # it was allowed before, and keeps its check
            specs[position] = spec._replace(check_url=old.check_url)
        else:
            allowed.check(spec.location)
            specs[position] = spec._replace(check_url=allowed.check if remote.is_remote(spec.location) else None)
    try:
        manager.replace_models(specs)
    except EmberletError as error:
        if error.status != 500:
            raise
        raise InputError(str(error)).with_details(error.traceback) from None


def check_may_manage(settings: Settings, peer: str) -> None:
    """The gRPC port must not open management to anyone who could not reach the management API itself."""
    if not settings.management_address:
        raise Forbidden("a reload is management, which is off: start the server with --management-address")
    host = settings.management_address.host
    if host.startswith("unix:"):
        raise Forbidden("a reload is management, which --management-address keeps to a Unix socket")
    if host not in ("0.0.0.0", "::", settings.host) and not _is_on_loopback(peer):
        raise Forbidden(f"a reload is management, which --management-address keeps to {host}")


def _is_on_loopback(peer: str) -> bool:
    try:
        return ipaddress.ip_address(unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")).is_loopback
    except ValueError:
        return False


def _model_and_version(request: Request) -> tuple[str, str | None]:
    # Every request begins with its model's spec. Decoding it as a status request skips the instances.
    spec = decode("angel.serving.GetModelStatusRequest", request.body).model_spec
    if not spec.name:
        raise InputError("model_spec.name is required")
    return spec.name, str(spec.version.value) if spec.HasField("version") else spec.version_label or None


def _reply(kind: str, **fields: Any) -> Reply:
    return Reply(message_class(f"angel.serving.{kind}")(**fields).SerializeToString())


_DATA_TYPES = message_class("angel.serving.Instance").DESCRIPTOR.fields_by_name["dType"].enum_type.values_by_name

METHODS: dict[str, Method] = {
    "/angel.serving.PredictionService/Predict": _predict,
    "/angel.serving.PredictionService/Classify": _predict,
    "/angel.serving.PredictionService/Regress": _predict,
    "/angel.serving.PredictionService/MultiInference": _predict,
    "/angel.serving.PredictionService/GetModelMetadata": _metadata,
    "/angel.serving.ModelService/GetModelStatus": _status,
    "/angel.serving.ModelService/HandleReloadConfigRequest": _reload,
}
