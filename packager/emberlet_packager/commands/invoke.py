"""`emberlet invoke`: one request to a deployment, signed or with its API key."""

import argparse
import base64
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emberlet.core.errors import EmberletError, UsageError, listing, unknown_name
from emberlet_packager.commands.account_options import add_deployment_options, named_deployment

if TYPE_CHECKING:
    from emberlet_packager.deploy.endpoint import Endpoint
    from emberlet_packager.deploy.lookup import Deployment
    from emberlet_packager.samples.running import Answer

HELP = "Send a request to a deployment, and print the answer"


def configure(parser: argparse.ArgumentParser) -> None:
    add_deployment_options(parser)
    add = parser.add_argument
    add("input", metavar="INPUT", help="a file that holds the request; - is standard input")
    add("--model", help="which one, if it serves several")
    add("--content-type", metavar="TYPE", help="the input's media type (by its extension, else JSON for text)")
    add("--accept", metavar="TYPE", help="the answer's media type (mirrors the input)")


def run(args: argparse.Namespace) -> int:
    from emberlet import codecs
    from emberlet.core.messages import Request
    from emberlet.core.text import is_utf16

    body = _read(args.input)
    default = codecs.BYTES if _text(body) is None and not is_utf16(body) else codecs.JSON
    headers = {"content-type": args.content_type or codecs.media_type_of_file(args.input) or default}
    headers |= {"accept": args.accept} if args.accept else {}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise UsageError("--content-type and --accept take a media type, such as text/csv")
    with named_deployment(args) as deployment:
        endpoint, started = _endpoint(deployment, args.model), time.monotonic()
        answer = endpoint.send(Request(body, headers))
    if args.json:
        milliseconds = round((time.monotonic() - started) * 1000, 1)
        print(json.dumps({"content_type": answer.content_type, "milliseconds": milliseconds, **_as_json(answer)}))
    else:
        _show(answer)
    return 0


def _read(name: str) -> bytes:
    if name == "-":
        return sys.stdin.buffer.read()
    if name.startswith(("{", "[")) and not os.path.exists(name):
        raise UsageError("INPUT is a file: to send text, pipe it in and give - as INPUT")
    try:
        return Path(name).read_bytes()
    except OSError as error:
        raise EmberletError(f"{name} cannot be read: {error.strerror}") from None


def _endpoint(deployment: "Deployment", name: str | None) -> "Endpoint":
    from emberlet_packager.deploy.endpoint import endpoint_of
    from emberlet_packager.deploy.releases import Releases

    stack = deployment.stack
    if not stack.outputs:
        raise EmberletError(f"the stack {stack.name} is {stack.status}, and has no address")
    if stack.parameters.get("Mode") != "multi-model":
        return endpoint_of(deployment, name, None)
    archives = {model.name: model.target_model for model in Releases(deployment).live().models if model.name}
    if name is None and len(archives) != 1:
        raise UsageError(f"choose with --model: {listing(archives) or 'an archive below ModelDataUrl'}")
    if name and name not in archives and not name.endswith(".tar.gz"):
        raise UsageError(f"{unknown_name('model', name, map(str, archives))}. An archive's name ends in .tar.gz")
    return endpoint_of(deployment, None, archives.get(name, name) if name else next(iter(archives.values())))


def _as_json(answer: "Answer") -> dict[str, Any]:
    from emberlet import codecs

    if (text := _text(answer.body)) is None:
        return {"body_base64": base64.b64encode(answer.body).decode()}
    if answer.content_type.partition(";")[0] == codecs.JSON:
        with suppress(ValueError):
            return {"body": json.loads(text)}
    return {"body": text}


def _show(answer: "Answer") -> None:
    """A file or a pipe gets the very bytes, and a terminal only what cannot steer it."""
    from emberlet.core.logs import escape_controls

    if not sys.stdout.isatty():
        sys.stdout.buffer.write(answer.body)
    elif (text := _text(answer.body)) is None:
        print(escape_controls(f"{len(answer.body)} bytes of {answer.content_type}: keep them with > FILE"))
    else:
        print("\n".join(map(escape_controls, text.replace("\r\n", "\n").removesuffix("\n").split("\n"))))


def _text(body: bytes) -> str | None:
    with suppress(UnicodeDecodeError):
        return body.decode()
    return None
