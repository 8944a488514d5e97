import argparse
import json
import os
import tempfile
from pathlib import Path

from emberlet.cli.model_options import add_model_options, overrides_from
from emberlet.core.errors import UsageError
from emberlet.core.scratch import scratch_folder
from emberlet.model.specs import parse_spec
from emberlet_packager import progress
from emberlet_packager.archive.files import files_in, sha256_of
from emberlet_packager.archive.formats import FORMATS, write_archive
from emberlet_packager.atomic import reporting_full_disk
from emberlet_packager.commands.compile_option import add_compile_option
from emberlet_packager.commands.stand_in_option import add_stand_in_option, stand_ins_from
from emberlet_packager.outputs import check_replaceable, replacing

HELP = "Write a model's archive, after checking its samples"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="[NAME=]MODEL", help="a model file, folder, archive or URL")
    add("-o", "--output", type=Path, metavar="OUT", help="where to write it (NAME.mar)")
    add("--format", choices=FORMATS, help="mar; or sagemaker if OUT ends in .tar.gz, tgz if in .tgz")
    checking = parser.add_mutually_exclusive_group()
    checking.add_argument("--record", action="store_true", help="save the samples' answers as those to expect")
    checking.add_argument("--no-verify", action="store_true", help="do not run the samples")
    add("--json", action="store_true", help="report as JSON")
    add("--to", choices=("onnx",), help="convert an MXNet checkpoint or a transformers folder first")
    add("--quantize", choices=("int8",), help="make an ONNX graph quicker and smaller, but less exact")
    add("--quantize-tolerance", type=float, metavar="X", help="the most that it may change a value (0.05)")
    add_compile_option(parser)
    add_stand_in_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from emberlet_packager.requirements import refuse_credentials
    from emberlet_packager.samples.conditions import Conditions, samples_under
    from emberlet_packager.stage import stage_model

    int8_tolerance = _int8_tolerance(args)
    archive_format = args.format or _format_by_name(args.output)
    source = Path(parse_spec(args.model).location)
    if args.output:
        _check_output(args.output, source, archive_format)
    conditions = Conditions(stand_ins_from(args))
    with reporting_full_disk(Path(tempfile.gettempdir())), scratch_folder() as scratch, samples_under(conditions):
        staged = stage_model(
            args.model,
            scratch / "model",
            overrides_from(args),
            verify=not args.no_verify,
            compile=args.compile and not args.no_verify,
            record=args.record,
            output=args.output,
            to_onnx=args.to == "onnx",
            int8_tolerance=int8_tolerance,
        )
        refuse_credentials(staged.requirements)
        output = args.output or Path(FORMATS[archive_format].format(name=staged.name))
        if not args.output:
            _check_output(output, source, archive_format)
        sizes = [file.stat().st_size for file in files_in(staged.folder).values()]
        with progress.step(f"Writing {output}", sum(sizes)) as advance, replacing(output) as draft:
            write_archive(staged.folder, staged.name, archive_format, draft, advance)

    report = {"name": staged.name, "output": str(output), "format": archive_format, "files": len(sizes)}
    if staged.compiled_from:
        report |= {"compiled_from": staged.compiled_from.file}
    if staged.reduced_decoding_error:
        report |= {"reduced_decoding_error": staged.reduced_decoding_error}
    if staged.int8_errors:
        report |= {"quantization_error": staged.int8_errors._asdict()}
    if output.is_file():
        report |= {"size": output.stat().st_size, "sha256": sha256_of(output)}
    print(json.dumps(report) if args.json else output)
    return 0


def _int8_tolerance(args: argparse.Namespace) -> float | None:
    from emberlet_packager.engines.onnx.quantize import DEFAULT_TOLERANCE

    if not args.quantize:
        if args.quantize_tolerance is not None:
            raise UsageError("--quantize-tolerance needs --quantize int8")
        return None
    if args.no_verify:
        raise UsageError("--quantize measures its error on the samples, so it cannot go with --no-verify")
    tolerance = DEFAULT_TOLERANCE if args.quantize_tolerance is None else args.quantize_tolerance
    if not 0 <= tolerance < 1e9:
        raise UsageError(f"--quantize-tolerance must be 0 or more, not {tolerance:g}")
    return tolerance


def _format_by_name(output: Path | None) -> str:
    """A ZIP called model.tar.gz would fail only once it reached SageMaker."""
    name = output.name.lower() if output else ""
    return "sagemaker" if name.endswith(".tar.gz") else "tgz" if name.endswith(".tgz") else "mar"


def _check_output(output: Path, source: Path, archive_format: str) -> None:
    if source.resolve().is_relative_to(os.path.realpath(output)):
        raise UsageError(f"writing {output} would replace the model itself: choose another --output")
    if output.is_dir() and archive_format != "dir":
        raise UsageError(f"{output} is a folder: give --output a file's name, or use --format dir")
    if output.is_file() and archive_format == "dir":
        raise UsageError(f"{output} is a file, and --format dir writes a folder: choose another --output")
    check_replaceable(output)
