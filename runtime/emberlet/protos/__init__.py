"""Message classes for the .proto files here. After editing one, compile them again, in this folder:

python -m grpc_tools.protoc -I. --descriptor_set_out=compiled.binpb *.proto

Generated Python would tie Emberlet to one release of protobuf, and clash with a handler's own copy of these messages.
"""

from functools import cache
from pathlib import Path
from typing import Any

from emberlet.codecs.footprint import surely_fits
from emberlet.core.errors import InputError
from emberlet.core.extras import requires_extra
from emberlet.protos.footprint import check_message
from emberlet.settings import Settings

with requires_extra("grpc", "reading protobuf"):
    from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2
    from google.protobuf.message import DecodeError

_pool = descriptor_pool.DescriptorPool()
for _imported in (any_pb2, wrappers_pb2):
    _pool.AddSerializedFile(_imported.DESCRIPTOR.serialized_pb)
for _file in descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("compiled.binpb").read_bytes()).file:
    _pool.Add(_file)


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


def decode(name: str, data: bytes, settings: Settings | None = None) -> Any:
    """Without `settings`, the message must be small or of a kind that cannot grow when parsed."""
    if settings and not surely_fits(data, settings):
        check_message(message_class(name).DESCRIPTOR, data, settings)
    try:
        return message_class(name).FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise InputError("the message is not valid protobuf for this method") from None
