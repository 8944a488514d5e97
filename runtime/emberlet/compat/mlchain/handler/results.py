"""What a method returns to skip the envelope, and the replies made of it."""

import mimetypes
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from emberlet import codecs
from emberlet.codecs.values import is_from
from emberlet.compat.mlchain.handler.project import Project
from emberlet.compat.mlchain.handler.serializers import JsonSerializer
from emberlet.core.errors import PredictionError
from emberlet.core.extras import requires_extra
from emberlet.handlers.base import Call

_HTML = "text/html; charset=utf-8"


class MLChainResponse:
    pass


class RawResponse(MLChainResponse):
    def __init__(
        self,
        response: Any = None,
        status: int | str | None = None,
        headers: Any = None,
        mimetype: str | None = None,
        content_type: str | None = None,
    ) -> None:
        self.value = self.response = response
        self.status = status
        self.headers = headers or {}
        self.mimetype = mimetype
        self.content_type = content_type


class JsonResponse(RawResponse):
    def __init__(self, data: Any, status: int | str | None = None, headers: Any = None) -> None:
        super().__init__(JsonSerializer().encode(data), status, headers, content_type="application/json")
        self.value = data


class FileResponse(MLChainResponse):
    def __init__(self, path: str | os.PathLike[str], mimetype: str | None = None, headers: Any = None) -> None:
        if not os.path.exists(path):
            raise AssertionError(f"FileResponse: {path} does not exist")
        self.path = path
        self.mimetype = mimetype
        self.headers = headers or {}


class TemplateResponse(MLChainResponse):
    def __init__(self, template_name: str, **context: Any) -> None:
        self.template_name = template_name
        self.context = context


def own_reply(call: Call, project: Project) -> tuple[bytes, str] | None:
    """None for a result that is plain data."""
    result = call.value
    if isinstance(result, TemplateResponse):
        return _render(result, project).encode(), _HTML
    if isinstance(result, RawResponse):
        kind = "json" if isinstance(result, JsonResponse) else "raw"
        body = _reply(call, kind, result.response or b"", result.status or 200, result.headers)
        listed = call.headers.pop("content-type", _HTML)
        return body, result.content_type or (_with_charset(result.mimetype) if result.mimetype else listed)
    if isinstance(result, FileResponse):
        body = _reply(call, "file", Path(result.path).read_bytes(), 200, result.headers)
        media_type = _with_charset(result.mimetype or mimetypes.guess_type(result.path)[0] or codecs.BYTES)
        return body, call.headers.pop("content-type", media_type)
    if not hasattr(result, "status_code"):
        return None
    if is_from(result, "werkzeug"):
        body = _reply(call, "flask_raw", result.response, result.status_code, result.headers)
    elif is_from(result, "starlette"):
        if not hasattr(result, "body"):
            raise PredictionError(f"Starlette's {type(result).__name__} cannot be sent: use mlchain.server's classes")
        body = _reply(call, "starlette_raw", bytes(result.body), result.status_code, result.headers)
    else:
        return None
    return body, call.headers.pop("content-type", "")


def _reply(call: Call, kind: str, content: Any, status: int | str, headers: Any) -> bytes:
    call.status = int(status.split()[0] if isinstance(status, str) else status)
    if call.status not in range(200, 600):
        raise PredictionError(f"a response's status must be from 200 to 599, not {call.status}")
    pairs = headers.items() if isinstance(headers, Mapping) else headers
    call.headers |= {name.lower(): value for name, value in pairs} | {"response-type": f"mlchain/{kind}"}
    pieces = [content] if isinstance(content, str | bytes | bytearray) else content
    return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def _with_charset(media_type: str) -> str:
    return f"{media_type}; charset=utf-8" if media_type.startswith("text/") and ";" not in media_type else media_type


def _render(response: TemplateResponse, project: Project) -> str:
    with requires_extra("mlchain", "TemplateResponse"):
        import jinja2

    def url_for(endpoint: str, filename: str = "", path: str = "") -> str:
        return f"/{project.settings.get('static_url_path', 'static').strip('/')}/{(filename or path).lstrip('/')}"

    loader = jinja2.FileSystemLoader(project.folder / project.settings.get("template_folder", "templates"))
    environment = jinja2.Environment(loader=loader, autoescape=jinja2.select_autoescape(("html", "htm", "xml", "svg")))
    return environment.get_template(response.template_name).render({"url_for": url_for} | response.context)
