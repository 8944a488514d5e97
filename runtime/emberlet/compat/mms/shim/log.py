"""`mms.log`, of version 0.4."""

import logging


def get_logger(name: str | None = None, *_: object, **__: object) -> logging.Logger:
    """The level, file and rotation are the server's to choose."""
    return logging.getLogger(name)
