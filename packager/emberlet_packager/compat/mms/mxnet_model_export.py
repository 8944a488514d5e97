"""MXNet Model Server 0.4's packer."""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

from emberlet.compat.mms.layout import LEGACY_MANIFEST_FILE
from emberlet.core.errors import ModelError
from emberlet.core.text import decode_text
from emberlet.engines.mxnet.signature import SIGNATURE_FILE, read_declared
from emberlet_packager.compat.mms import old_packers

HELP = "Write a 0.4 .model archive, with the flags of MXNet Model Server's packer"

_VISION_SERVICE = """\
from mms.model_service.mxnet_vision_service import MXNetVisionService


class VisionService(MXNetVisionService):
    pass
"""
_JSON_SERVICE = """\
from mms.model_service.mxnet_model_service import MXNetBaseService


class JsonService(MXNetBaseService):
    def _preprocess(self, data):
        return list(super()._preprocess(data))  # Multi Model Server's own returns an iterator, which it then refuses
"""
_DEFAULT_SERVICES = {
    "image/jpeg": ("mxnet_vision_service.py", _VISION_SERVICE),
    "application/json": ("mxnet_model_service.py", _JSON_SERVICE),
}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("emberlet mxnet-model-export", description=HELP)
    add = parser.add_argument
    add("--model-name", required=True, help="NAME.model is written in the current folder")
    add("--model-path", required=True, type=Path, help=f"the folder with the model and {SIGNATURE_FILE}")
    add("--service-file-path", type=Path, help="the service's code (one for the signature's input type)")
    args = parser.parse_args(arguments)

    name, source, output = args.model_name, args.model_path.expanduser(), Path(f"{args.model_name}.model")
    old_packers.check_arguments(name, {"--model-path": source})
    if os.path.lexists(output):
        raise ModelError(f"{output} already exists")
    input_type = _input_type(source)
    with old_packers.gathered(source, output) as folder:
        service = _add_service(folder, source, args.service_file_path, input_type)
        symbol, parameters = _checkpoint(folder, may_be_imperative=args.service_file_path is not None)
        model = {
            "Model-Name": name,
            "Description": name,
            "Model-Format": "MXNet-Symbolic" if symbol else "Gluon-Imperative",
            "Symbol": symbol,
            "Parameters": parameters,
            "Signature": SIGNATURE_FILE,
            "Service": service,
        }
        versions: dict[str, Any] = {"Model-Archive-Version": 0.2, "Model-Server": 0.4, "Engine": {"MXNet": 1.9}}
        manifest = versions | {"Model-Archive-Description": name, "Model": model}
        (folder / LEGACY_MANIFEST_FILE).write_text(json.dumps(manifest, indent=4))
        old_packers.write(folder, name, "mar", output)
    print(output)
    return 0


def _input_type(folder: Path) -> str:
    read_declared(folder, ["data"])
    signature = json.loads(decode_text((folder / SIGNATURE_FILE).read_bytes()))
    for key in ("input_type", "output_type"):
        if signature.get(key) not in list(_DEFAULT_SERVICES):
            raise ModelError(f'"{key}" in {SIGNATURE_FILE} must be {" or ".join(_DEFAULT_SERVICES)}')
    return str(signature["input_type"])


def _add_service(folder: Path, source: Path, given: Path | None, input_type: str) -> str:
    """Gives its name. A default one leaves a file of that name in its place, as 0.4 did."""
    if given is None:
        name, code = _DEFAULT_SERVICES[input_type]
        if not (folder / name).exists():
            (folder / name).write_text(code)
        return name
    if not (file := next(filter(Path.is_file, (given.expanduser(), source / given)), None)) or file.suffix != ".py":
        raise ModelError(f"--service-file-path must be a .py file, here or in {source}, and {given} is not")
    (folder / file.name).unlink(missing_ok=True)
    (folder / file.name).write_bytes(file.read_bytes())
    return file.name


def _checkpoint(folder: Path, *, may_be_imperative: bool) -> tuple[str, str]:
    """The names of the symbol's file and of the parameters'. An imperative model has no symbol."""
    graph, symbol, parameters = (old_packers.sole_file(folder, end) for end in (".onnx", "-symbol.json", ".params"))
    if graph and (symbol or parameters):
        raise ModelError(f"--model-path holds both {graph.name} and MXNet's files: keep one model")
    if graph:
        from emberlet_packager.compat.mms.from_onnx import convert_to_mxnet

        symbol, parameters = convert_to_mxnet(graph, graph.stem)
    if not symbol and may_be_imperative:
        return "", parameters.name if parameters else ""
    if not (symbol and parameters):
        raise ModelError(
            "--model-path needs NAME-symbol.json and NAME-0000.params, or one .onnx file. "
            "A Gluon model that is defined in code needs --service-file-path"
        )
    prefix = symbol.name.removesuffix("-symbol.json")
    if not re.fullmatch(rf"{re.escape(prefix)}-\d{{4,}}\.params", parameters.name):
        raise ModelError(f"to go with {symbol.name}, {parameters.name} must be named like {prefix}-0000.params")
    return symbol.name, parameters.name
