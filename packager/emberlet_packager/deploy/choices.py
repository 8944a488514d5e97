"""What flags and files chose for a release. A value that a flag set stays until a flag changes or clears it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from emberlet.core.errors import UsageError, unknown_name
from emberlet.model.config import CONFIG_FILE
from emberlet.settings import flag_of
from emberlet_packager import progress

_TABLES = ("env", "secrets", "parameters")
LASTING = ("platform", "memory_mb", "timeout_seconds", "instance_type", "sagemaker_mode", *_TABLES)

# The flags that only set a parameter of the template.
PARAMETER_FLAGS = {
    "ReadPrefix": "--allow-read",
    "WritePrefix": "--allow-write",
    "PolicyArns": "--policy",
    "SubnetIds": "--subnets",
    "SecurityGroupIds": "--security-groups",
    "Public": "--public",
    "CertificateArn": "--certificate",
    "DomainName": "--domain",
    "CanaryPercent": "--canary",
}

Values = dict[str, Any]  # by the keys in LASTING
_Key = tuple[str, str]  # a table and a name in it, or "" and one of the other keys


@dataclass(frozen=True)
class Choices:
    flags: Values = field(default_factory=dict)
    file: Values = field(default_factory=dict)
    is_inferred: bool = False  # from a stack, which does not say where a value came from: all are under `flags`


def merged(low: Mapping[str, Any], high: Mapping[str, Any]) -> Values:
    """A variable and a secret of one name are one setting."""
    winners = _flat(high)
    variables = {name for table, name in winners if table in ("env", "secrets")}
    others = {key: value for key, value in _flat(low).items() if key[0] == "parameters" or key[1] not in variables}
    return _nested(others | winners)


def carry_over(before: Choices, given: Values, file: Values | None, unset: Sequence[str]) -> tuple[Choices, list[str]]:
    """The next release's choices, and the names of those that were kept. With no `file`, the last one's values stay."""
    if both := given.get("env", {}).keys() & given.get("secrets", {}).keys():
        raise UsageError(f"{min(both)} is given with both --env and --secret")
    kept, new, stated = _flat(before.flags), _flat(given), _flat(before.file if file is None else file)
    if before.is_inferred:
        kept = {key: value for key, value in kept.items() if stated.get(key) != value}
    for name in unset:
        if any(is_named(key, name) for key in new):
            raise UsageError(f"{name} is both set and unset")
        if not any(is_named(key, name) for key in (kept if file is not None else kept | stated)):
            # Not an error, since a script may go on saying it.
            others = [_name(key).removeprefix("--") for key in kept]
            progress.warn(f"--unset changes nothing, since no flag set that: {unknown_name('name', name, others)}")
        kept = {key: value for key, value in kept.items() if not is_named(key, name)}
        if file is None:
            stated = {key: value for key, value in stated.items() if not is_named(key, name)}
    flags = merged(_nested(kept), given)
    kept = {key: value for key, value in _flat(flags).items() if key not in new}
    for key, value in kept.items():
        if file is not None and stated.get(key, value) != value:
            name = _name(key).removeprefix("--")
            progress.warn(f"{name} keeps the value that a flag gave it: for that in {CONFIG_FILE}, pass --unset {name}")
    return Choices(flags, _nested(stated)), [_name(key) for key, value in kept.items() if value not in ("", "false")]


def _name(key: _Key) -> str:
    table, name = key
    return PARAMETER_FLAGS.get(name, name) if table == "parameters" else name if table else flag_of(name)


def is_named(key: _Key, name: str) -> bool:
    return name == _name(key).removeprefix("--") or key == ("parameters", name)


def _flat(values: Mapping[str, Any]) -> dict[_Key, Any]:
    def entries() -> Iterator[tuple[_Key, Any]]:
        for key, value in values.items():
            if key in _TABLES:
                yield from (((key, name), each) for name, each in value.items())
            else:
                yield ("", key), value

    return dict(entries())


def _nested(flat: Mapping[_Key, Any]) -> Values:
    values: Values = {}
    for (table, name), value in flat.items():
        (values.setdefault(table, {}) if table else values)[name] = value
    return values
