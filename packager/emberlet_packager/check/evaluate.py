"""Compares a run's measurements with the target's limits."""

import math
from collections.abc import Iterator
from typing import Literal

from emberlet_packager.check import estimates
from emberlet_packager.check.diagnosis import LARGE_REPLY_FIX, slow_start_fix
from emberlet_packager.check.measure import Measurements, SampleRun
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding, Report, SampleResult, StartUp, duration, failure, size, warning
from emberlet_packager.samples.comparison import first_difference
from emberlet_packager.samples.running import Answer
from emberlet_packager.targets import INIT_HANDOVER_SECONDS, MEBIBYTE

_CLOSE = 0.8  # of a limit
_LARGE_REQUEST_FIX = LARGE_REPLY_FIX.replace("Return less for", "Send less in")


def evaluate(subject: str, measured: Measurements, options: CheckOptions, earlier: list[Finding]) -> Report:
    report = Report.unmeasured(subject, options, [*earlier, *measured.findings])
    if not measured.has_loaded:
        return report  # the figures would mislead
    if not measured.has_samples:
        message = "There is no sample, so no prediction was tried, and the memory is only that of loading."
        report.findings.append(
            warning("no-sample", message, "Pass --sample FILE, or add [[samples]] to emberlet.toml.")
        )

    _size_memory(report, measured, options)
    _time_start(report, measured, options)
    for run in measured.runs:
        report.samples.append(_evaluate_sample(report, run, options))
    if seconds := [sample.estimated_ms / 1000 for sample in report.samples if sample.estimated_ms is not None]:
        report.cost_per_million_usd = round(estimates.cost_per_million(seconds, report.memory_mb, options), 4)
    return report


def _size_memory(report: Report, measured: Measurements, options: CheckOptions) -> None:
    if not measured.usage:
        return
    rules = options.rules
    report.peak_memory_mb = peak = math.ceil(measured.usage.memory_bytes / MEBIBYTE)
    cold_start = [span for span in (measured.start, measured.rest_of_load, measured.first_call) if span]
    calls = [estimates.typical(run.spans) for run in measured.runs if run.spans]
    report.suggested_memory_mb = suggested = estimates.suggest_memory_mb(peak, cold_start, calls, options)
    report.memory_mb = options.memory_mb or suggested
    if peak > report.memory_mb * _CLOSE:
        fix = f"Use --memory-mb {suggested}."
        if suggested <= report.memory_mb or peak > suggested:
            fix = f"{rules.title} has no larger size: make the model smaller, or use a target that runs on more."
        level = failure if peak > report.memory_mb else warning
        report.findings.append(level("memory", f"It needs {peak} MB at its peak, and has {report.memory_mb} MB.", fix))
    if rules.temp_bytes and measured.usage.temp_bytes > rules.temp_bytes:
        message = (
            f"It puts {size(measured.usage.temp_bytes)} in /tmp, and {rules.title} gives {size(rules.temp_bytes)}."
        )
        report.findings.append(failure("temp-size", message, "Ship those files in the model's folder, or write less."))


def _time_start(report: Report, measured: Measurements, options: CheckOptions) -> None:
    assert measured.start is not None
    spans = [span for span in (measured.start, measured.rest_of_load) if span]
    total = sum(span.seconds for span in spans)
    phases = dict(measured.phases_ms)
    if options.mode == "multi-model" and phases:  # the server is ready before it is given a model
        phases["load"] = max(0, round(total * 1000) - sum(spent for name, spent in phases.items() if name != "load"))
    if options.target != "lambda":
        report.start_up = StartUp(round(total * 1000), phases, None)
        return

    load = sum(estimates.on_lambda(span, report.memory_mb) for span in spans)
    report.start_up = StartUp(round(total * 1000), phases, round(load * 1000))
    if load <= INIT_HANDOVER_SECONDS or options.starts_ahead:
        return
    prediction = estimates.on_lambda(measured.first_call, report.memory_mb) if measured.first_call else 0
    first_call = load - INIT_HANDOVER_SECONDS + prediction
    waited = load + prediction
    message = f"At {report.memory_mb} MB it takes about {duration(load)} to load, which is more than init waits for."
    if measured.start.seconds > options.rules.start_seconds:
        first_call, waited = waited, waited + options.rules.start_seconds
        message += " It also keeps init from ending, so Lambda starts it again."
    if first_call > options.call_seconds:
        message += f" The first call would take {duration(first_call)}, past the timeout of {options.call_seconds:g} s."
        report.findings.append(failure("slow-start", message, slow_start_fix(options)))
    else:
        message += (
            f" The first caller of each new instance waits about {duration(waited)}, of which {duration(first_call)} "
            f"counts against the timeout of {options.call_seconds:g} s."
        )
        report.findings.append(warning("slow-start", message, slow_start_fix(options)))


def _evaluate_sample(report: Report, run: SampleRun, options: CheckOptions) -> SampleResult:
    report.findings += _payloads(run, options)
    if not run.response:
        return SampleResult(run.name, "failed", run.request_bytes)

    outcome: Literal["matches", "differs", "answered"] = "answered"
    if expect := run.sample.expect:
        answer = Answer(run.response.body, run.response.content_type)
        difference = first_difference(answer, expect.read_bytes(), run.sample.tolerance)
        outcome = "differs" if difference else "matches"
        if difference:
            message = (
                f"The sample {run.name} does not match {expect.name}: {difference} "
                f"(tolerance {run.sample.tolerance:g})."
            )
            fix = "If the new answer is right, save it with `emberlet pack --record`."
            report.findings.append(failure("wrong-answer", message, fix))

    span = estimates.typical(run.spans or [run.response.span])
    estimate = estimates.on_lambda(span, report.memory_mb) if options.target == "lambda" else None
    slowest = estimate or span.seconds
    if estimate:  # a sample's first call may do work that the later ones do not
        slowest = max(estimate, estimates.on_lambda(run.response.span, report.memory_mb))
    if slowest > options.call_seconds * _CLOSE:
        level = failure if slowest > options.call_seconds else warning
        where = f" at {report.memory_mb} MB" if estimate else ""
        message = f"{run.name} takes about {duration(slowest)}{where}, and the timeout is {options.call_seconds:g} s."
        fix = "Raise --timeout-seconds" + (", or --memory-mb, which brings more CPU." if estimate else ".")
        report.findings.append(level("timeout", message, fix))
    times = (None if seconds is None else round(seconds * 1000, 2) for seconds in (*span, estimate))
    return SampleResult(run.name, outcome, run.request_bytes, run.response.size_bytes, *times)


def _payloads(run: SampleRun, options: CheckOptions) -> Iterator[Finding]:
    rules = options.rules
    sides = (
        ("request", run.request_bytes, rules.request_bytes, _LARGE_REQUEST_FIX),
        ("reply", run.response.size_bytes if run.response else 0, rules.reply_bytes, LARGE_REPLY_FIX),
    )
    for side, used, most, fix in sides:
        if most and used > most * _CLOSE:
            counted = " as Lambda encodes it" * (options.target == "lambda")
            message = f"The {side} of {run.name} is {used:,} bytes{counted}, and {rules.title} takes at most {most:,}."
            yield (failure if used > most else warning)(f"{side}-size", message, fix)
