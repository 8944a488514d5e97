"""Emberlet serves a trained model on Lambda, SageMaker or Fargate."""

from typing import TYPE_CHECKING, Any

from emberlet.core import registry
from emberlet.core.errors import InputError as InputError

if TYPE_CHECKING:
    from emberlet.api.library import create_app as create_app
    from emberlet.handlers.batching import batch as batch
    from emberlet.handlers.native.context import Context as Context

__version__ = "0.1.0"
__all__ = sorted(["InputError", *registry.EXPORTS])


def __getattr__(name: str) -> Any:
    """They are imported on first use, since `import emberlet` is on every cold path."""
    if name not in registry.EXPORTS:
        raise AttributeError(f"module 'emberlet' has no attribute {name!r}")
    return registry.load(registry.EXPORTS[name])
