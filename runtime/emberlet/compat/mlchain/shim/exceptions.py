"""The errors whose message and code reach the caller."""

from typing import Any

from emberlet.core.errors import EmberletError

__all__ = [
    *("MLChain404Error", "MLChainAssertionError", "MLChainConfigError", "MLChainConnectionError"),
    *("MLChainSerializationError", "MLChainTimeoutError", "MLChainUnauthorized", "MlChainError"),
]


class MlChainError(EmberletError):
    code: Any = "exception"
    status_code = 500

    def __init__(self, msg: Any, code: Any = None, status_code: int | None = None) -> None:
        super().__init__(msg)
        self.msg = self.message = msg
        self.code = self.code if code is None else code
        self.status_code = status_code or self.status_code

    @property
    def status(self) -> int:  # type: ignore[override]
        return int(self.status_code) if self.status_code in range(200, 600) else 500


class MLChainAssertionError(MlChainError):
    code, status_code = "assertion", 422


class MLChainSerializationError(MlChainError):
    code, status_code = "serialization", 422


class MLChain404Error(MlChainError):
    code, status_code = "404", 404


class MLChainUnauthorized(MlChainError):
    code, status_code = "unauthorized", 401


class MLChainConnectionError(MlChainError):
    code = "connection_error"


class MLChainTimeoutError(MlChainError):
    code = "timeout"


class MLChainConfigError(MlChainError):
    code = "config"
