"""The management API with Multi Model Server's defaults and leniency. It says no more than that server did."""

import ipaddress
import re
from contextlib import suppress
from typing import Any

from emberlet.api import management
from emberlet.api.control import Parameters
from emberlet.api.endpoints import shares_listener
from emberlet.api.management import BadRequestException, InternalServerException, ModelNotFoundException, lenient_count
from emberlet.core.errors import EmberletError, Forbidden
from emberlet.core.logs import log
from emberlet.core.messages import Reply
from emberlet.model import remote
from emberlet.model.remote.urls import split_checksum
from emberlet.serving.managed import ManagedModel
from emberlet.serving.service import Service
from emberlet.settings import parsers

_BATCH_DELAY_MS = 100


class Management(management.Management):
    def register(self, given: Parameters) -> Reply:
        if given.get("response_timeout") == "-1":  # its way to say "the server's"
            del given["response_timeout"]
        return super().register(given)

    def description(self, model: ManagedModel) -> dict[str, Any]:
        described = super().description(model)
        latest = model.latest()
        batching = latest and latest.pool.queue.batching
        if model.settings.max_batch_delay_ms is None and not (batching and batching.max_size > 1):
            described["maxBatchDelay"] = _BATCH_DELAY_MS
        if model.worker_range:
            described["minWorkers"] = model.worker_range[0]
        for worker in described["workers"]:
            worker.pop("pid", None)
        return described

    def takes_any_url(self, service: Service) -> bool:
        """Only under its own command, from callers on this machine, and with no allow-list to keep to."""
        settings = service.settings
        if not (settings.compat.get("mms_command") and settings.management_address) or settings.allow_source:
            return False
        addresses = [settings.management_address, *(settings.more_addresses if shares_listener(service) else ())]
        return all(_is_local(address.host) for address in addresses)

    def check_url(self, url: str) -> None:
        try:
            remote.scheme_for(url).segments(split_checksum(url)[0])
        except (remote.DownloadError, ValueError) as cause:
            raise ModelNotFoundException(f"Invalid model url: {remote.public(url)}").with_details(str(cause)) from None
        super().check_url(url)

    def default_delay_ms(self, given: Parameters) -> float | None:
        delay = super().default_delay_ms(given)
        return _BATCH_DELAY_MS if delay is None and "batch_size" in given else delay

    def default_workers(self) -> int:
        """Its start-up models get a worker for each CPU, but its registrations only what is configured."""
        properties = self.settings.compat.get("mms_properties")
        if properties is not None and not lenient_count(properties, "default_workers_per_model", 0):
            return 0
        return super().default_workers()

    def local_path(self, path: str) -> str:
        try:
            if path.startswith("/"):
                self.allowed.check(path)
        except Forbidden:
            path = path.lstrip("/")  # every path was one inside the store
        return super().local_path(path)

    def start_failure(self, error: EmberletError) -> EmberletError:
        return InternalServerException("Failed to start workers").with_details(f"{error}\n{error.traceback or ''}")

    def number(self, given: Parameters, name: str, parse: parsers.Parser, default: Any) -> Any:
        try:
            return super().number(given, name, parse, default)
        except BadRequestException as error:
            if re.fullmatch(r"[+-]?\d+", given[name]):
                raise
            log.warning("%s Its default is used.", error)
            return default


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost" or host.startswith("unix:")
