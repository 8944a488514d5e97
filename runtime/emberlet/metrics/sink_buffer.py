"""Carries metrics to one sink, on a thread of its own, so that a sink that is stuck holds up nothing else."""

import threading

from emberlet.core.logs import log
from emberlet.metrics.report import Sink
from emberlet.metrics.tally import Tallies

# Sizes are in values, at 32 bytes each.
SEND_EARLY_AT = 50_000
_DROP_BEYOND = 500_000
_NAME_SIZE = 10


class SinkBuffer:
    def __init__(self, name: str, sink: Sink) -> None:
        self.name = name
        self.sink = sink
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._held = Tallies()
        self._size = 0
        self._wanted = self._ends_interval = self._busy = self._closed = False
        self._failing = self._dropping = False

    @property
    def is_direct(self) -> bool:
        """Until it is started, a console sink is written on the sender's thread."""
        return self.sink.is_console and not self._thread

    def start(self) -> None:
        if not self._thread:
            thread = threading.Thread(target=self._run, name=f"emberlet-sink-{self.name}", daemon=True)
            thread.start()
            self._thread = thread

    def add(self, tallies: Tallies) -> None:
        """Takes a copy. Once too much is waiting, only the counts that are already here go on rising."""
        with self._changed:
            if self._size < _DROP_BEYOND:
                self._merge(tallies)
                if self._size >= SEND_EARLY_AT:
                    self._wanted = True
                    self._changed.notify_all()
                return
            for model in tallies.keys() & self._held.keys():
                for name in tallies[model].counts.keys() & self._held[model].counts.keys():
                    self._held[model].count(name, tallies[model].counts[name])
            already, self._dropping = self._dropping, True
        if not already:
            log.warning("The metric sink %s is too far behind, so values for it are being dropped", self.name)

    def send(self, tallies: Tallies, *, ends_interval: bool) -> None:
        """These, and all that was added. Returns at once, unless it `is_direct`."""
        if self.is_direct and not self._held:
            self._write(tallies, ends_interval)
            return
        self.add(tallies)
        with self._changed:
            self._wanted = True
            self._ends_interval |= ends_interval
            self._changed.notify_all()
        if self.is_direct:
            self._deliver()
            return
        try:
            self.start()
        except RuntimeError as error:  # out of threads, or the interpreter is exiting
            self._report(error)

    def wait(self, seconds: float) -> bool:
        """Whether all that was sent has been dealt with."""
        with self._changed:
            return self._changed.wait_for(lambda: not (self._wanted or self._busy), seconds)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _merge(self, tallies: Tallies) -> None:
        for model, tally in tallies.items():
            held = self._held[model]
            names = len(held.counts) + len(held.series)
            for name, value in tally.counts.items():
                held.count(name, value)
            for name, (unit, values) in tally.series.items():
                held.values(name, unit).extend(values)
                self._size += len(values)
            self._size += _NAME_SIZE * (len(held.counts) + len(held.series) - names)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted or self._closed)
                if not self._wanted:
                    return
            self._deliver()

    def _deliver(self) -> None:
        with self._changed:
            held, ends_interval = self._held, self._ends_interval
            self._held, self._size, self._busy = Tallies(), 0, True
            self._wanted = self._ends_interval = self._dropping = False
        self._write(held, ends_interval)
        with self._changed:
            self._busy = False
            self._changed.notify_all()

    def _write(self, tallies: Tallies, ends_interval: bool) -> None:
        try:
            if reports := tallies.reports():
                self.sink.write(reports)
            if ends_interval:
                self.sink.end_interval()
                self._failing = False
        except Exception as error:
            self._report(error)

    def _report(self, error: Exception) -> None:
        if not self._failing:
            log.warning("The metric sink %s failed, and will be tried again: %s", self.name, error)
        self._failing = True
