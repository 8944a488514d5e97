"""`emberlet mlchain init` and `emberlet mlchain run`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from emberlet import __version__
from emberlet.compat.mlchain import VERSION
from emberlet.core.errors import UsageError, nearest, unknown_name

if TYPE_CHECKING:
    from emberlet.serving.service import Service

HELP = "ML-Chain's command: init and run"

_USAGE = "usage: emberlet mlchain init [FILE]\n       emberlet mlchain run [ENTRY_FILE] [flags] [--KEY=VALUE ...]"
_ABSENT = {
    "artifact": "name an s3:// model instead, or copy files with the AWS command line",
    "serve": "Emberlet needs no nginx in front of it: use `emberlet mlchain run`",
}


def main(arguments: list[str]) -> int:
    command, rest = (arguments or [""])[0], arguments[1:]
    if command == "--version":
        print(f"emberlet {__version__}, in place of ML-Chain {VERSION}")
        return 0
    if command in ("", "-h", "--help"):
        print(_USAGE, file=sys.stdout if command else sys.stderr)
        return 0 if command else 2
    if command in _ABSENT:
        raise UsageError(f"there is no `mlchain {command}`: {_ABSENT[command]}")
    if command not in ("init", "run"):
        raise UsageError(unknown_name("command", command, ("init", "run")))
    return _init(rest) if command == "init" else _run(rest)


def _init(arguments: list[str]) -> int:
    from emberlet.compat.mlchain.templates import write_project

    parser = argparse.ArgumentParser("emberlet mlchain init", description="Write a project to edit, in this folder")
    parser.add_argument("file", nargs="?", metavar="FILE", help="write only the settings, to this file")
    write_project(Path(file) if (file := parser.parse_args(arguments).file) else None)
    return 0


def _run(arguments: list[str]) -> int:
    from emberlet.cli.serve import run_server
    from emberlet.compat.mlchain.choices import choose
    from emberlet.core.logs import log

    parser = _run_parser()
    known = parser._option_string_actions
    # Taken out first, since argparse would read one whose value has a space as the entry file.
    own = [word for word in arguments if word[:2] == "--" and "=" in word and word.partition("=")[0] not in known]
    flags, unknown = parser.parse_known_intermixed_args([word for word in arguments if word not in own])
    if unknown:
        meant = nearest(unknown[0], known)
        advice = f"did you mean {meant}?" if meant else "write a setting of your own as --KEY=VALUE"
        raise UsageError(f"unknown argument {unknown[0]}; {advice}")
    chosen = choose(flags, {key: value for key, _, value in (word[2:].partition("=") for word in own)})

    def before_loading(service: "Service") -> None:
        for warning in chosen.warnings:
            log.warning("%s", warning)

    return run_server([chosen.model], chosen.flags, before_loading)


def _run_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "emberlet mlchain run",
        description="Serve the ML-Chain project in this folder",
        epilog="Any other --KEY=VALUE becomes mlconfig.KEY. Flags beat the file.",
        add_help=False,  # -h is the host
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("entry_file", nargs="?", metavar="ENTRY_FILE", help="the file that makes the ServeModel (server.py)")
    add("--help", action="help", help="show this")
    add("-c", "--config", metavar="FILE", help="the settings, as YAML or JSON (mlconfig.yaml or mlconfig.yml)")
    add("-n", "--name", help="the model's name")
    add("-h", "--host", help="address to listen on (localhost)")
    add("-p", "--port", help="port to listen on (5000)")
    add("-b", "--bind", action="append", metavar="ADDRESS", help="also listen on HOST:PORT or unix:PATH")
    add("--server", help="flask or starlette, which are both HTTP, or grpc")
    for server in ("flask", "starlette", "grpc"):
        add(f"--{server}", dest="server", action="store_const", const=server, help=f"--server {server}")
    add("--wrapper", help="gunicorn, for worker processes and the file's gunicorn settings, or None")
    add("--gunicorn", dest="wrapper", action="store_const", const="gunicorn", help="--wrapper gunicorn")
    add("-w", "--workers", metavar="N", help="worker processes (1)")
    add("-t", "--threads", metavar="N", help="calls that each takes at once (1)")
    add("-m", "--mode", help="which of the file's modes mlconfig holds")
    add("-d", "--debug", action="store_true", help="log more")
    add("-a", "--api_format", help=argparse.SUPPRESS)
    add("-pre", "--preload", action="store_true", help=argparse.SUPPRESS)
    add("--ngrok", action=argparse.BooleanOptionalAction, help=argparse.SUPPRESS)
    return parser
