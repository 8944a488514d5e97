"""Refuses at synthesis what AWS would refuse minutes into a deployment. Tokens have no value yet, so they pass."""

import re
from collections.abc import Collection, Iterable, Mapping

from aws_cdk import Token

KEYS_VARIABLE = "EMBERLET_API_KEYS"
_ON_ANY_TARGET = {
    **dict.fromkeys(
        ("EMBERLET_METRICS_NAMESPACE", "EMBERLET_METRICS_SERVICE"), "the alarms and the dashboard would see no metrics"
    ),
    "EMBERLET_NEED_API_KEYS": "the arguments public and secrets decide that",
    "EMBERLET_SECRETS": "the role could not read them; the argument secrets grants that too",
}
LISTENER_VARIABLES = dict.fromkeys(("EMBERLET_HOST", "EMBERLET_PORT"), "requests arrive on port 8080 of every address")


def check_choice(argument: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_range(argument: str, value: float, least: float, most: float | None = None) -> None:
    if not Token.is_unresolved(value) and (value < least or (most is not None and value > most)):
        expected = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{argument} must be {expected}, not {value}")


def check_form(argument: str, value: str, pattern: str, form: str, *, quote: bool = True) -> None:
    if not Token.is_unresolved(value) and not re.fullmatch(pattern, value):
        raise ValueError(f"{argument} must be {form}" + f", not {value!r}" * quote)


def check_variables(names: Iterable[str], refused: Mapping[str, str]) -> None:
    for name in names:
        if reason := _ON_ANY_TARGET.get(name) or refused.get(name):
            raise ValueError(f"{name} cannot be set: {reason}")


def container_variables(
    name: str, own: Mapping[str, str], given: Mapping[str, str] | None, refused: Mapping[str, str]
) -> dict[str, str]:
    """The user's variables win over the construct's own, except those that `refused` gives a reason against."""
    check_form(
        "name", name, r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", "up to 64 letters, digits, dots, underscores and hyphens"
    )
    check_variables(given or {}, refused)
    for pair in own.get("EMBERLET_SECRETS", "").split(","):
        if (variable := pair.partition("=")[0]) in (given or {}):
            raise ValueError(f"{variable} comes from a secret, so it cannot be in environment too")
    if not ((given or {}).get(KEYS_VARIABLE, "unset") or "").replace(",", "").strip():
        raise ValueError("EMBERLET_API_KEYS holds no key, so the server would not start: give one, or leave it out")
    return {"EMBERLET_METRICS_SERVICE": name, **own, **(given or {})}
