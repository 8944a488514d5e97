"""What a check found. The field names are the keys of `--json`."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from emberlet_packager.check.options import CheckOptions
from emberlet_packager.hooks import describe_engine
from emberlet_packager.targets import RULES

_WIDTH = 110


@dataclass(frozen=True)
class Finding:
    level: Literal["failure", "warning"]
    code: str
    message: str
    fix: str


def failure(code: str, message: str, fix: str) -> Finding:
    return Finding("failure", code, message, fix)


def warning(code: str, message: str, fix: str) -> Finding:
    return Finding("warning", code, message, fix)


@dataclass(frozen=True)
class StartUp:
    measured_ms: int
    phases_ms: dict[str, int]
    estimated_ms: int | None  # with Lambda's CPU share


@dataclass(frozen=True)
class SampleResult:
    name: str
    outcome: Literal["matches", "differs", "answered", "failed"]
    request_bytes: int
    reply_bytes: int | None = None
    latency_ms: float | None = None
    cpu_ms: float | None = None
    estimated_ms: float | None = None  # with Lambda's CPU share


@dataclass(frozen=True)
class Limits:
    start_up_seconds: float
    timeout_seconds: float
    request_bytes: int | None
    reply_bytes: int | None


@dataclass(kw_only=True)
class Report:
    subject: str
    target: str
    sagemaker_mode: str | None
    limits: Limits
    findings: list[Finding]
    engine: str | None = None  # if Emberlet itself runs the model's file
    compiled_from: str | None = None
    start_up: StartUp | None = None
    peak_memory_mb: int | None = None
    memory_mb: int  # the size that was checked
    suggested_memory_mb: int
    samples: list[SampleResult] = field(default_factory=list)
    cost_per_million_usd: float | None = None

    @classmethod
    def unmeasured(cls, subject: str, options: CheckOptions, findings: list[Finding]) -> "Report":
        rules = options.rules
        usual_mb = rules.suggested_sizes_mb[0]
        return cls(
            subject=subject,
            target=options.target,
            sagemaker_mode=options.mode,
            limits=Limits(rules.start_seconds, options.call_seconds, rules.request_bytes, rules.reply_bytes),
            findings=findings,
            memory_mb=options.memory_mb or usual_mb,
            suggested_memory_mb=usual_mb,
        )

    @property
    def failed(self) -> bool:
        return any(finding.level == "failure" for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        return {"failed": self.failed, **asdict(self)}

    def as_text(self) -> str:
        title = RULES[self.sagemaker_mode or self.target].title
        figures = "\n".join(f"  {label:10}{text}" for label, text in self._figures())
        findings = sorted(self.findings, key=lambda finding: finding.level)
        parts = [f"{self.subject} on {title}", figures, *map(_describe, findings), self._verdict()]
        return "\n\n".join(filter(None, parts))

    def _figures(self) -> Iterator[tuple[str, str]]:
        def there(milliseconds: float | None) -> str:
            return "" if milliseconds is None else f", about {duration(milliseconds / 1000)} at {self.memory_mb} MB"

        if self.engine:
            yield "Engine", describe_engine(self.engine, self.compiled_from)
        if start := self.start_up:
            limit = f"limit {self.limits.start_up_seconds:g} s"
            yield "Start-up", f"{duration(start.measured_ms / 1000)} here{there(start.estimated_ms)} ({limit})"
            if start.phases_ms:
                yield "", ", ".join(f"{phase} {duration(spent / 1000)}" for phase, spent in start.phases_ms.items())
        if self.peak_memory_mb is not None:
            chosen = f" of {self.memory_mb} MB" * (self.memory_mb != self.suggested_memory_mb)
            yield "Memory", f"peak {self.peak_memory_mb} MB{chosen}; suggested size {self.suggested_memory_mb} MB"
        for sample in self.samples:
            yield "Sample", f"{sample.name}: {_OUTCOMES[sample.outcome]}"
            if sample.latency_ms is not None:
                cpu = "" if sample.cpu_ms is None else f" with {duration(sample.cpu_ms / 1000)} of CPU"
                limit = f"limit {self.limits.timeout_seconds:g} s"
                yield "", f"{duration(sample.latency_ms / 1000)} here{cpu}{there(sample.estimated_ms)} ({limit})"
            sides = (
                ("request", sample.request_bytes, self.limits.request_bytes),
                ("reply", sample.reply_bytes, self.limits.reply_bytes),
            )
            yield "", ", ".join(_against(side, used, most) for side, used, most in sides if used is not None)
        if self.cost_per_million_usd is not None:
            yield "Cost", f"about ${self.cost_per_million_usd:,.2f} a million warm requests at {self.memory_mb} MB"

    def _verdict(self) -> str:
        levels = [finding.level for finding in self.findings]
        counts = [f"{n} {level}{'s' * (n > 1)}" for level in ("failure", "warning") if (n := levels.count(level))]
        outcome = "Failed" if self.failed else "Passed" if self.start_up else "Not run, but passed the static checks"
        return outcome + (f" with {' and '.join(counts)}." if counts else ".")


_OUTCOMES = {
    "matches": "matches the expected answer",
    "differs": "differs from the expected answer",
    "answered": "answered, with no expected answer to compare",
    "failed": "failed",
}


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{round(seconds * 1000, 1 if seconds < 0.01 else 0):g} ms"


def size(size_bytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes} B"


def _against(side: str, used: int, most: int | None) -> str:
    return f"{side} {size(used)}" + (f" of {size(most)}" if most else "")


def _describe(finding: Finding) -> str:
    def wrapped(label: str, text: str) -> str:
        first, *rest = text.splitlines()
        lines = textwrap.wrap(first, _WIDTH - 9, break_long_words=False, break_on_hyphens=False)
        return f"{label:>8} " + f"\n{'':9}".join([*lines, *rest])

    return f"{wrapped(f'{finding.level}:', finding.message)}\n{wrapped('fix:', finding.fix)}"
