"""Refuses at synthesis what AWS would refuse minutes into a deployment. Tokens have no value yet, so they pass."""

import re
from collections.abc import Collection, Mapping

from aws_cdk import Token

_MONITORED = dict.fromkeys(
    ("EMBERLET_METRICS_NAMESPACE", "EMBERLET_METRICS_SERVICE"), "the alarms and the dashboard would see no metrics"
)
LISTENER_VARIABLES = dict.fromkeys(("EMBERLET_HOST", "EMBERLET_PORT"), "requests arrive on port 8080 of every address")


def check_choice(argument: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_range(argument: str, value: float, least: float, most: float | None = None) -> None:
    if not Token.is_unresolved(value) and (value < least or (most is not None and value > most)):
        expected = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{argument} must be {expected}, not {value}")


def check_form(argument: str, value: str, pattern: str, form: str) -> None:
    if not Token.is_unresolved(value) and not re.fullmatch(pattern, value):
        raise ValueError(f"{argument} must be {form}, not {value!r}")


def container_variables(
    name: str, own: Mapping[str, str], given: Mapping[str, str] | None, refused: Mapping[str, str]
) -> dict[str, str]:
    """The user's variables win over the construct's own, except those that `refused` gives a reason against."""
    check_form(
        "name", name, r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", "up to 64 letters, digits, dots, underscores and hyphens"
    )
    for variable in given or {}:
        if reason := _MONITORED.get(variable) or refused.get(variable):
            raise ValueError(f"{variable} cannot be set: {reason}")
    if not ((given or {}).get("EMBERLET_API_KEYS", "unset") or "").replace(",", "").strip():
        raise ValueError("EMBERLET_API_KEYS holds no key, so the server would not start: give one, or leave it out")
    return {"EMBERLET_METRICS_SERVICE": name, **own, **(given or {})}
