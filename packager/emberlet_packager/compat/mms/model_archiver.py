"""Multi Model Server's packer. Unlike `pack`, it checks nothing and adds nothing of Emberlet's."""

import argparse
import json
import os
import shutil
from pathlib import Path

from emberlet.compat.mms.layout import KEPT_MANIFEST_FILE, RUNTIMES
from emberlet.core.errors import ModelError
from emberlet.model.config import CONFIG_FILE, read_config
from emberlet.model.manifest import MANIFEST_FILE
from emberlet_packager.atomic import atomic_output
from emberlet_packager.compat.mms import old_packers

HELP = "Write an archive for Multi Model Server, with its model-archiver's flags"

_SUFFIXES = {"default": ".mar", "tgz": ".tar.gz", "no-archive": ""}
_FORMATS = {"default": "mar", "tgz": "tgz", "no-archive": "dir"}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("emberlet model-archiver", description=HELP)  # it took shortened flags too
    parser.add_argument("--model-name", required=True, help="the model's name, and the archive's")
    parser.add_argument("--model-path", required=True, type=Path, help="the folder to pack")
    parser.add_argument("--handler", required=True, help="MODULE or MODULE:FUNCTION")
    parser.add_argument("--runtime", default="python", choices=RUNTIMES, help="stored in the manifest")
    parser.add_argument("--export-path", default=Path(), type=Path, help="the folder to write in (the current one)")
    parser.add_argument("--archive-format", default="default", choices=_SUFFIXES, help=".mar, .tar.gz or a folder")
    parser.add_argument("-f", "--force", action="store_true", help="write over an earlier archive")
    parser.add_argument("-c", "--convert", action="store_true", help="turn the .onnx file into an MXNet checkpoint")
    args = parser.parse_args(arguments)

    name, source = args.model_name, args.model_path
    old_packers.check_arguments(name, {"--model-path": source, "--export-path": args.export_path})
    if (own_name := read_config(source).name) not in (None, name):
        raise ModelError(f"{source / CONFIG_FILE} names the model {own_name!r}, which would beat --model-name")
    output = args.export_path / (name + _SUFFIXES[args.archive_format])
    if os.path.lexists(output) and not args.force:
        raise ModelError(f"{output} already exists: --force writes over it")
    if output.exists() and output.is_dir() != (args.archive_format == "no-archive"):
        raise ModelError(f"{output} is in the way, and is not an archive of this format")
    graph = old_packers.sole_file(source, ".onnx") if args.convert else None
    if output.resolve() == source.resolve():
        if graph:
            raise ModelError("--convert would change the model's own folder: choose another --export-path")
        _write_manifest(source, args)
    else:
        with old_packers.gathered(source, output) as folder:
            if graph:
                from emberlet_packager.compat.mms.from_onnx import convert_to_mxnet

                convert_to_mxnet(folder / graph.name, name)
            _write_manifest(folder, args)
            if output.is_dir():
                _merge(folder, output)
            else:
                old_packers.write(folder, name, _FORMATS[args.archive_format], output)
    print(output)
    return 0


def _write_manifest(folder: Path, args: argparse.Namespace) -> None:
    from emberlet_packager.archive.manifest import mar_manifest

    (folder / KEPT_MANIFEST_FILE).unlink(missing_ok=True)
    with atomic_output(folder / MANIFEST_FILE) as draft:  # the earlier one may be a hard link to the user's
        draft.write_text(json.dumps(mar_manifest(args.model_name, args.handler, args.runtime), indent=2))


def _merge(folder: Path, output: Path) -> None:
    """What else the folder holds stays, for it may not be an earlier archive at all."""
    (output / KEPT_MANIFEST_FILE).unlink(missing_ok=True)
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        if (target := output / file.relative_to(folder)).is_dir():
            raise ModelError(f"{target} is a folder, where the model has a file: remove it")
        with atomic_output(target) as draft:  # which writes through no link
            shutil.copy(file, draft)
