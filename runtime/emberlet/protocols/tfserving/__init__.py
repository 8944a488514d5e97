"""TensorFlow Serving's REST API."""

from typing import Any

from emberlet.core import registry


def variant() -> Any:
    """The translator of an old server that has these routes too, and answers for the models that have a row form."""
    rows = (row for row in registry.PROTOCOLS.values() if row.variant_of == "tfserving")
    return next((registry.load(row.translator) for row in rows), None)
