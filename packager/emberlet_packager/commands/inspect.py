import argparse
import json
from collections.abc import Iterator
from typing import Any

from emberlet.cli.model_options import add_model_options, overrides_from
from emberlet.compat.mms.layout import Archive, read_archive
from emberlet.core.signature import Port
from emberlet.model.folder import ModelFolder, open_model
from emberlet.model.manifest import Origin
from emberlet.model.specs import parse_spec
from emberlet.settings import read_settings

HELP = "Show a model's manifest, signature and files, without running its code"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, folder, archive or URL")
    parser.add_argument("--json", action="store_true", help="report as JSON")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    with open_model(parse_spec(args.model), read_settings(), overrides_from(args)) as model:
        report = _report(model)
    print(json.dumps(report, indent=2) if args.json else "\n".join(map(_printable, _lines(report))))
    return 0


def _report(model: ModelFolder) -> dict[str, Any]:
    from emberlet_packager.archive.manifest import handler_of, included_in, signature_of
    from emberlet_packager.archive.selection import Selection
    from emberlet_packager.requirements import requirements_of

    if model.is_bare_file:
        files = {model.model_file().name: model.model_file()}
    else:
        (selection := Selection(model.path, included_in(model.manifest))).add_folder(None)
        files = selection.files
    signature = signature_of(model)
    origin = model.manifest.origin if model.manifest else None
    old = read_archive(model.path) if model.config.style == "mms" else Archive()
    return {
        "name": model.name,
        "origin": origin and origin._asdict(),
        "handler": handler_of(model),
        "task": model.config.task,
        "requirements": requirements_of(model),
        "features": model.config.features,
        "samples": [sample.input.name for sample in model.config.samples],
        "signature": signature and signature.as_json(),
        "files": [{"path": path, "size": file.stat().st_size} for path, file in files.items()],
        "manifest": model.manifest.document if model.manifest else old.document,
    }


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"Name          {report['name']}"
    yield f"Format        {_format(report['manifest'] or {})}"
    if report["origin"]:
        yield f"Origin        {Origin(**report['origin'])}"
    if report["task"]:
        yield f"Task          {report['task']}"
    else:
        yield f"Handler       {report['handler'] or 'none: the model file runs by itself'}"
    for key in ("requirements", "features", "samples"):
        yield f"{key.capitalize():14}{', '.join(report[key]) or 'none'}"
    for side, ports in (report["signature"] or {}).items():
        yield side.capitalize()
        yield from (f"  {port['name']}  {Port(**port)}" for port in ports)
    yield "Files"
    yield from (f"  {file['size']:>13,}  {file['path']}" for file in report["files"])


def _format(manifest: dict[str, Any]) -> str:
    if manifest and "emberlet" not in manifest:
        return f"Multi Model Server {'0.4' if 'Model' in manifest else '1.0'}"
    ours = manifest.get("emberlet")
    return f"archive version {ours['formatVersion']}" if ours and ours["files"] else "not packed"


def _printable(line: str) -> str:
    """Names come from the model, and must not steer the terminal."""
    return line if line.isprintable() else line.encode("unicode_escape").decode()
