"""The start-up steps and log lines that the server and the Lambda handler share."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from emberlet.core import registry
from emberlet.core.collector import resume_collecting
from emberlet.core.console import share_streams
from emberlet.core.logs import configure_logging, details, log
from emberlet.model import remote
from emberlet.model.discovery import choose_models
from emberlet.model.specs import ModelSpec
from emberlet.serving.service import Service
from emberlet.settings import Settings, read_settings

Models = Sequence[str | ModelSpec]


def configure(models: Models, flags: Mapping[str, Any]) -> tuple[Models, Settings]:
    settings = read_settings(flags)
    for row in registry.SETTINGS_FILES:
        if path := settings.settings_files.get(row.setting):
            models, flags = registry.load(row.translate)(path, models, flags)
            settings = read_settings(flags)
    return models, settings


def prepare(models: Models, flags: Mapping[str, Any], *, warm_up: bool) -> tuple[Service, list[ModelSpec]]:
    """Takes over the process's logging and streams. Nothing is loaded yet."""
    share_streams()
    configure_logging(whole_process=True)
    models, settings = configure(models, flags)
    configure_logging(settings.log_level, settings.log_file, settings.log_rotation_time, whole_process=True)
    specs, origin = choose_models(models, settings)
    places = [remote.public(spec.location) for spec in specs]
    log.info("Serving %s, from %s", ", ".join(places) if 0 < len(places) <= 10 else "models", origin)
    return Service(settings, warm_up=warm_up), specs


def log_ready(service: Service, **more: object) -> None:
    resume_collecting()
    phases = dict(service.loader.phases)
    if (age := process_age()) is not None:
        phases = {"start": max(0, age - sum(phases.values()))} | phases
    milliseconds = {phase: round(seconds * 1000) for phase, seconds in phases.items()}
    breakdown = ", ".join(f"{phase} {spent}" for phase, spent in milliseconds.items())
    place = f" on {more['url']}" if more.get("url") else ""
    extra = details(phases_ms=milliseconds, cpus=round(service.cpus, 2), threads=service.loader.threads, **more)
    log.info("Ready%s in %d ms (%s)", place, sum(milliseconds.values()), breakdown, extra=extra)


def process_age() -> float | None:
    """Seconds since this process began, to the nearest clock tick. Known on Linux only."""
    try:
        with open("/proc/self/stat") as file:
            start_ticks = int(file.read().rpartition(")")[2].split()[19])
        return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")
    except (OSError, AttributeError):
        return None
