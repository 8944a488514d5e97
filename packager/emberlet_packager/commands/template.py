import argparse
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from emberlet.core.errors import EmberletError, listing
from emberlet_packager.atomic import atomic_output
from emberlet_packager.targets import TARGETS
from emberlet_packager.templates import cdk_app_files, template_text
from emberlet_packager.terraform import module_files

HELP = "Write a target's infrastructure as a SAM template, a CDK app or a Terraform module"

# A format's files for a target, and the next step.
_FORMATS: dict[str, tuple[Callable[[str], dict[str, str]], str]] = {
    "sam": (lambda target: {"template.yaml": template_text(target)}, "sam deploy --guided"),
    "cdk": (cdk_app_files, "pip install -r requirements.txt && cdk deploy --parameters ImageUri=IMAGE@sha256:DIGEST"),
    "terraform": (module_files, "terraform init && terraform apply"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", required=True, choices=TARGETS)
    parser.add_argument("--format", choices=_FORMATS, default="sam", help="(sam)")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write into")
    parser.add_argument("--force", action="store_true", help="replace files there that differ")


def run(args: argparse.Namespace) -> int:
    texts_for, next_step = _FORMATS[args.format]
    files = {args.output / name: text.encode() for name, text in texts_for(args.target).items()}
    _check_paths(files)
    changed = [path for path, content in files.items() if not path.is_file() or path.read_bytes() != content]
    taken = [path.relative_to(args.output).as_posix() for path in changed if os.path.lexists(path)]
    if taken and not args.force:
        raise EmberletError(
            f"{args.output} already has a different {listing(taken)}, so nothing was written. "
            "Choose another folder, or pass --force to replace what is there."
        )
    for path, content in files.items():
        if path in changed:
            with atomic_output(path) as draft:
                draft.write_bytes(content)
        print(path)
    print(f"Next: cd {shlex.quote(str(args.output))} && {next_step}", file=sys.stderr)
    return 0


def _check_paths(files: dict[Path, bytes]) -> None:
    for path in files:
        if path.is_dir():
            raise EmberletError(f"{path} is a folder, so nothing was written")
        if file := next((parent for parent in path.parents if parent.is_file()), None):
            raise EmberletError(f"{file} is a file and not a folder, so nothing was written")
