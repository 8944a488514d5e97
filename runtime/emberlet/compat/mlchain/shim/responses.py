"""What a method returns to skip the envelope."""

import os
from typing import Any

from emberlet.compat.mlchain.handler.serializers import encode

__all__ = ["FileResponse", "JsonResponse", "MLChainResponse", "RawResponse", "TemplateResponse"]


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
        super().__init__(encode("json", data), status, headers, content_type="application/json")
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
