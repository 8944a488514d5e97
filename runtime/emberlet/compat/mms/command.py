"""`emberlet multi-model-server`: decides which process serves, or which one is told to stop."""

import json
import os
import sys

from emberlet.compat.mms.arguments import NEW_NAME, parse_arguments
from emberlet.core.errors import EmberletError, UsageError

HELP = "Multi Model Server's command line"


def main(words: list[str], command: str = NEW_NAME) -> int:
    from emberlet.compat.mms.instance import Launch, restart, start_in_background
    from emberlet.compat.mms.pid_file import AlreadyRunning, PidFile

    arguments = parse_arguments(command, words)
    launch = Launch(command, words, os.getcwd())
    if arguments.action == "stop":
        print("Model server stopped." if PidFile().stop_holder() else "Model server is not currently running.")
        return 0
    if arguments.action == "restart" and PidFile().holder():
        restart(launch if arguments.has_settings else None)
        print("Model server restarted.")
        return 0
    try:
        if arguments.gen_api or arguments.foreground or (arguments.is_04 and not arguments.action):
            from emberlet.compat.mms.serving import serve, write_api

            return write_api(arguments) if arguments.gen_api else serve(arguments, launch)
        if PidFile().holder():
            raise AlreadyRunning
    except AlreadyRunning as refusal:
        print(refusal)
        return 1
    return start_in_background(launch)


def resume(text: str) -> int:
    """Where a background server, a restarted one and the trial of a restart begin."""
    from emberlet.compat.mms.choices import choose
    from emberlet.compat.mms.instance import Launch
    from emberlet.compat.mms.serving import serve

    launch = Launch(*json.loads(text))
    try:
        os.chdir(launch.folder)
        arguments = parse_arguments(launch.command, launch.arguments)
        if launch.is_trial:
            from emberlet.compat.mms.plugins.finding import find_plugins

            _, flags = choose(arguments)
            find_plugins(flags["compat"]["mms_properties"].get("plugins_path", ""))
            return 0
        return serve(arguments, launch)
    except (EmberletError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
