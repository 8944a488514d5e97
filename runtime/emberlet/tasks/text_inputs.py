"""What each input of a transformer's graph is for."""

from collections.abc import Sequence

from emberlet.core.errors import ModelError, listing
from emberlet.core.signature import Port

_ROLES = {
    "input_ids": "ids",
    "input_word_ids": "ids",
    "attention_mask": "mask",
    "input_mask": "mask",
    "token_type_ids": "types",
    "input_type_ids": "types",
    "segment_ids": "types",
    "position_ids": "positions",
}


def ports_by_role(ports: Sequence[Port]) -> dict[str, Port]:
    found: dict[str, Port] = {}
    for port in ports:
        role = "ids" if len(ports) == 1 else _ROLES.get(port.name)
        is_grid = port.is_tensor and port.dtype != "string" and (port.shape is None or len(port.shape) == 2)
        if role is None or role in found or not is_grid:
            expected = "input_ids, attention_mask, token_type_ids and position_ids, each [batch, tokens]"
            raise ModelError(f"a text task cannot fill the input {port.name!r} ({port}); it fills {expected}")
        found[role] = port
    if "ids" not in found:
        names = listing(port.name for port in ports)
        raise ModelError(f"a text task needs an input called input_ids, but the model has {names}")
    return found
