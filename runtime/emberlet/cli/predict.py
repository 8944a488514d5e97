import argparse
import sys
from pathlib import Path

from emberlet.cli.model_options import add_model_options
from emberlet.codecs import media_type_of_file
from emberlet.core.errors import EmberletError

HELP = "Make one prediction, with no server"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, folder or archive")
    parser.add_argument("input", metavar="INPUT", help="a file that holds the request, or - for standard input")
    parser.add_argument("--content-type", metavar="TYPE", help="the input's media type (by its extension, else JSON)")
    parser.add_argument("--accept", metavar="TYPE", help="the result's media type (mirrors the input)")
    parser.add_argument("--device", help="where the model runs: auto, cpu, cuda or cuda:N")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from emberlet.core.messages import Request
    from emberlet.model.specs import parse_spec
    from emberlet.serving.offline import offline_model

    try:
        body = sys.stdin.buffer.read() if args.input == "-" else Path(args.input).read_bytes()
    except OSError as error:
        raise EmberletError(f"cannot read {args.input}: {error.strerror}") from None
    headers = {"content-type": args.content_type or media_type_of_file(args.input), "accept": args.accept}
    flags = {name: getattr(args, name) for name in ("task", "requirement", "sample", "device")}
    with offline_model(parse_spec(args.model), **flags) as predict:
        [reply] = predict(Request(body, {name: value for name, value in headers.items() if value}))
    if reply.failure:
        print(f"{reply.failure.traceback or ''}error: {reply.failure.message}", file=sys.stderr)
        return 1
    sys.stdout.buffer.write(reply.body + b"\n" * (reply.content_type == "application/json"))
    return int(reply.status >= 400)
