"""Angel Serving's command line, and its container's variables."""

import argparse
import os
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from emberlet.compat import parsed
from emberlet.core.errors import EmberletError, UsageError, unknown_name
from emberlet.settings import parsers as p

HELP = "Serve models as Angel Serving does"


def _signed(text: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,15}", text.strip()):
        raise ValueError("a whole number")
    return int(text)


_FLAGS: dict[str, tuple[p.Parser, str]] = {
    "port": (p.whole(1, 65535), "the gRPC port (required)"),
    "rest_api_port": (p.whole(0, 65535), "the REST port (required); 0 or the same as --port is none"),
    "rest_api_timeout_in_ms": (p.whole(1, 10**11), "deadline for a REST prediction (60000)"),
    "model_name": (str, "the name of the one model (default)"),
    "model_base_path": (str, "its folder of versions: a path, file:// or hdfs://"),
    "model_platform": (str, "angel, pmml, torch, onnx or mxnet (angel)"),
    "model_config_file": (str, "a list of models, in place of those three flags"),
    "file_system_poll_wait_seconds": (_signed, "how often to look for versions; 0 is never (1)"),
    "max_num_load_retries": (p.whole(0), "retries of a version that failed to load (5)"),
    "load_retry_interval_micros": (_signed, "the wait between those retries; negative is none (60000000)"),
    "enable_model_warmup": (p.switch, "run each model's first sample before it serves (true)"),
    "flush_filesystem_caches": (p.switch, "drop a loaded model's files from the page cache (true)"),
    "enable_batching": (p.switch, "join requests' rows (true with a parameters file)"),
    "batching_parameters_file": (str, "a BatchingParameters file"),
    "monitoring_config_file": (str, "a MonitoringConfig file, for Prometheus text"),
    "enable_metric_summary": (p.switch, "log each prediction, and summaries (true)"),
    "metric_summary_wait_seconds": (p.positive, "the time between summaries (30)"),
    "metric_implementation": (p.choice("logger", "syslog"), "logger, or syslog for standard output (logger)"),
    "count_distribution_bucket": (str, "three bounds for the summaries' times, in milliseconds (5,10,15)"),
    "hadoop_home": (str, "the folder that has core-site.xml and hdfs-site.xml"),
    "hadoop_job_ugi": (str, "the HDFS user"),
    "principal": (str, "the Kerberos principal"),
    "keytab": (str, "its keytab file"),
    "saved_model_tags": (str, "has no effect"),
}
# Each is also a variable, in capitals. The values are the container's, which runs the command with no flags.
_CONTAINER = {
    "port": "8500",
    "rest_api_port": "8501",
    "model_base_path": "/models",
    "model_name": "angel-model",
    "model_platform": "angel",
    "enable_metric_summary": "true",
}
_ONE_MODEL = ("model_name", "model_base_path", "model_platform")


def main(arguments: list[str]) -> int:
    try:
        options = read_options(arguments, os.environ)
        from emberlet.compat.angel.serving import serve

        return min(serve(options), 1)
    except UsageError as error:  # Angel exits 1 for these too
        raise EmberletError(str(error)) from None


def read_options(arguments: list[str], variables: Mapping[str, str]) -> dict[str, Any]:
    """The options that were given, by flag name. Flags win over variables."""
    parser = _Parser("emberlet serving-submit", description=HELP, allow_abbrev=False)
    parser.epilog = "Every flag takes a value. The EMBERLET_ variables of `emberlet serve` set the rest."
    for name, (_, meaning) in _FLAGS.items():
        parser.add_argument(f"--{name}", metavar="X", help=meaning)
    # Angel's parser takes --flag:value as well as --flag=value.
    given, unknown = parser.parse_known_args([re.sub(r"^(--\w+):", r"\1=", word) for word in arguments])
    if unknown:
        raise UsageError(unknown_name("argument", unknown[0].partition("=")[0], (f"--{name}" for name in _FLAGS)))

    texts = {} if arguments else {name: (name.upper(), text) for name, text in _CONTAINER.items()}
    unused = _ONE_MODEL if given.model_config_file else ()
    for name in _CONTAINER:
        if name not in unused and (text := variables.get(name.upper())):
            texts[name] = name.upper(), text
    texts |= {name: (f"--{name}", text) for name, text in vars(given).items() if text}
    options = {name: parsed(origin, text, _FLAGS[name][0]) for name, (origin, text) in texts.items()}
    for name in ("port", "rest_api_port"):
        if name not in options:
            raise UsageError(f"--{name} is required")
    if options.keys().isdisjoint(("model_base_path", "model_config_file")):
        raise UsageError("--model_base_path or --model_config_file is required")
    return options


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)
