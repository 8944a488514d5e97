"""Content-Type and Accept."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from emberlet.codecs import format_of
from emberlet.core.errors import NotAcceptable, brief

_PARAMETER = r';\s*([^\s;=]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;]*))'
_LIST_ITEM = re.compile(r'(?:[^,"]|"[^"]*"?)+')
_READ_ONLY_SPELLINGS = ("text/tab-separated-values",)


class MediaType(NamedTuple):
    name: str  # lower case, without parameters
    parameters: Mapping[str, str]


@lru_cache(maxsize=64)
def parse_media_type(text: str) -> MediaType:
    found = re.findall(_PARAMETER, text) if ";" in text else ()
    parameters = {key.lower(): re.sub(r"\\(.)", r"\1", quoted) or bare.strip() for key, quoted, bare in found}
    return MediaType(text.partition(";")[0].strip().lower(), parameters)


@lru_cache(maxsize=128)
def negotiate(accept: str, offers: tuple[str, ...]) -> str:
    """The media type to reply in, spelled as the caller spelled it. `offers` is in order of preference."""
    ranges = [parse_media_type(item) for item in _LIST_ITEM.findall(accept) if item.strip()]
    if not ranges:
        return offers[0]
    best_rank, best = (0.0, 0, 0), None
    for offer in offers:
        # The most specific range that covers an offer sets its quality.
        covering = [(_specificity(wanted.name, offer), -index) for index, wanted in enumerate(ranges)]
        specificity, position = max(covering)
        wanted = ranges[-position]
        rank = (_quality(wanted), specificity, position)
        if specificity and rank[0] > 0 and rank > best_rank:
            best_rank, best = rank, wanted.name if specificity == 3 else offer
    if best is None:
        raise NotAcceptable(f"cannot reply in {brief(accept)}; supported: {', '.join(dict.fromkeys(offers))}")
    return best


def _specificity(wanted: str, offer: str) -> int:
    if wanted in ("*/*", "*"):
        return 1
    if wanted.endswith("/*"):
        return 2 if offer.startswith(wanted[:-1]) else 0
    is_spelling = "+" not in wanted and wanted not in _READ_ONLY_SPELLINGS and format_of(wanted) == format_of(offer)
    return 3 if is_spelling else 0


def _quality(wanted: MediaType) -> float:
    try:
        return min(float(wanted.parameters.get("q", 1)), 1)
    except ValueError:
        return 1
