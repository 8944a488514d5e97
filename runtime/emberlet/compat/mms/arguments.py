"""The command lines of multi-model-server and mxnet-model-server."""

import argparse
from collections.abc import Sequence

from emberlet.core.errors import UsageError

NEW_NAME = "multi-model-server"
OLD_NAME = "mxnet-model-server"

_ACTIONS = {"start": "start the server (the default)", "stop": "stop it", "restart": "restart it, as the same process"}
_FLAGS_OF_1X = {
    "mms_config": ("FILE", "a config.properties, or `sagemaker` (./config.properties)"),
    "model_store": ("DIR", "the folder of local models"),
    "log_config": ("FILE", "accepted with a warning: there is no log4j"),
}
_FLAGS_OF_04 = {
    "service": ("FILE", "a service file to use in place of the archives' own"),
    "host": ("HOST", "address to listen on (127.0.0.1)"),
    "port": ("PORT", "port to listen on (8080)"),
    "gpu": ("ID", "the GPU to use"),
    "gen_api": ("LANGUAGE", "write build/openapi.json, print the command that generates a client, and exit"),
    "log_file": ("FILE", "where to log (mms_app.log)"),
    "log_rotation_time": ("TIME", 'when to start a new log file ("1 H")'),
    "log_level": ("LEVEL", "NOTSET, DEBUG, INFO, WARNING, ERROR or CRITICAL (INFO)"),
    "metrics_write_to": ("SINK", "log, csv or cloudwatch (log)"),
}


class Arguments(argparse.Namespace):
    command: str
    action: str | None
    foreground: bool
    models: list[str] | None

    def given(self, names: Sequence[str]) -> bool:
        return any(getattr(self, name) is not None for name in names)

    @property
    def has_settings(self) -> bool:
        return self.given(["models", *_FLAGS_OF_1X, *_FLAGS_OF_04])

    @property
    def is_04(self) -> bool:
        """Both versions had the old name. 0.4 is told by a flag of its own, or by `--models` with no flag of 1.x."""
        has_1x_flag = self.action or self.foreground or self.given(list(_FLAGS_OF_1X))
        return self.command == OLD_NAME and (self.given(list(_FLAGS_OF_04)) or bool(self.models and not has_1x_flag))


def parse_arguments(command: str, words: Sequence[str]) -> Arguments:
    parser = argparse.ArgumentParser(f"emberlet {command}")
    actions = parser.add_mutually_exclusive_group()
    for action, meaning in _ACTIONS.items():
        actions.add_argument(f"--{action}", dest="action", action="store_const", const=action, help=meaning)
    parser.add_argument("--foreground", action="store_true", help="stay until the server stops")
    parser.add_argument("--models", nargs="+", metavar="[NAME=]MODEL", help="URLs, paths in the model store, or ALL")
    for name, (metavar, meaning) in (_FLAGS_OF_1X | (_FLAGS_OF_04 if command == OLD_NAME else {})).items():
        parser.add_argument("--" + name.replace("_", "-"), metavar=metavar, help=meaning)
    arguments = parser.parse_args(words, Arguments(command=command, **dict.fromkeys(_FLAGS_OF_04)))
    if arguments.gen_api and arguments.action:
        raise UsageError(f"--gen-api runs no server, so it cannot go with --{arguments.action}")
    return arguments
