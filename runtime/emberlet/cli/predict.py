import argparse
import os
from pathlib import Path

from emberlet import codecs
from emberlet.cli.model_options import add_model_options
from emberlet.core.errors import UsageError

HELP = "Make one prediction or score a whole file, with no server"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file, folder or archive")
    add("input", metavar="INPUT", help="a request, or rows as CSV, JSON Lines or Parquet; - is standard input")
    add("-o", "--output", metavar="FILE", help="where to write the result, in the format of its suffix (stdout)")
    add("--keep", action="append", metavar="COLUMN", help="copy this column, such as an id, beside the answers")
    add("--column", action="append", metavar="COLUMN", help="give the model this column alone, such as a task's text")
    add(
        "--chunk-rows", type=int, metavar="N", help="most rows at a time; promises that no answer depends on other rows"
    )
    add("--content-type", metavar="TYPE", help="the input's media type (by its extension, else JSON)")
    add("--accept", metavar="TYPE", help="the result's media type (mirrors the input)")
    add("--device", help="where the model runs: auto, cpu, cuda or cuda:N")
    add("--cpus", metavar="N", help="how many cores to use (all)")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from emberlet.cli.scoring.formats import ROW_FORMATS, format_of, media_type_of
    from emberlet.cli.scoring.job import Job, Options
    from emberlet.cli.scoring.output import whole_output
    from emberlet.cli.scoring.source import Source
    from emberlet.model.specs import parse_spec
    from emberlet.serving.offline import offline_model

    target = None if args.output in (None, "-") else Path(args.output)
    content_type = args.content_type or media_type_of(args.input) or ""
    by_suffix = target and media_type_of(target.name)
    if by_suffix and args.accept and format_of(args.accept) != by_suffix:
        raise UsageError(f"--accept {args.accept} does not fit the suffix of {target}")
    if target and ".tsv" in map(str.lower, target.suffixes[-2:]):
        raise UsageError(f"answers are separated by commas: name the output {target.name.partition('.')[0]}.csv")
    if args.chunk_rows is not None and args.chunk_rows < 1:
        raise UsageError("--chunk-rows must be 1 or more")
    keep, columns, accept = list(dict.fromkeys(args.keep or ())), args.column or [], args.accept or by_suffix or ""
    if (keep or columns or args.chunk_rows) and format_of(content_type) not in (*ROW_FORMATS, codecs.TEXT):
        raise UsageError(
            "--keep, --column and --chunk-rows need CSV, JSON Lines or Parquet: "
            "give the input its suffix, or a --content-type such as text/csv"
        )
    if (keep or args.chunk_rows) and accept and format_of(accept) not in ROW_FORMATS:
        raise UsageError("with --keep or --chunk-rows, the result must be CSV, JSON Lines or Parquet")

    options = Options(content_type, accept, keep, columns, args.chunk_rows, to_file=bool(target))
    flags = {name: getattr(args, name) for name in ("task", "requirement", "sample", "device", "cpus")}
    with Source(args.input) as source:
        if target and target.is_file():
            if source.is_file(target):
                raise UsageError(f"{target} is the input: write the result to another file")
            if os.path.exists(args.model) and target.samefile(args.model):
                raise UsageError(f"{target} is the model: write the result to another file")
        job = Job(source, options)
        with whole_output(target) as output, offline_model(parse_spec(args.model), **flags, **job.flags()) as model:
            return job.run(model, output)
