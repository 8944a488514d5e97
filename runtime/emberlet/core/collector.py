"""Keeps the cycle collector from walking the same new modules again and again while the process starts."""

import gc

_USUAL, _MIDDLE, _ = gc.get_threshold()
_WHILE_STARTING = 200_000  # objects
# Python's is 10. A large request's rows outlive the young collections, and so set off a walk over every library.
_BEFORE_FULL = 100


def collect_rarely() -> None:
    gc.set_threshold(_WHILE_STARTING)


def resume_collecting() -> None:
    if gc.get_threshold()[0] == _WHILE_STARTING:  # or a handler has chosen its own
        gc.freeze()  # with unfreeze, this moves everything to the oldest generation without a walk
        gc.unfreeze()
        gc.set_threshold(_USUAL, _MIDDLE, _BEFORE_FULL)
