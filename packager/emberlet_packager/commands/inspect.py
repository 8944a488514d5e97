import argparse
import json
from collections.abc import Iterator
from typing import Any

from emberlet.cli.model_options import add_model_options, overrides_from
from emberlet.core.signature import Port
from emberlet.model.folder import ModelFolder, open_model
from emberlet.model.manifest import Origin
from emberlet.model.specs import parse_spec
from emberlet.settings import read_settings
from emberlet_packager.hooks import StyleHooks, describe_engine, style_hooks

HELP = "Show a model's manifest, files and ONNX signature, without running its code"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, folder, archive or URL")
    parser.add_argument("--json", action="store_true", help="report as JSON")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    spec = parse_spec(args.model)._replace(may_export=False)
    with open_model(spec, read_settings(), overrides_from(args)) as model:
        style = style_hooks(model.config.style)
        report = _report(model, style)
    print(json.dumps(report, indent=2) if args.json else "\n".join(map(_printable, _lines(report, style))))
    return 0


def _report(model: ModelFolder, style: StyleHooks) -> dict[str, Any]:
    from emberlet_packager.archive.manifest import handler_of, included_in, signature_of
    from emberlet_packager.archive.selection import Selection
    from emberlet_packager.model_code import engine_name
    from emberlet_packager.requirements import requirements_of

    if model.is_bare_file:
        files = {model.model_file().name: model.model_file()}
    else:
        (selection := Selection(model.path, included_in(model.manifest))).add_folder(None)
        files = selection.files
    signature = signature_of(model)
    origin = model.manifest.origin if model.manifest else None
    compiled_from = model.manifest.compiled_from if model.manifest else None
    return {
        "name": model.name,
        "origin": origin and origin._asdict(),
        "handler": handler_of(model),
        "task": model.config.task,
        "engine": engine_name(model),
        "compiled_from": compiled_from and compiled_from.file,
        "requirements": requirements_of(model),
        "system_packages": model.config.system_packages,
        "features": model.config.features,
        "samples": [sample.input.name for sample in model.config.samples],
        "signature": signature and signature.as_json(),
        "files": [{"path": path, "size": file.stat().st_size} for path, file in files.items()],
        "manifest": style.manifest(model),
    }


def _lines(report: dict[str, Any], style: StyleHooks) -> Iterator[str]:
    yield f"Name          {report['name']}"
    yield f"Format        {style.format_name(report['manifest'] or {})}"
    if report["origin"]:
        yield f"Origin        {Origin(**report['origin'])}"
    if report["task"]:
        yield f"Task          {report['task']}"
    else:
        yield f"Handler       {report['handler'] or 'none: the model file runs by itself'}"
    if report["engine"]:
        yield f"Engine        {describe_engine(report['engine'], report['compiled_from'])}"
    for key in ("requirements", "features", "samples"):
        yield f"{key.capitalize():14}{', '.join(report[key]) or 'none'}"
    if report["system_packages"]:
        yield f"System        {', '.join(report['system_packages'])}"
    for side, ports in (report["signature"] or {}).items():
        yield side.capitalize()
        yield from (f"  {port['name']}  {Port(**port)}" for port in ports)
    yield "Files"
    yield from (f"  {file['size']:>13,}  {file['path']}" for file in report["files"])


def _printable(line: str) -> str:
    """Names come from the model, and must not steer the terminal."""
    return line if line.isprintable() else line.encode("unicode_escape").decode()
