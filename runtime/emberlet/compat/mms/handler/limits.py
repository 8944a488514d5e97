"""The server's limits, for the `mms` modules that decode a request inside the handler."""

from contextlib import suppress
from contextvars import ContextVar

from emberlet.core.errors import InputError
from emberlet.settings import Settings

# Set on the worker's thread. A thread that the handler starts has the default limits.
in_force: ContextVar[Settings] = ContextVar("mms_limits")

_ALSO_READ_BY_OPENCV = ("JPEG2000", "PPM", "SUN")


def limits() -> Settings:
    return in_force.get(None) or Settings()


def check_pixels(file: bytes | bytearray) -> None:
    """By the header alone. A file that Pillow cannot open is left for MXNet to judge."""
    from emberlet.codecs.image import opening

    with suppress(InputError), opening(bytes(file), limits(), _ALSO_READ_BY_OPENCV):
        pass
