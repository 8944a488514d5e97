"""What a handler gets when it imports `mms`. Names and arguments are Multi Model Server's. MXNet is imported on use."""

from emberlet.compat.mms.shim.version import __version__

__all__ = ["__version__"]
