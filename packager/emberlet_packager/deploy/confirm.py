import sys

from emberlet.core.errors import EmberletError


def confirm(question: str) -> None:
    """Raises unless the answer is yes."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        print(file=sys.stderr)
        raise EmberletError("there is nobody to ask, so nothing was changed: pass --yes")
    if answer.strip().lower() not in ("y", "yes"):
        raise EmberletError("nothing was changed")
