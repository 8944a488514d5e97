"""MLmodel, the file that describes an MLflow folder, read without MLflow."""

import mmap
import re
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from emberlet.core.errors import ModelError
from emberlet.model.config import read_text

MLMODEL = "MLmodel"
PYFUNC = "python_function"

_MOST_MB = 16
_OLDEST_PYTHON = (3, 11)  # that Emberlet runs on
_HOLDS_BYTECODE = rb"(?s)\x8c\x0d_builtin_type.{0,40}\x8c\x08CodeType"  # as cloudpickle rebuilds a function


class Input(NamedTuple):
    name: str | None
    type: str  # MLflow's: long, double, string, tensor, array...
    required: bool


class MLmodel(NamedTuple):
    flavors: dict[str, dict[str, Any]]
    inputs: list[Input]
    params: list[str]
    example: dict[str, Any]  # where the input example is, and in which form

    @property
    def columns(self) -> list[Input]:
        """Empty unless it takes a table whose columns have names."""
        return self.inputs if all(each.name and each.type != "tensor" for each in self.inputs) else []


def read_mlmodel(folder: Path) -> MLmodel:
    try:
        import yaml
    except ModuleNotFoundError:
        raise ModelError(
            f"reading {MLMODEL} needs PyYAML, which is not installed. Serve what `emberlet pack` makes of the folder"
        ) from None
    try:
        document = yaml.load(read_text(folder / MLMODEL, _MOST_MB), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        signature = document.get("signature") or {}
        inputs, params = (orjson.loads(signature.get(key) or "[]") for key in ("inputs", "params"))
        return MLmodel(
            {name: dict(flavor) for name, flavor in document["flavors"].items()},
            [
                Input(_name_of(each), str(each["type"]), each.get("required", not each.get("optional")))
                for each in inputs
            ],
            [each["name"] for each in params],
            dict(document.get("saved_input_example_info") or {}),
        )
    except (ValueError, OSError, RecursionError, yaml.YAMLError) as error:
        raise ModelError(f"{MLMODEL} cannot be read: {' '.join(str(error).split())}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{MLMODEL} is not as MLflow writes it ({error!r})") from None


def _name_of(spec: dict[str, Any]) -> str | None:
    """A DataFrame that had no names gives numbers."""
    return name if type(name := spec.get("name")) is str else None


def saved_by(folder: Path, key: str) -> tuple[int, int] | None:
    """The release that MLmodel gives for `python_version` or `mlflow_version`. It needs no YAML reader."""
    if not (folder / MLMODEL).is_file():
        return None
    found = re.search(rf"(?m)^ *{key}: ['\"]?(\d+)\.(\d+)", read_text(folder / MLMODEL, _MOST_MB))
    return (int(found[1]), int(found[2])) if found else None


def check_python(folder: Path, version: tuple[int, ...], remedy: str = "Run it on Python {}") -> None:
    """cloudpickle saves a script's own functions as bytecode, which crashes any other Python or misleads it."""
    if not (needed := saved_by(folder, "python_version")) or needed == version[:2]:
        return
    for file in (file for file in sorted(folder.glob("*.pkl")) if file.stat().st_size):
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if re.search(_HOLDS_BYTECODE, data):
                saved, given = ("{}.{}".format(*each) for each in (needed, version))
                first = remedy.format(saved) if needed >= _OLDEST_PYTHON else f"Save it again with Python {given}"
                raise ModelError(
                    f"{file.name} holds bytecode of Python {saved}, which Python {given} cannot run. "
                    f"{first}, or save the model with its code in a module that `code_paths` names"
                )
