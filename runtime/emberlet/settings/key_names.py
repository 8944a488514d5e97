"""Tells whether an unknown name was meant to set API keys. Ignored, it would leave the server open."""

import re

from emberlet.core.errors import nearest
from emberlet.core.registry import OLD_SERVERS

_PREFIXES = ("emberlet", *(server.name for server in OLD_SERVERS), "x")
_BARE_WORDS = r"(api|auth|access|bearer|secret|server)?(key|token)s?(list|file)?|auth|authentication|authorization"


def means_api_keys(name: object, *, loosely: bool) -> bool:
    """With `loosely`, a bare `key` or `token` counts too. Another service's key, as in `hf_api_key`, never does."""
    letters = re.sub(r"[^a-z0-9]", "", str(name)[:100].lower())
    letters = re.sub(f"^({'|'.join(_PREFIXES)})", "", letters)
    if loosely and re.fullmatch(_BARE_WORDS, letters):
        return True
    is_near = nearest(letters, ["apikeys"], cutoff=0.75) is not None
    return is_near and not re.fullmatch(r".{2,}apikeys?|appkeys?", letters)
