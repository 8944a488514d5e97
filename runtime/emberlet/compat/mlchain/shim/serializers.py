"""The serializers, as the objects that a project may use for itself."""

from typing import Any

from emberlet.compat.mlchain.handler.images import Images
from emberlet.compat.mlchain.handler.serializers import decode, encode
from emberlet.settings import Settings

__all__ = ["JsonSerializer", "MsgpackBloscSerializer", "MsgpackSerializer"]

_LIMITS = Settings(max_request_mb=1024, max_nesting_levels=200)


class Serializer:
    name: str

    def encode(self, data: Any) -> bytes:
        return encode(self.name, data)

    def decode(self, data: bytes) -> Any:
        return decode(self.name, bytes(data), Images(_LIMITS))


class JsonSerializer(Serializer):
    name = "json"


class MsgpackSerializer(Serializer):
    name = "msgpack"


class MsgpackBloscSerializer(Serializer):
    name = "msgpack_blosc"
