"""Runs in a model's process, and notices when it starts a program that its image will not have.

It imports only the standard library, since `check` installs a copy by a .pth file.
"""

import errno
import os
import re
import sys
from typing import Any

NOTICE = "warning: the model runs "

_STARTS = frozenset({"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"})
# Libraries try these to learn about the machine, and do without them.
_PROBES = "cc file gcc git ld ldconfig lscpu nvcc nvidia-smi objdump rocm-smi rocminfo sysctl"
_OF_THE_SHELL = ". case cd command do done elif else esac eval exec exit export fi for if read set source then while"


def install(known: list[str], folders: list[str], refuse: bool) -> None:
    """`folders` hold this machine's programs. With `refuse`, those that are not `known` cannot be started.

    Each is also named once, since a handler may carry on without it, and give a wrong answer.
    """
    quiet = {*_PROBES.split(), *_OF_THE_SHELL.split()}

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        for program in _programs(event, arguments) if event in _STARTS else ():
            name = os.path.basename(program)
            places = [program] if "/" in program else [f"{folder}/{name}" for folder in os.get_exec_path()]
            place = next((each for each in places if os.path.isfile(each)), "")
            is_foreign = os.path.dirname(place) in folders and name not in known and not name.startswith("python")
            is_absent = not place and (program == name or program.startswith("/"))  # others depend on its `cwd`
            if (is_foreign or is_absent) and name not in quiet:
                quiet.add(name)
                lack = "lacks" if refuse else "will lack unless the base has it"
                advice = "Add its conda-forge package to system_packages in emberlet.toml"
                print(f"{NOTICE}{name}, which its image {lack}. {advice}", file=sys.stderr, flush=True)
            if is_foreign and refuse:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)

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
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "''", os.fsdecode(line))
    return re.findall(r"(?:^|[|;&(])\s*(?:\w+=\S*\s+)*([A-Za-z./][\w./+-]*+)(?!=)", unquoted)
