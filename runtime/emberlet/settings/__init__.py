"""Every setting, defined once. `some_name` is the flag `--some-name` and the variable `EMBERLET_SOME_NAME`."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any

from emberlet.core.errors import UsageError, brief, nearest, unknown_name
from emberlet.core.registry import DIALECTS, SETTINGS_FILES, SINKS, TASKS
from emberlet.settings import parsers as p
from emberlet.settings import sagemaker

MEBIBYTE = 1 << 20
DEFAULT_TIMEOUT_SECONDS = 60
KEYS_VARIABLE = "EMBERLET_API_KEYS"
SECRETS_VARIABLE = "EMBERLET_SECRETS"
_PREFIX = "EMBERLET_"


def _setting(default: Any, parse: p.Parser, meaning: str) -> Any:
    return field(default=default, metadata={"parse": parse, "meaning": meaning})


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Settings:
    host: str = _setting("127.0.0.1", str, "address to listen on, or unix:PATH")
    port: int = _setting(8080, p.whole(0, 65535), "port to listen on; 0 picks a free one")
    grpc_port: int | None = _setting(None, p.whole(1, 65535), "also serve gRPC, on this port")
    keep_alive_seconds: int = _setting(75, p.whole(1), "how long an idle connection stays open")
    drain_seconds: int = _setting(25, p.whole(0), "how long requests in flight may take after SIGTERM")
    tls_certificate_file: str | None = _setting(None, str, "serve HTTPS with this PEM certificate chain")
    tls_key_file: str | None = _setting(None, str, "its PEM key, if that is not in the same file")
    api_keys: tuple[str, ...] = _setting((), p.keys, "require one of these, as a bearer token or x-api-key")
    need_api_keys: bool = _setting(False, p.switch, "refuse to start with no API key")
    secrets: Mapping[str, str] | None = _setting(
        None, p.secrets, "NAME=ARN: set the variable NAME from Secrets Manager or Parameter Store"
    )
    iam_only: bool = _setting(False, p.switch, "on Lambda, refuse a function URL's requests that IAM has not checked")
    cors_allowed_origins: tuple[str, ...] = _setting((), p.Several(), "origins whose pages may call, or *")
    cors_allowed_methods: tuple[str, ...] = _setting((), p.Several(str.upper), "methods that they may use (GET, POST)")
    cors_allowed_headers: tuple[str, ...] = _setting((), p.Several(), "headers that they may send (any)")

    dialect: str = _setting(
        "emberlet", p.choice("emberlet", *DIALECTS), "which server's format /, /ping or /invocations answer in"
    )

    management_address: p.Address | None = _setting(None, p.address, "turn the management API on, at this address")
    model_store: str | None = _setting(None, str, "a folder of models, to register or to load on first use")
    allow_source: tuple[str, ...] = _setting((), p.Several(), "another path or URL prefix to register models from")
    lazy: bool = _setting(False, p.switch, "load the store's models on first use")
    memory_budget_mb: float | None = _setting(None, p.positive, "memory that all loaded models may take")

    reload: bool = _setting(False, p.switch, "load a local model again whenever its files change")
    poll_seconds: float | None = _setting(
        None, p.zero_or_more, "how often to look for versions; 0 is never (1; for S3, 30; on Lambda, 0)"
    )
    version_policy: tuple[p.VersionPolicy, ...] = _setting(
        (), p.Several(p.version_policy, ";"), "[MODEL=]latest:N, all or specific:N,N (latest:1)"
    )
    version_labels: tuple[p.VersionLabel, ...] = _setting((), p.Several(p.version_label), "[MODEL:]LABEL=VERSION")
    load_retries: int = _setting(5, p.whole(0), "retries of a version that failed to load")
    load_retry_seconds: float = _setting(60, p.zero_or_more, "the wait between those retries")
    load_timeout_seconds: float = _setting(600, p.positive, "how long a worker process may take to load")
    download_timeout_seconds: float = _setting(60, p.positive, "how long a download may stall")
    download_retries: int = _setting(3, p.whole(0), "retries of a download after a transient error")
    max_download_mb: float = _setting(20_480, p.positive, "largest model to download")
    max_cache_mb: float = _setting(10_240, p.positive, "downloads to keep that no process is using")

    task: str | None = _setting(None, p.choice(*TASKS), "a built-in task: " + ", ".join(TASKS))
    # Version ranges hold commas, so requirements are separated by line breaks.
    requirement: tuple[str, ...] = _setting((), p.Several(separator="\n"), "a package that the model needs")
    sample: tuple[str, ...] = _setting((), p.Several(), "a file that holds a sample request")

    workers: int | None = _setting(None, p.whole(1), "instances of each handler (1); threads that run graphs (by CPU)")
    threads: int | None = _setting(None, p.whole(1), "threads that one prediction may use (by CPU)")
    device: str = _setting("auto", p.device, "where models run: auto, cpu, cuda (all GPUs) or cuda:N")
    isolation: str = _setting("auto", p.choice("auto", "process"), "`process` puts even a sole handler in processes")
    max_batch_size: int | None = _setting(None, p.whole(1), "batch graphs' rows, and resize handlers' batches")
    max_batch_delay_ms: float | None = _setting(None, p.zero_or_more, "how long a batch may wait to fill (0)")
    cpus: float | None = _setting(None, p.positive, "the CPU share, where the container cannot see it (Fargate)")

    timeout_seconds: float | None = _setting(
        None, p.positive, "deadline for a request, queue time included (60; on Lambda, the time that is left)"
    )
    max_request_mb: float = _setting(32, p.positive, "largest request body, also after decompression")
    max_response_mb: float | None = _setting(None, p.positive, "largest reply")
    max_nesting_levels: int = _setting(64, p.whole(1, 200), "deepest JSON or MessagePack")
    max_form_parts: int = _setting(1000, p.whole(1), "most fields in a form or multipart body")
    max_image_megapixels: float = _setting(120, p.positive, "largest image")
    max_queue_requests: int = _setting(256, p.whole(1), "most unanswered requests for one model")
    max_queue_mb: float = _setting(256, p.positive, "most memory for requests and unread replies")
    max_archive_files: int = _setting(100_000, p.whole(1), "most entries in an archive")
    max_archive_mb: float = _setting(20_480, p.positive, "largest archive, unpacked")

    batch_transform: bool = _setting(
        False, p.switch, "answer each line of CSV and JSON Lines, as a SageMaker job needs"
    )
    output_prefix: str | None = _setting(None, p.s3_prefix, "on Lambda, s3://… for events' results and large replies")

    access_log: bool = _setting(False, p.switch, "log successful requests too")
    log_level: str = _setting("info", p.choice("debug", "info", "warning", "error"), "least severe level to log")
    log_file: str | None = _setting(None, str, "write logs to this file in place of stderr")
    log_rotation_time: tuple[int, str] | None = _setting(None, p.rotation, 'when to start a new log file ("1 H")')

    metrics_write_to: tuple[str, ...] = _setting(
        (), p.Several(p.choice(*SINKS, "none")), "metric sinks (emf; log on a terminal)"
    )
    metrics_interval_seconds: float = _setting(60, p.positive, "how often a server writes metrics")
    metrics_namespace: str = _setting("Emberlet", p.metric_label, "CloudWatch namespace")
    metrics_service: str | None = _setting(
        None, p.metric_label, "the `service` dimension (the Lambda function's name, else emberlet)"
    )
    metrics_host_dimension: bool = _setting(False, p.switch, "make `host` a dimension, which is billed for each host")

    # Only the old servers' commands and files set these. They have no flag or variable.
    more_addresses: tuple[p.Address, ...] = ()  # for inference
    scheme: str | None = None  # "http" keeps TLS off the inference listener
    grpc_only: bool = False  # no inference over HTTP
    allowed_batch_sizes: tuple[int, ...] = ()  # a graph's batch is padded up to the next of these
    batch_pad_value: float | None = None  # pads rows of unequal length, so that they can share a batch
    flush_file_caches: bool = False  # drop a model's files from the page cache once it has loaded
    skip_failed_models: bool = False  # log a start-up model that does not load, and serve the rest
    hidden_variables: str | None = None  # a pattern for those that worker processes do not inherit
    worker_lifetime: range | None = None  # a worker is replaced after one of these numbers of requests
    settings_files: Mapping[str, str] = field(default_factory=dict)  # their paths, by the setting that named each
    compat: Mapping[str, Any] = field(default_factory=dict)  # plain data for one adapter; the core never reads it

    def __init__(self, **values: Any) -> None:
        """Generating one with so many parameters would add 2 ms to every start."""
        vars(self).update(_DEFAULTS, settings_files={}, compat={})
        if unknown := values.keys() - vars(self):
            raise TypeError(f"no such setting: {min(unknown)}")
        vars(self).update(values)

    @property
    def timeout_or_default(self) -> float:
        return self.timeout_seconds or DEFAULT_TIMEOUT_SECONDS

    @property
    def max_request_bytes(self) -> int:
        return int(self.max_request_mb * MEBIBYTE)


def _flagged() -> Iterator[Field[Any]]:
    for setting in fields(Settings):
        if setting.metadata:
            yield setting
        for row in SETTINGS_FILES if setting.name == "dialect" else ():
            file = _setting(None, str, row.meaning)
            file.name = row.setting
            yield file


_DEFAULTS = {setting.name: setting.default for setting in fields(Settings)}
FLAGGED = tuple(_flagged())


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_settings(given: Mapping[str, Any] | None = None) -> Settings:
    """Settings from `given` (flags or keyword arguments; None means unset), then the environment, then defaults."""
    parsers = {setting.name: setting.metadata["parse"] for setting in FLAGGED}
    secrets = _load_secrets((given or {}).get("secrets"))  # first, since a secret may be a setting
    found = sagemaker.implied_settings()

    variables = {_PREFIX + name.upper(): name for name in parsers}
    for variable, text in os.environ.items():
        # Empty means unset, except for the keys: that may be a secret that failed to expand.
        if variable in variables and (text or variable == KEYS_VARIABLE):
            found[variables[variable]] = (variable, text)
        elif variable.startswith(_PREFIX) and variable not in variables and variable != "EMBERLET_MODELS":
            _refuse_misspelling(variable, [*parsers, "models"])
        elif variable not in variables and _is_misspelt_prefix(variable):
            raise UsageError(f"unknown variable {variable}; did you mean {KEYS_VARIABLE}?")

    values = {}
    for name, value in (given or {}).items():
        if name not in parsers and name in Settings.__dataclass_fields__:
            values[name] = value
        elif name not in parsers:
            raise UsageError(unknown_name("setting", name, parsers))
        elif value is not None:
            found[name] = (flag_of(name), value)

    for name, (origin, value) in found.items():
        try:
            values[name] = parsers[name](value)
        except ValueError as expected:
            shown = f"what {secrets[origin]} holds" if origin in secrets else brief(value)
            raise UsageError(f"{origin} must be {expected}, not {shown}") from None
    if values.get("need_api_keys") and not values.get("api_keys"):
        raise UsageError(f"{found['need_api_keys'][0]} is on, and there is no key: set {KEYS_VARIABLE}")
    values["settings_files"] = {row.setting: values.pop(row.setting) for row in SETTINGS_FILES if row.setting in values}
    return Settings(**values)


def _load_secrets(flag: Any) -> Mapping[str, str]:
    origin, pairs = (SECRETS_VARIABLE, os.environ.get(SECRETS_VARIABLE)) if flag is None else (flag_of("secrets"), flag)
    try:
        secrets = p.secrets(pairs or ())
    except ValueError as expected:  # what was typed may be the secret itself
        raise UsageError(f"{origin} must be {expected}") from None
    if secrets:
        from emberlet.settings.secrets import load_secrets

        load_secrets(secrets)
    return secrets


def _is_misspelt_prefix(variable: str) -> bool:
    """Checked only for the API keys' variable, since ignoring that one would leave the server open."""
    word = variable.upper().replace("-", "_")
    return word[:2] == "EM" and "KEY" in word and nearest(word, [KEYS_VARIABLE], cutoff=0.88) is not None


def _refuse_misspelling(variable: str, names: list[str]) -> None:
    from emberlet.settings.key_names import means_api_keys

    typed = variable.removeprefix(_PREFIX).lower()
    without_unit = next((name for name in names if name.startswith(typed + "_")), None)
    keys = "api_keys" if means_api_keys(typed, loosely=True) else None
    if meant := keys or nearest(typed, names, cutoff=0.7) or without_unit:
        raise UsageError(f"unknown variable {variable}; did you mean {_PREFIX}{meant.upper()}?")
    # Nothing like it exists, so it may be a handler's own.
    logging.getLogger("emberlet").warning("%s is not a setting of Emberlet and has no effect on it", variable)
