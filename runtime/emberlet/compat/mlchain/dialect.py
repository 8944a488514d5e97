"""What ML-Chain served beside its functions: a project's static files, and the places of its Swagger page."""

import asyncio
import mimetypes
from contextlib import suppress
from functools import partial
from pathlib import Path

from emberlet import codecs
from emberlet.api.endpoints import Endpoint, Route, logged
from emberlet.api.exchange import Asgi, Exchange
from emberlet.compat.mlchain.project import launch_of
from emberlet.core.errors import NotFound, brief
from emberlet.core.messages import Reply
from emberlet.serving.service import Service


def routes(service: Service, usual: list[Route], *, management: bool) -> list[Route]:
    if management:
        return usual
    own = [
        Route(("GET",), "/swagger", Endpoint(partial(_moved, "/"), service)),
        Route(("GET",), "/swagger/swagger.json", Endpoint(partial(_moved, "/openapi.json"), service)),
    ]
    launch = launch_of(service.settings)
    if launch.folder and launch.project and (folder := launch.project.get("static_folder")):
        prefix = launch.project.get("static_url_path", "").strip("/") or "static"
        answer = logged("get a static file", partial(_static, (launch.folder / folder).resolve()))
        own.append(Route(("GET", "HEAD"), f"/{prefix}/{{file:path}}", Endpoint(answer, service)))
    return [*usual, *own]


def wrap(app: Asgi, service: Service, *, management: bool) -> Asgi:
    return app


async def _moved(path: str, service: Service, exchange: Exchange) -> Reply:
    reply = Reply(status=307)
    reply.headers["location"] = exchange.scope.get("root_path", "") + path
    return reply


async def _static(folder: Path, service: Service, exchange: Exchange) -> Reply:
    name = exchange.scope["path_params"]["file"]

    def read() -> Reply:
        with suppress(OSError, ValueError):
            if (file := (folder / name).resolve()).is_relative_to(folder) and file.is_file():
                return Reply(file.read_bytes(), mimetypes.guess_type(file)[0] or codecs.BYTES)
        raise NotFound(f"there is no static file {brief(name)}")

    return await asyncio.to_thread(read)
