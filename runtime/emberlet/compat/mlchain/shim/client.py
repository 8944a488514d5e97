"""ML-Chain's client, for a project that calls another service."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from emberlet.compat.mlchain.handler.serializers import JsonSerializer, Serializer, checked_name
from emberlet.compat.mlchain.shim.config import mlchain_context
from emberlet.compat.mlchain.shim.exceptions import (
    MLChainConfigError,
    MLChainConnectionError,
    MlChainError,
    MLChainTimeoutError,
)
from emberlet.core.errors import brief


class Client:
    """Any attribute is a function of the service. `name`, `version` and `image_encoder` change nothing it sends."""

    def __init__(
        self,
        api_key: str | None = None,
        api_address: str | None = None,
        serializer: str = "json",
        timeout: float | None = 300,
        headers: Mapping[str, str] | None = None,
        name: str | None = None,
        version: str | None = None,
        check_status: bool = False,
        image_encoder: str | None = None,
    ) -> None:
        if not (address := (api_address or os.environ.get("MLCHAIN_API_ADDRESS", "")).strip().rstrip("/")):
            raise MLChainConfigError("Client needs api_address, or the variable MLCHAIN_API_ADDRESS")
        self.api_address = address if "://" in address else f"http://{address}"
        self._serializer = Serializer()
        self._serializer.name = checked_name(serializer)
        self._timeout = timeout
        key = api_key or os.environ.get("MLCHAIN_API_KEY")
        self._headers = {**(headers or {}), "mlchain-serializer": serializer, **({"api-key": key} if key else {})}
        self.model(check_status=check_status)

    def model(self, name: str = "", version: str = "", check_status: bool = False) -> "Client":
        if check_status:
            self._request("GET", "api/description")
        return self

    def __getattr__(self, function: str) -> Callable[..., Any]:
        if function.startswith("__"):
            raise AttributeError(function)
        return partial(self._call, function)

    def _call(self, function: str, /, *values: Any, **named: Any) -> Any:
        def inline(value: Any) -> Any:
            return value.read_bytes() if isinstance(value, Path) else value

        arguments = [list(map(inline, values)), {name: inline(value) for name, value in named.items()}]
        part = "parameters", self._serializer.encode(arguments), "application/octet-stream"
        reply = self._request("POST", f"call/{function}", fields={"__parameters__": part})
        if kind := reply.headers.get("response-type"):
            return JsonSerializer().decode(reply.data) if kind == "mlchain/json" else reply.data
        return self._serializer.decode(reply.data)["output"]

    def _request(self, method: str, path: str, **options: Any) -> Any:
        import urllib3

        url = f"{self.api_address}/{path}"
        passed_on = {key: str(value) for key, value in mlchain_context.items() if str(key)[:16] == "MLCHAIN_CONTEXT_"}
        try:
            reply = urllib3.request(
                method, url, headers=passed_on | self._headers, timeout=self._timeout, retries=False, **options
            )
        except urllib3.exceptions.HTTPError as error:
            if isinstance(error, urllib3.exceptions.ReadTimeoutError):
                raise MLChainTimeoutError(f"{path} gave no answer in {self._timeout} s") from error
            raise MLChainConnectionError(f"the service behind {path} cannot be reached") from error
        if reply.status >= 400 and "response-type" not in reply.headers:
            text = brief(reply.data.decode(errors="replace"), 2000)
            raise MlChainError(f"{path} answered {reply.status}: {text}", status_code=reply.status)
        return reply


class HttpClient(Client):
    def __init__(
        self,
        api_key: str | None = None,
        api_address: str | None = None,
        serializer: str = "msgpack",
        image_encoder: str | None = None,
        name: str | None = None,
        version: str | None = None,
        check_status: bool = False,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = 300,
    ) -> None:
        super().__init__(api_key, api_address, serializer, timeout, headers, check_status=check_status)
