"""A parser takes a flag's or variable's text, or a Python value, and raises ValueError with what it expected."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

Parser = Callable[[Any], Any]


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("true or false")
    return word in ("1", "true", "yes", "on")


def whole(least: int, most: float = math.inf) -> Parser:
    def parse(value: Any) -> int:
        text = str(value).strip()
        if not (text.isdecimal() and len(text) < 16 and least <= int(text) <= most):
            raise ValueError(f"a whole number from {least}" + (f" to {most}" if most < math.inf else " up"))
        return int(text)

    return parse


def positive(value: Any) -> float:
    if not 0 < (number := _number(value)) < 1e9:
        raise ValueError("a number above 0")
    return number


def zero_or_more(value: Any) -> float:
    if not 0 <= (number := _number(value)) < 1e9:
        raise ValueError("a number from 0 up")
    return number


def _number(value: Any) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def choice(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return word

    return parse


def device(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", word := str(value).strip().lower()):
        raise ValueError("auto, cpu, cuda or cuda:N")
    return word


def s3_prefix(value: Any) -> str:
    """It always names a folder."""
    if not re.fullmatch(r"s3://[A-Za-z0-9][A-Za-z0-9._-]*(/.{0,512})?", text := str(value).strip()):
        raise ValueError("s3://BUCKET or s3://BUCKET/PREFIX")
    return text.removesuffix("/") + "/"


def metric_label(value: Any) -> str:
    text = str(value)
    plain = text.isascii() and all(character.isalnum() or character in "._#:/-" for character in text)
    if not plain or not 0 < len(text) < 256 or text.startswith("AWS/"):
        raise ValueError("up to 255 letters, digits or ._#:/- that do not begin with AWS/")
    return text


class Several:
    """Parses a list: a flag may be repeated, and text is split at `separator`."""

    def __init__(self, each: Parser = str, separator: str = ",") -> None:
        self._each = each
        self._separator = separator

    def __call__(self, value: Any) -> tuple[Any, ...]:
        texts = value if isinstance(value, list | tuple) else [value]
        items = (item.strip() for text in texts for item in str(text).split(self._separator))
        return tuple(self._each(item) for item in items if item)


class VersionPolicy(NamedTuple):
    model: str | None = None  # None: every model that has no policy of its own
    latest: int | None = 1  # None: all of them
    specific: frozenset[int] | None = None


def version_policy(text: str) -> VersionPolicy:
    match = re.fullmatch(
        r"(?:([^=]+)=)?(?:(all)|latest(?::([1-9]\d{0,9}))?|specific:(\d{1,30}(?:,\d{1,30})*))", text.replace(" ", "")
    )
    if not match:
        raise ValueError("[MODEL=]latest:N, [MODEL=]all or [MODEL=]specific:N,N")
    model, everything, latest, specific = match.groups()
    if specific:
        return VersionPolicy(model, None, frozenset(map(int, specific.split(","))))
    return VersionPolicy(model, None if everything else int(latest or 1))


LABEL = r"[A-Za-z][A-Za-z0-9_.-]{0,63}"


class VersionLabel(NamedTuple):
    model: str | None
    label: str
    version: int


def version_label(text: str) -> VersionLabel:
    if not (match := re.fullmatch(rf"(?:([^:=]+):)?({LABEL})=(\d{{1,30}})", text)):
        raise ValueError("[MODEL:]LABEL=VERSION, where the label begins with a letter")
    return VersionLabel(match[1], match[2], int(match[3]))


class Address(NamedTuple):
    host: str  # or `unix:PATH`
    port: int = 0
    scheme: str | None = None


def address(value: Any) -> Address:
    text = str(value).strip()
    if text.startswith("unix:") and text != "unix:":
        return Address(text)
    match = re.fullmatch(r"(?:(https?)://)?(?:(?:\[([0-9a-fA-F:]+)\]|([\w.-]+)):)?(\d{1,5})/?", text)
    if not match or int(match[4]) > 65535:
        raise ValueError("PORT, [http://]HOST:PORT or unix:PATH")
    return Address(match[2] or match[3] or "127.0.0.1", int(match[4]), match[1])


def keys(value: Any) -> tuple[str, ...]:
    """An empty list is refused, since a secret that failed to expand would otherwise leave the server open."""
    items = value if isinstance(value, list | tuple) else [value]
    if not (found := Several()([item for item in items if item is not None])):
        raise ValueError("one key or more")
    return found


_SECRET = (
    r"([A-Za-z]\w+)=(arn:[a-z-]+:"
    r"(?:secretsmanager:[a-z0-9-]+:\d{12}:secret:[\w/+=.@!-]+|ssm:[a-z0-9-]+:\d{12}:parameter/[\w/.-]+))"
)


def secrets(value: Any) -> dict[str, str]:
    """ARNs, by the variable that each is for."""
    found: dict[str, str] = {}
    pairs = [f"{name}={arn}" for name, arn in value.items()] if isinstance(value, dict) else value
    for text in Several()(pairs):
        if not (match := re.fullmatch(_SECRET, text, re.ASCII)):
            raise ValueError("NAME=ARN, with the ARN of a secret in Secrets Manager or a parameter in Parameter Store")
        if found.setdefault(match[1], match[2]) != match[2]:
            raise ValueError(f"a list with one ARN for {match[1]}")
    if "EMBERLET_SECRETS" in found:
        raise ValueError("a list that does not name EMBERLET_SECRETS itself")
    return found


def rotation(value: Any) -> tuple[int, str]:
    if not (match := re.fullmatch(r"([1-9]\d{0,5})?\s*(S|M|H|D|W[0-6]|MIDNIGHT)", str(value).strip().upper())):
        raise ValueError('a count and one of S, M, H, D, W0 to W6 or midnight, such as "1 H"')
    return int(match[1] or 1), match[2]
