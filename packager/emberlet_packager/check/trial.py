"""One run of the model: start it, send each sample, time the samples, stop it."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from emberlet.core.messages import Request
from emberlet.model.config import Sample
from emberlet.settings.parsers import keys
from emberlet_packager import progress
from emberlet_packager.check.diagnosis import SLOW_CALL_FIX, diagnose, slow_start_fix
from emberlet_packager.check.driver import Driver, Refused, Response, Served, Span
from emberlet_packager.check.lambda_driver import LambdaDriver
from emberlet_packager.check.log import Log
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding, failure
from emberlet_packager.check.sandbox import Container, Exited, State, open_sandbox
from emberlet_packager.check.server_driver import ServerDriver
from emberlet_packager.check.targets import INIT_HANDOVER_SECONDS
from emberlet_packager.samples.running import request_for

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
class Trial:
    start: Span | None = None
    rest_of_load: Span | None = None  # on Lambda, what was left for the first call
    first_call: Span | None = None
    phases_ms: dict[str, int] = field(default_factory=dict)
    runs: list[SampleRun] = field(default_factory=list)
    has_loaded: bool = False
    has_samples: bool = False
    usage: State | None = None
    findings: list[Finding] = field(default_factory=list)


def run_trial(container: Container, served: Sequence[Served], options: CheckOptions, scratch: Path) -> Trial:
    log, kind = Log(scratch / "log"), LambdaDriver if options.target == "lambda" else ServerDriver
    trial = Trial(has_samples=any(model.samples for model in served))
    with (
        progress.step(f"Running as {options.rules.title} would"),
        open_sandbox(container, options.rules, scratch / "log") as sandbox,
    ):
        steps = _Steps(trial, options, log)
        try:
            with closing(kind(sandbox, served, options, {**_ALWAYS, **options.environment})) as driver:
                steps.run(driver, served)
        except (Exited, Refused, TimeoutError) as error:
            trial.findings.append(steps.explain(error))
        with suppress(Exited):
            trial.usage = sandbox.state("kill")
    trial.phases_ms = log.phases_ms()
    return trial


class _Steps:
    def __init__(self, trial: Trial, options: CheckOptions, log: Log) -> None:
        self._trial, self._options, self._log = trial, options, log
        self._what, self._mark = "It does not start", 0

    def run(self, driver: Driver, served: Sequence[Served]) -> None:
        trial, limit = self._trial, self._options.rules.request_bytes
        trial.start = driver.start()
        if isinstance(driver, LambdaDriver) and trial.start.seconds > INIT_HANDOVER_SECONDS - _CLOCK_SLACK_SECONDS:
            self._finish_loading(driver)
        trial.has_loaded = True
        for model in served:
            for sample in model.samples:
                name = f"{model.name}/" * (len(served) > 1) + sample.input.name
                request = self._request(sample)
                run = SampleRun(name, model.name, sample, request, driver.request_bytes(model.name, request))
                trial.runs.append(run)
                if not limit or run.request_bytes <= limit:
                    run.response = self._call(driver, run, f"The sample {name} fails")
                    trial.first_call = trial.first_call or (run.response and run.response.span)
        self._time(driver, [run for run in trial.runs if run.response])
        trial.findings += driver.finish()

    def explain(self, error: Exception) -> Finding:
        options = self._options
        if not isinstance(error, TimeoutError):
            logged, traceback = self._log.last_error(self._mark)
            if isinstance(error, Exited) and not logged:
                return diagnose(self._what, str(error), options, output=self._log.tail(self._mark))
            return diagnose(self._what, logged if isinstance(error, Exited) else str(error), options, traceback)
        if self._trial.has_loaded:
            return failure("timeout", f"{self._what}: no answer came in {options.call_seconds:g} s.", SLOW_CALL_FIX)
        allowed = f"{options.rules.title}'s {options.rules.start_seconds:g} s"
        if options.target == "lambda":
            allowed = f"the init phase and the first call's timeout of {options.call_seconds:g} s"
        return failure("slow-start", f"It does not load within {allowed}.", slow_start_fix(options))

    def _finish_loading(self, driver: LambdaDriver) -> None:
        """A load that init did not wait for ends during the first call. A ping tells its time from a sample's."""
        response = driver.ping()
        if response.status in (503, 504):
            raise TimeoutError
        if response.status >= 400:
            raise Refused(response.error)
        self._trial.rest_of_load = response.span

    def _request(self, sample: Sample) -> Request:
        request = request_for(sample)
        with suppress(ValueError, IndexError):
            request.headers["x-api-key"] = keys(self._options.environment.get("EMBERLET_API_KEYS", ""))[0]
        return request

    def _call(self, driver: Driver, run: SampleRun, what: str) -> Response | None:
        self._what, self._mark = what, self._log.mark()
        response = driver.call(run.model, run.request)
        if response.status < 400:
            return response
        traceback = self._log.last_error(self._mark)[1]
        self._trial.findings.append(diagnose(what, response.error, self._options, traceback))
        return None

    def _time(self, driver: Driver, runs: list[SampleRun]) -> None:
        deadline = time.monotonic() + _TIMING_SECONDS
        for _ in range(_MOST_ROUNDS):
            for run in runs:
                if not (response := self._call(driver, run, f"The sample {run.name} fails when it is sent again")):
                    return
                run.spans.append(response.span)
            if time.monotonic() > deadline:
                return
