"""The lines of mms_metrics.log that no request causes."""

import logging
import socket
import threading
import time

from emberlet.compat.mms.log_files import HOST_METRICS
from emberlet.core.machine import Machine
from emberlet.metrics.system import SystemSampler
from emberlet.serving.service import Service

_FIRST_WORKER_PORT = 9000  # MMS gave each model one, and named the model's workers by it
_FIRST_SAMPLE_SECONDS = 0.5  # CPU use is measured over a span
_OLD_NAMES = {"DiskUsed": "DiskUsage"}


def report_host_metrics(service: Service) -> None:
    ports: dict[str, int] = {}

    def report_worker(model: str, seconds: float) -> None:
        port = ports.setdefault(model, _FIRST_WORKER_PORT + len(ports))
        _report(f"W-{port}-{model}", "ms", round(seconds * 1000))

    def report_usage() -> None:
        sampler = SystemSampler(Machine(service.settings.cpus))
        time.sleep(_FIRST_SAMPLE_SECONDS)
        while True:
            for name, (unit, [value]) in sorted(sampler.sample().as_series().items()):
                _report(_OLD_NAMES.get(name, name), unit, value)
            time.sleep(service.settings.metrics_interval_seconds)

    service.loader.worker_observers.append(report_worker)
    if service.settings.compat["mms_properties"].get("metric_time_interval") != "0":
        threading.Thread(target=report_usage, name="emberlet-host-metrics", daemon=True).start()


def _report(name: str, unit: str, value: float) -> None:
    line = "%s.%s:%s|#Level:Host|#hostname:%s,timestamp:%d"
    logging.getLogger(HOST_METRICS).info(line, name, unit, value, socket.gethostname(), time.time())
