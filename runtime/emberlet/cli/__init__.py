"""The `emberlet` command. Only the module of the command that was typed is imported.

A command is a module with `HELP`, `configure(parser)` and `run(args) -> int`, or with `HELP` and
`main(arguments) -> int` if it reads its own command line.
"""

import sys
from functools import partial
from typing import Any

from emberlet import __version__
from emberlet.core import registry
from emberlet.core.errors import EmberletError, UsageError, nearest, unknown_name


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    try:
        return _dispatch(arguments)
    except (EmberletError, OSError) as error:
        print(f"{getattr(error, 'traceback', None) or ''}error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130


def _dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    if name == "--version":
        print(f"emberlet {__version__}")
        return 0
    commands = registry.COMMANDS if name in registry.COMMANDS else _all_commands()
    if name in ("", "-h", "--help"):
        lines = (f"  {name:20}{_command(name).HELP}" for name in commands)
        usage = "usage: emberlet COMMAND [--help] ...\n\n" + "\n".join(lines)
        print(usage, file=sys.stdout if name else sys.stderr)
        return 0 if name else 2
    if name not in commands:
        raise UsageError(unknown_name("command", name, commands))

    command = _command(name)
    if hasattr(command, "main"):
        return int(command.main(arguments[1:]))
    if arguments == ["serve"]:  # as an image starts it. A parser for its flags would take 4 ms
        return int(command.run_server([], {}))
    import argparse

    # argparse makes a formatter for each flag, and one with no width imports shutil to ask the terminal.
    width = None if {"-h", "--help"} & set(arguments) else 78
    formatter = partial(argparse.HelpFormatter, width=width)
    parser = argparse.ArgumentParser(
        f"emberlet {name}", description=command.HELP, allow_abbrev=False, formatter_class=formatter
    )
    command.configure(parser)
    args, unknown = parser.parse_known_intermixed_args(arguments[1:])
    if unknown:
        flag = next((word for word in unknown if word.startswith("-")), unknown[0]).partition("=")[0]
        flags = parser._option_string_actions
        match = next((known for known in flags if known.startswith(flag + "-")), None) or nearest(flag, flags)
        raise UsageError(f"unknown argument {flag}" + (f"; did you mean {match}?" if match else ""))
    status: int = command.run(args)
    return status


def _command(name: str) -> Any:
    if name in registry.COMMANDS:
        return registry.load(registry.COMMANDS[name])
    return registry.load_from_packager(registry.PACKAGER_COMMANDS[name])


def _all_commands() -> list[str]:
    from importlib.util import find_spec

    return [*registry.COMMANDS, *(sorted(registry.PACKAGER_COMMANDS) if find_spec("emberlet_packager") else ())]
