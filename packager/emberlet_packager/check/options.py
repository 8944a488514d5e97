"""The deployment that a check stands in for."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from emberlet.core.errors import UsageError, unknown_name
from emberlet_packager.image.options import ServerConfig
from emberlet_packager.targets import RULES, SAGEMAKER_MODES, TARGETS, Rules

_SECRETS, _MADE_UP = "EMBERLET_SECRETS", "made-up-by-emberlet-check"
_LEAST_AHEAD_SECONDS = 130  # for an init that no caller waits for


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """Raises UsageError for a value that the target does not take."""

    target: str
    sagemaker_mode: str | None = None  # real-time, if the target is SageMaker; otherwise ignored
    memory_mb: int | None = None  # the suggested size
    timeout_seconds: float | None = None  # the target's default
    environment: Mapping[str, str] = field(default_factory=dict)
    secrets: Collection[str] = ()  # the names of the variables that the deployment will read from AWS
    stand_ins: Mapping[str, str] = field(default_factory=dict, repr=False)
    server_config: ServerConfig = ServerConfig()  # that the image will have
    start_seconds: float | None = None  # the target's default
    starts_ahead: bool = False  # on Lambda: with SnapStart or provisioned concurrency
    default_base: bool = True  # whether the image will be built on the default base, whose Python is known
    price_per_gb_second: float = 0.0000166667  # US dollars, for x86 in us-east-1
    price_per_million_requests: float = 0.20

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise UsageError(unknown_name("target", self.target, TARGETS))
        if self.sagemaker_mode not in (None, *SAGEMAKER_MODES):
            raise UsageError(unknown_name("SageMaker mode", self.sagemaker_mode, SAGEMAKER_MODES))
        rules = self.rules
        if self.memory_mb is not None and self.memory_mb not in rules.memory_sizes_mb:
            raise UsageError(f"--memory-mb for {rules.title} must be {rules.sizes_in_words}, not {self.memory_mb}")
        if not 1 <= self.call_seconds <= rules.most_timeout_seconds:
            raise UsageError(
                f"--timeout-seconds for {rules.title} must be from 1 to {rules.most_timeout_seconds:g}, "
                f"not {self.call_seconds:g}"
            )
        for name in ("price_per_gb_second", "price_per_million_requests"):
            if not 0 <= getattr(self, name) < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be 0 or more, not {getattr(self, name):g}")

    @property
    def made_up(self) -> list[str]:
        """The secrets that have no stand-in."""
        listed = re.findall(r"(\w+)\s*=", self.environment.get(_SECRETS, ""))
        return sorted({*self.secrets, *listed} - self.stand_ins.keys())

    @property
    def variables(self) -> dict[str, str]:
        """What the model's process is given. It reads no secret from AWS."""
        given = {name: value for name, value in self.environment.items() if name != _SECRETS}
        return {**given, **dict.fromkeys(self.made_up, _MADE_UP), **self.stand_ins}

    @property
    def mode(self) -> str | None:
        return (self.sagemaker_mode or SAGEMAKER_MODES[0]) if self.target == "sagemaker" else None

    @property
    def rules(self) -> Rules:
        rules = RULES[self.mode or self.target]
        if self.starts_ahead:
            return replace(rules, start_seconds=max(_LEAST_AHEAD_SECONDS, self.timeout_seconds or 0))
        return rules if self.start_seconds is None else replace(rules, start_seconds=self.start_seconds)

    @property
    def call_seconds(self) -> float:
        return self.rules.timeout_seconds if self.timeout_seconds is None else self.timeout_seconds
