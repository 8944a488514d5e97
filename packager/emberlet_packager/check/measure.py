"""One run of the model: start it, send each sample, time the samples, stop it."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from emberlet.core.messages import Request
from emberlet.model.config import Sample
from emberlet.model.hints import system_package_advice
from emberlet.settings.parsers import keys
from emberlet_packager import progress
from emberlet_packager.check.diagnosis import SLOW_CALL_FIX, diagnose, slow_start_fix
from emberlet_packager.check.emulator import Response, RuntimeFailure, ServedModel, Span
from emberlet_packager.check.lambda_emulator import LambdaEmulator
from emberlet_packager.check.log import Log
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding, failure, warning
from emberlet_packager.check.sandbox import Container, Exited, State, open_sandbox
from emberlet_packager.check.server_emulator import ServerEmulator
from emberlet_packager.samples.running import request_for
from emberlet_packager.targets import INIT_HANDOVER_SECONDS

Emulator = LambdaEmulator | ServerEmulator

_MOST_ROUNDS, _TIMING_SECONDS = 20, 2
_CLOCK_SLACK_SECONDS = 0.1  # the handler knows its own age only roughly
# The checker's own credentials and instance are none of the model's business.
_ALWAYS = {"AWS_EC2_METADATA_DISABLED": "true", "LANG": "C.UTF-8"}


@dataclass
class SampleRun:
    name: str
    model: str
    sample: Sample
    request: Request
    request_bytes: int
    response: Response | None = None  # the first, if it was good
    spans: list[Span] = field(default_factory=list)  # of the later calls


@dataclass
class Measurements:
    start: Span | None = None
    rest_of_load: Span | None = None  # on Lambda, what was left for the first call
    first_call: Span | None = None
    phases_ms: dict[str, int] = field(default_factory=dict)
    runs: list[SampleRun] = field(default_factory=list)
    has_loaded: bool = False
    has_samples: bool = False
    usage: State | None = None
    findings: list[Finding] = field(default_factory=list)


def measure(container: Container, served: Sequence[ServedModel], options: CheckOptions, scratch: Path) -> Measurements:
    log = Log(scratch / "log")
    kind: type[Emulator] = LambdaEmulator if options.target == "lambda" else ServerEmulator
    measured = Measurements(has_samples=any(model.samples for model in served))
    with (
        progress.step(f"Running as {options.rules.title} would"),
        open_sandbox(container, options.rules, scratch / "log") as sandbox,
    ):
        runner = _Runner(measured, options, log)
        try:
            with closing(kind(sandbox, served, options, {**_ALWAYS, **options.variables})) as emulator:
                runner.run(emulator, served)
        except (Exited, RuntimeFailure, TimeoutError) as error:
            measured.findings.append(runner.explain(error))
        with suppress(Exited):
            measured.usage = sandbox.state("kill")
    measured.phases_ms = log.phases_ms()
    measured.findings += (warning("missing-program", problem, fix) for problem, fix in log.absent_packages())
    for program in log.absent_programs():
        if not any(f"the program {program}." in finding.fix for finding in measured.findings):
            message = f"The model tried to run {program}, which its image lacks, so its answers may be wrong."
            measured.findings.append(warning("missing-program", message, system_package_advice(program)))
    return measured


class _Runner:
    def __init__(self, measured: Measurements, options: CheckOptions, log: Log) -> None:
        self._measured, self._options, self._log = measured, options, log
        self._what, self._mark = "It does not start", 0

    def run(self, emulator: Emulator, served: Sequence[ServedModel]) -> None:
        measured, limit = self._measured, self._options.rules.request_bytes
        measured.start = emulator.start()
        was_cut_short = measured.start.seconds > INIT_HANDOVER_SECONDS - _CLOCK_SLACK_SECONDS
        if isinstance(emulator, LambdaEmulator) and was_cut_short:
            self._finish_loading(emulator)
        measured.has_loaded = True
        for model in served:
            for sample in model.samples:
                name = f"{model.name}/" * (len(served) > 1) + sample.input.name
                request = self._request(sample)
                run = SampleRun(name, model.name, sample, request, emulator.request_bytes(model.name, request))
                measured.runs.append(run)
                if not limit or run.request_bytes <= limit:
                    run.response = self._call(emulator, run, f"The sample {name} fails")
                    measured.first_call = measured.first_call or (run.response and run.response.span)
        self._time(emulator, [run for run in measured.runs if run.response])
        measured.findings += emulator.finish()

    def explain(self, error: Exception) -> Finding:
        options = self._options
        if not isinstance(error, TimeoutError):
            logged, traceback = self._log.last_error(self._mark)
            if isinstance(error, Exited) and not logged:
                return diagnose(self._what, str(error), options, output=self._log.tail(self._mark))
            return diagnose(self._what, logged if isinstance(error, Exited) else str(error), options, traceback)
        if self._measured.has_loaded:
            return failure("timeout", f"{self._what}: no answer came in {options.call_seconds:g} s.", SLOW_CALL_FIX)
        allowed = f"{options.rules.title}'s {options.rules.start_seconds:g} s"
        if options.target == "lambda":
            allowed = f"the init phase and the first call's timeout of {options.call_seconds:g} s"
        return failure("slow-start", f"It does not load within {allowed}.", slow_start_fix(options))

    def _finish_loading(self, emulator: LambdaEmulator) -> None:
        """A load that init did not wait for ends during the first call. A ping tells its time from a sample's."""
        response = emulator.ping()
        if response.status in (503, 504):
            raise TimeoutError
        if response.status >= 400:
            raise RuntimeFailure(response.error)
        self._measured.rest_of_load = response.span

    def _request(self, sample: Sample) -> Request:
        request = request_for(sample)
        with suppress(ValueError, IndexError):
            request.headers["x-api-key"] = keys(self._options.variables.get("EMBERLET_API_KEYS", ""))[0]
        return request

    def _call(self, emulator: Emulator, run: SampleRun, what: str) -> Response | None:
        self._what, self._mark = what, self._log.mark()
        response = emulator.call(run.model, run.request)
        if response.status < 400:
            return response
        traceback = self._log.last_error(self._mark)[1]
        self._measured.findings.append(diagnose(what, response.error, self._options, traceback))
        return None

    def _time(self, emulator: Emulator, runs: list[SampleRun]) -> None:
        deadline = time.monotonic() + _TIMING_SECONDS
        for _ in range(_MOST_ROUNDS):
            for run in runs:
                if not (response := self._call(emulator, run, f"The sample {run.name} fails when it is sent again")):
                    return
                run.spans.append(response.span)
            if time.monotonic() > deadline:
                return
