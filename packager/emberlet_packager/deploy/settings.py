"""A deployment's settings: flags, then the flags of earlier releases, then `[deploy.TARGET]` in emberlet.toml."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import botocore.session

from emberlet.core.errors import ModelError, UsageError, brief, unknown_name
from emberlet.model.config import CONFIG_FILE, check_keys
from emberlet.settings import KEYS_VARIABLE, flag_of
from emberlet_packager.deploy.choices import LASTING, Choices, carry_over, merged
from emberlet_packager.targets import SAGEMAKER_MODES, TARGETS

KEYS: dict[str, type] = {
    "name": str,
    "region": str,
    "profile": str,
    "memory_mb": int,
    "timeout_seconds": int,
    "instance_type": str,
    "sagemaker_mode": str,
    "image": str,
    "env": dict,
    "parameters": dict,
}

_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_LONGEST_NAME = 32
_BEFORE_CUDA_13 = ("ml.g3", "ml.p2", "ml.p3")

Tables = Mapping[str, Mapping[str, Any]]  # the `deploy` table of each model's config, by the model's name


class Place(NamedTuple):
    name: str
    region: str | None = None
    profile: str | None = None


@dataclass(frozen=True)
class DeploySettings:
    target: str
    name: str
    platform: str | None = None
    memory_mb: int | None = None
    timeout_seconds: int | None = None
    instance_type: str | None = None
    sagemaker_mode: str | None = None  # always set for SageMaker
    image: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    parameters: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)  # their ARNs
    choices: Choices = field(default_factory=Choices)  # where those came from
    kept: Sequence[str] = ()  # the names of those that only an earlier flag set
    unset: Sequence[str] = ()

    @property
    def is_sized_by_memory(self) -> bool:
        return self.sagemaker_mode in (None, "serverless")

    @property
    def has_gpu(self) -> bool:
        return (self.instance_type or "").startswith(("ml.g", "ml.p"))

    @property
    def instance_platform(self) -> str | None:
        """On SageMaker the instance type decides it: a `g` after the generation means Graviton."""
        is_graviton = re.match(r"ml\.[a-z]+\d+g", self.instance_type or "")
        return None if self.target != "sagemaker" else "linux/arm64" if is_graviton else "linux/amd64"


def stack_name(name: str, target: str) -> str:
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise UsageError(
            f"{brief(name)} cannot name a deployment: give a name of up to {_LONGEST_NAME} lower-case letters and "
            "digits, with single hyphens between"
        )
    return f"emberlet-{name}-{target}"


def name_for(model_name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", model_name.lower()))


def read_place(target: str, flags: Mapping[str, Any], tables: Tables) -> Place:
    """`flags` has None for what was not given."""
    chosen = _from_files(target, flags, tables, Place._fields) | _given(flags, Place._fields)
    if "name" not in chosen:
        if len(tables) != 1:
            raise UsageError(f"with {'several models' if tables else 'no MODEL'}, --name is needed")
        [model_name] = tables
        chosen["name"] = name_for(model_name)
    stack_name(chosen["name"], target)
    return Place(**chosen)


def read_deploy_settings(
    target: str,
    flags: Mapping[str, Any],
    tables: Tables,
    before: Choices | None = None,
    implied: Mapping[str, Any] | None = None,
) -> DeploySettings:
    """`before` is the live release's choices. `implied` is what an old server's config says."""
    place, given = read_place(target, flags, tables), _given(flags, LASTING)
    unset = [name.removeprefix("--") for name in flags.get("unset") or ()]
    if given.get("env", {}).get(KEYS_VARIABLE) == "":  # a server would refuse that, so it is left out
        if before is None:
            raise UsageError(
                f"--env {KEYS_VARIABLE}= holds no key, and a new stack has none to remove: give a key, or leave the "
                "flag off"
            )
        given["env"] = {name: value for name, value in given["env"].items() if name != KEYS_VARIABLE}
        unset += [KEYS_VARIABLE] * (KEYS_VARIABLE in before.flags.get("env", ()))
    before, has_files = before or Choices(), bool(tables or implied)
    file = _from_files(target, merged(before.flags, given), tables, LASTING) | dict(implied or {})
    choices, kept = carry_over(before, given, file if has_files else None, unset)
    chosen = merged(choices.file, choices.flags)
    if target == "sagemaker":
        chosen.setdefault("sagemaker_mode", SAGEMAKER_MODES[0])
    image = flags["image"] or _from_files(target, flags, tables, ["image"]).get("image")
    settings = DeploySettings(target, place.name, image=image, choices=choices, kept=kept, unset=unset, **chosen)
    _check_fit(settings)
    return settings


def _given(flags: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: flags[key] for key in keys if flags.get(key) not in (None, {})}


def _from_files(target: str, flags: Mapping[str, Any], tables: Tables, keys: Iterable[str]) -> dict[str, Any]:
    """Among several models, `name` and `image` are those of one's deployment alone, which this must not replace."""

    def joined(parts: list[dict[str, Any]], given: Mapping[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in (item for part in parts for item in part.items()):
            if type(value) is dict:
                found[key] = joined([part.get(key, {}) for part in parts], given.get(key) or {})
            elif found.setdefault(key, value) != value and given.get(key) is None:
                raise UsageError(f"the models differ on {key} under [deploy.{target}]: give it as a flag")
        return found

    wanted = [key for key in keys if len(tables) == 1 or key not in ("name", "image")]
    return joined([_given(_stored(table).get(target, {}), wanted) for table in tables.values()], flags)


def _check_fit(settings: DeploySettings) -> None:
    mode = settings.sagemaker_mode
    for key in ("instance_type", "sagemaker_mode"):
        if settings.target != "sagemaker" and getattr(settings, key):
            raise UsageError(f"{flag_of(key)} is for --target sagemaker")
    if mode not in (None, *SAGEMAKER_MODES):
        raise UsageError(unknown_name("SageMaker mode", mode, SAGEMAKER_MODES))
    if mode == "serverless" and settings.instance_type:
        raise UsageError("a serverless endpoint has no --instance-type: size it with --memory-mb")
    if settings.memory_mb is not None and not settings.is_sized_by_memory:
        raise UsageError(f"a {mode} endpoint has no --memory-mb: size it with --instance-type")
    if (kind := settings.instance_type) and kind.startswith(_BEFORE_CUDA_13):
        raise UsageError(f"the GPU of {kind} is too old for CUDA 13: choose ml.g4dn, ml.g5 or later")
    if kind and kind not in (known := _instance_types()):
        raise UsageError(f"{unknown_name('instance type', kind, known)} If it is a new one, upgrade boto3.")
    if settings.platform and settings.instance_platform not in (None, settings.platform):
        raise UsageError(f"--platform is {settings.platform}, and this endpoint runs {settings.instance_platform}")
    if mode == "multi-model" and settings.has_gpu:
        raise UsageError("SageMaker runs its multi-model endpoints' own images on CPU instances only")


def _instance_types() -> list[str]:
    shape = botocore.session.Session().get_service_model("sagemaker").shape_for("ProductionVariantInstanceType")
    return list(shape.enum)


def _stored(tables: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Every target's table is checked, so that a typing error is found on the first deployment."""
    place = "deploy"
    try:
        check_keys(tables, dict.fromkeys(TARGETS, dict))
        found = {}
        for target, table in tables.items():
            place = f"deploy.{target}"
            check_keys(table, KEYS)
            found[target] = table | {key: _texts(table.get(key, {})) for key in ("env", "parameters")}
            if KEYS_VARIABLE in found[target]["env"]:
                raise ModelError(f"this file goes into the image, so pass {KEYS_VARIABLE} with --secret or --env")
    except ModelError as error:
        raise ModelError(f"[{place}] in {CONFIG_FILE}: {error}") from None
    return found


def _texts(table: Mapping[str, Any]) -> dict[str, str]:
    def text(name: str, value: Any) -> str:
        if isinstance(value, list):
            return ",".join(text(name, item) for item in value)
        if not isinstance(value, str | int | float):
            raise ModelError(f"{name} must be a string, a number, true or false, not {brief(value)}")
        return str(value).lower() if isinstance(value, bool) else str(value)

    texts = {name: text(name, value) for name, value in table.items()}
    for name, value in texts.items():
        if "{{resolve:" in value:  # it cannot be escaped, and this file may have come with someone else's model
            raise ModelError(f"{name} would have CloudFormation read a secret of your account: pass it as a flag")
    return texts
