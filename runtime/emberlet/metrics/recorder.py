"""Gathers metrics in memory and passes them on: on a timer on a server, or after each Lambda invocation."""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from emberlet.core import registry
from emberlet.core.console import drain_streams
from emberlet.core.logs import log
from emberlet.core.machine import Machine
from emberlet.core.messages import Measurement
from emberlet.metrics.report import Identity
from emberlet.metrics.sink_buffer import SEND_EARLY_AT, SinkBuffer
from emberlet.metrics.system import SystemSampler
from emberlet.metrics.tally import Prediction, Tallies, as_milliseconds
from emberlet.metrics.totals import Totals
from emberlet.model.specs import is_multi_model_endpoint
from emberlet.settings import Settings

if TYPE_CHECKING:
    from emberlet.core.messages import Reply

_FLUSH_SECONDS = 1
_CLOSE_SECONDS = 4


class Recorder:
    """Every method may be called from any thread."""

    def __init__(self, settings: Settings, machine: Machine) -> None:
        self._settings = settings
        self._machine = machine
        self._interval = settings.metrics_interval_seconds
        self._open_sinks()
        self._tallies = Tallies()
        self._predictions = defaultdict[str | None, list[Prediction]](list)
        self._values_held = 0
        self._totals = Totals()
        self._lock = threading.Lock()  # of the tallies: the only one that a request takes
        self._collecting = threading.Lock()
        self._sending = threading.Lock()
        self._scraping = threading.Lock()
        self._wake = threading.Event()
        self._timer: threading.Thread | None = None
        self._closed = False

    def count(self, name: str) -> None:
        with self._lock:
            self._tallies[None].count(name, 1)

    def record_load(self, model: str, seconds: float) -> None:
        with self._lock:
            self._tallies[model].values("LoadTime").extend(as_milliseconds([seconds]))

    def record_custom(self, model: str, measurements: Iterable[Measurement]) -> None:
        with self._lock:
            self._tallies[model].add(measurements)

    def record_prediction(self, model: str | None, reply: "Reply", seconds: float) -> None:
        """`model` is None when the request found none."""
        prediction = reply.status, seconds, reply.queue_seconds, *reply.step_seconds
        with self._lock:
            self._predictions[model].append(prediction)
            self._values_held += len(prediction)
            if reply.metrics:
                self._tallies[model].add(reply.metrics)
                self._values_held += len(reply.metrics)
        if self._values_held >= SEND_EARLY_AT:
            self._wake.set()

    def forget(self, model: str) -> None:
        """Takes a model that has gone out of the Prometheus text. The sinks still get all that it recorded."""
        with self._collecting:
            self._hold(self._collect())
            self._totals.forget(model)

    def prometheus_text(self) -> bytes:
        """Everything up to now. It reads /proc and grows with the models, so keep it off the event loop."""
        from emberlet.metrics.prometheus import render

        with self._scraping:
            with self._collecting:
                self._hold(self._collect())
                totals = self._totals.snapshot()
            return render(totals, self._scrape_sampler.sample())

    def start_timer(self) -> None:
        for buffer in self._buffers:
            buffer.start()
        self._timer = threading.Thread(target=self._run_timer, name="emberlet-metrics", daemon=True)
        self._timer.start()

    def flush(self) -> None:
        """For a process that is about to be frozen. Waits for console sinks, and only starts the others."""
        self._send()
        for buffer in self._buffers:
            if buffer.sink.is_console and not buffer.is_direct:
                buffer.wait(_FLUSH_SECONDS)
        drain_streams()

    def reopen(self) -> None:
        """For a process restored from a snapshot: its host, connections and clocks are not the ones that it knew."""
        with self._sending, self._collecting:
            for buffer in self._buffers:
                buffer.close()
            self._open_sinks()

    def close(self) -> None:
        """Writes what is left, without waiting long for a sink that is stuck."""
        if self._closed:
            return
        self._closed = True
        self._wake.set()
        # Left to the timer, since a garbage collection may call this on a thread that holds one of the locks.
        if not self._timer:
            self._finish()
        elif self._timer is not threading.current_thread():
            self._timer.join(_CLOSE_SECONDS + 1)

    def _open_sinks(self) -> None:
        settings = self._settings
        service = settings.metrics_service or os.environ.get("AWS_LAMBDA_FUNCTION_NAME") or "emberlet"
        by_model = not is_multi_model_endpoint()  # its names are opaque and countless, and each would be billed
        identity = Identity(
            settings.metrics_namespace, service, _host_name(), settings.metrics_host_dimension, by_model
        )
        names = settings.metrics_write_to or ("log" if sys.stdout.isatty() else "emf",)
        chosen = [name for name in dict.fromkeys(names) if name != "none"]
        if {"emf", "cloudwatch"} <= set(chosen) and os.environ.get("AWS_EXECUTION_ENV"):  # Lambda or ECS
            log.warning("The cloudwatch sink is left off: emf reaches CloudWatch here, so all would be counted twice")
            chosen.remove("cloudwatch")
        self._buffers = [SinkBuffer(name, registry.load(registry.SINKS[name]).open_sink(identity)) for name in chosen]
        self._interval_end = time.monotonic() + self._interval
        # Each measures CPU since its own last sample.
        self._sink_sampler, self._scrape_sampler = SystemSampler(self._machine), SystemSampler(self._machine)
        self._has_sampled = False

    def _finish(self) -> None:
        self._send(is_last=True)
        deadline = time.monotonic() + _CLOSE_SECONDS
        for buffer in self._buffers:
            buffer.close()
            if not buffer.wait(deadline - time.monotonic()):
                log.warning("The metric sink %s did not finish in time, so its last metrics are lost", buffer.name)

    def _collect(self) -> Tallies:
        """Takes what requests have recorded, and adds it to the totals. The caller holds `_collecting`."""
        with self._lock:
            tallies, self._tallies, self._values_held = self._tallies, Tallies(), 0
            by_model, self._predictions = self._predictions, defaultdict(list)
        if tallies:
            self._totals.add(tallies)
        for model, predictions in by_model.items():
            self._totals.add_predictions(model, predictions)
            if self._buffers:
                tallies[model].add_predictions(predictions)
        return tallies

    def _hold(self, tallies: Tallies) -> None:
        for buffer in self._buffers:
            buffer.add(tallies)

    def _send(self, *, is_last: bool = False) -> None:
        with self._sending:
            with self._collecting:
                tallies = self._collect()
            now = time.monotonic()
            if ends_interval := is_last or now >= self._interval_end:
                self._interval_end = now + self._interval - (now - self._interval_end) % self._interval
            if self._buffers and (ends_interval or not self._has_sampled):
                self._has_sampled = True
                tallies[None].series |= self._sink_sampler.sample().as_series()
            for buffer in self._buffers:
                buffer.send(tallies, ends_interval=ends_interval)

    def _run_timer(self) -> None:
        while not self._closed:
            self._wake.wait(self._interval_end - time.monotonic())
            self._wake.clear()
            if not self._closed:
                self._send()
        self._finish()


def _host_name() -> str:
    import socket

    return socket.gethostname().encode("ascii", "replace").decode() or "unknown"
