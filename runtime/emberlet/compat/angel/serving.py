"""Runs the server that `serving-submit`'s options describe."""

import atexit
import os
import re
from collections.abc import Mapping
from typing import Any

from emberlet.cli.serve import run_server
from emberlet.compat.angel.config import location_of, platform_named
from emberlet.compat.angel.summaries import Summaries, SummaryRules
from emberlet.compat.angel.tuning import batching_flags, prometheus_path
from emberlet.core.errors import UsageError
from emberlet.core.logs import configure_logging, log
from emberlet.handlers.batching import DEFAULT_MAX_SIZE
from emberlet.model.config import check_name
from emberlet.model.specs import ModelSpec
from emberlet.serving.service import Service
from emberlet.settings import Settings, read_settings

Options = Mapping[str, Any]

_HADOOP = {
    "hadoop_home": "hadoop_home",
    "hadoop_job_ugi": "hadoop_job_ugi",
    "principal": "hadoop_principal",
    "keytab": "hadoop_keytab",
}


def serve(options: Options) -> int:
    configure_logging(whole_process=True)
    if "saved_model_tags" in options:
        log.warning("--saved_model_tags has no effect: it is for TensorFlow's models")
    if os.environ.get("JAVA_OPTS"):
        log.warning("JAVA_OPTS has no effect on the server, which is not a JVM. Only the PMML evaluator takes it")
    compat = {key: options[name] for name, key in _HADOOP.items() if name in options}
    settings = read_settings({"compat": compat})  # for fetching the other files
    monitoring = options.get("monitoring_config_file")
    compat |= {
        "angel_summaries": _summary_rules(options),
        "angel_prometheus_path": monitoring and prometheus_path(monitoring, settings),
        "angel_rest_timeout_ms": options.get("rest_api_timeout_in_ms"),
    }
    flags = _flags(options, settings) | _batching(options, settings) | {"compat": compat}
    return run_server(_models(options), flags, _start_summaries, warm_up=options.get("enable_model_warmup", True))


def _flags(options: Options, settings: Settings) -> dict[str, Any]:
    """None leaves a setting to its EMBERLET_ variable."""
    poll, retry = options.get("file_system_poll_wait_seconds"), options.get("load_retry_interval_micros")
    return {
        "dialect": "angel",
        "grpc_port": options["port"],
        "port": options["rest_api_port"],
        "grpc_only": options["rest_api_port"] in (0, options["port"]),
        "model_config_file": options.get("model_config_file"),
        "poll_seconds": (1 if settings.poll_seconds is None else None) if poll is None else max(poll, 0),
        "load_retries": options.get("max_num_load_retries"),
        "load_retry_seconds": None if retry is None else max(retry, 0) / 1e6,
        "flush_file_caches": options.get("flush_filesystem_caches", True),
    }


def _models(options: Options) -> list[ModelSpec]:
    if "model_config_file" in options:
        for name in sorted(options.keys() & {"model_name", "model_base_path", "model_platform"}):
            log.warning("--%s has no effect with --model_config_file", name)
        return []
    try:
        location, name = location_of(options["model_base_path"]), check_name(options.get("model_name", "default"))
        return [ModelSpec(location, name, platform=platform_named(options.get("model_platform", "angel")))]
    except ValueError as error:
        raise UsageError(str(error)) from None


def _batching(options: Options, settings: Settings) -> dict[str, Any]:
    """Only when asked for: Angel's default is true, but it never batched, and not every graph's rows can be joined."""
    enabled, file = options.get("enable_batching"), options.get("batching_parameters_file")
    if enabled is False:
        if file:
            log.warning("--batching_parameters_file has no effect with --enable_batching false")
        return {"max_batch_size": 1, "max_batch_delay_ms": 0}
    if file:
        return batching_flags(file, settings)
    return {"max_batch_size": settings.max_batch_size or DEFAULT_MAX_SIZE} if enabled else {}


def _summary_rules(options: Options) -> SummaryRules:
    defaults = SummaryRules()
    bounds = defaults.bucket_ms
    if text := options.get("count_distribution_bucket"):
        match = re.fullmatch(r"(\d{1,9}),(\d{1,9}),(\d{1,9})", text.replace(" ", ""))
        if match and list(given := tuple(map(int, match.groups()))) == sorted(given):
            bounds = given
        else:
            log.warning("--count_distribution_bucket is not three whole numbers in rising order, so it stays 5,10,15")
    return SummaryRules(
        options.get("enable_metric_summary", defaults.enabled),
        options.get("metric_summary_wait_seconds", defaults.interval_seconds),
        options.get("metric_implementation", defaults.output),
        bounds,
    )


def _start_summaries(service: Service) -> None:
    atexit.register(Summaries.of(service).summarise)  # so that the last interval is not lost
