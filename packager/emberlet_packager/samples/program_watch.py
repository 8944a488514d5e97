"""Runs in a model's process, and notices when it starts a program that this machine has and its image will not.

It imports only the standard library, since `check` installs a copy by a .pth file.
"""

import errno
import os
import re
import sys
from typing import Any

_STARTS = frozenset({"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"})
# Libraries try these to learn about the machine, and do without them.
_PROBES = frozenset({"cc", "file", "gcc", "git", "ld", "lscpu", "nvcc", "nvidia-smi", "objdump"})


def install(known: list[str], folders: list[str], refuse: bool) -> None:
    """`folders` hold this machine's programs. One that is not `known` is refused, or else draws a warning."""
    allowed = {*known, *(() if refuse else _PROBES)}

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        for program in _programs(event, arguments) if event in _STARTS else ():
            name = os.path.basename(program)
            places = [program] if "/" in program else [f"{folder}/{name}" for folder in os.get_exec_path()]
            place = next((each for each in places if os.path.isfile(each)), "")
            if name in allowed or name.startswith("python") or os.path.dirname(place) not in folders:
                continue
            if refuse:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)
            from emberlet.model.hints import system_package_advice

            allowed.add(name)
            problem = f"the model runs {place}, which its image will lack unless the base has it."
            print(f"warning: {problem} {system_package_advice(name)}", file=sys.stderr)

    sys.addaudithook(audit)


def _programs(event: str, arguments: tuple[Any, ...]) -> list[str]:
    """Of a shell's command line, the first word of each command outside quotes."""
    if isinstance(arguments[0], int):
        return []
    if event == "os.system":
        line = arguments[0]
    elif len(arguments[1]) > 2 and arguments[1][1] == "-c" and os.fsdecode(arguments[0]).endswith("sh"):
        line = arguments[1][2]
    else:
        return [os.fsdecode(arguments[0])]
    return re.findall(r"(?:^|[|;&(])\s*([\w./+-]+)", re.sub(r"'[^']*'|\"[^\"]*\"", "''", os.fsdecode(line)))
