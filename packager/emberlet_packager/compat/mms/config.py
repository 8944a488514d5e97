"""`--mms-config`: a config.properties that goes into the image, with the code that it names.

`$$NAME$$` is left as it is written, so a variable is read where the image runs and its value is in no layer.
"""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from emberlet.compat.mms import keys
from emberlet.compat.mms.config import LISTENER_KEYS, NOT_ON_LAMBDA
from emberlet.compat.mms.models import start_up_models
from emberlet.compat.mms.properties import format_properties
from emberlet.core.errors import UsageError
from emberlet.core.logs import log
from emberlet.core.registry import EXTRAS
from emberlet.model.config import Overrides
from emberlet.model.folder import open_model
from emberlet.model.specs import parse_spec
from emberlet.settings import read_settings
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import editing, unused_path
from emberlet_packager.archive.files import link_or_copy
from emberlet_packager.archive.selection import Selection
from emberlet_packager.image.files import File, Files
from emberlet_packager.image.layout import HOME
from emberlet_packager.image.options import ServerConfig

_FOLDER = "mms"  # within HOME
_VARIABLE = "EMBERLET_MMS_CONFIG"
_TIMEOUTS = ("default_response_timeout", "default_response_timeout_seconds")
# What changes a model's answers or its memory, and so has to hold while its samples run too.
_FOR_SAMPLES = (
    *("decode_input_request", "max_request_size", "max_response_size"),
    *("blacklist_env_vars", "default_workers_per_model"),
)
_SET_BY_AWS = ("AWS_", "SAGEMAKER_", "ECS_", "LAMBDA_")


class MmsConfig(ServerConfig):
    HELP = "apply Multi Model Server's config.properties wherever the image runs"

    def __init__(self, path: str) -> None:
        written = {key: text.strip() for key, text in keys.read_file(path).items() if text.strip()}
        with _warnings_as_progress():
            self._values = keys.parse_values(
                {key: text for key, text in written.items() if key in keys.WITHOUT_EFFECT or _is_literal(text)}
            )
        self._properties = {key: text for key, text in written.items() if key not in keys.WITHOUT_EFFECT}

    def choose_models(self, named: Sequence[str], scratch: Path) -> list[str]:
        """Those named, else the file's. One with no handler of its own is given the default, as `[NAME=]MODEL`."""
        if named:
            self._leave_out(["load_models"], "the image has the models that were named")
        elif listed := self._properties.pop("load_models", None):
            store = keys.expand("model_store", self._properties.get("model_store", ""))
            if store and not os.path.isdir(store):
                raise UsageError(f"model_store is {store}, which is no folder here: name each MODEL instead")
            specs = start_up_models(keys.expand("load_models", listed).split(","), store)
            if not (named := [f"{spec.name}={spec.location}" if spec.name else spec.location for spec in specs]):
                raise UsageError(f"load_models={listed} finds no model")
        if named:  # the store is on this machine, and the server would refuse to start without it
            self._properties.pop("model_store", None)
        return [self._with_handler(spec, scratch / f"unhandled-{number}") for number, spec in enumerate(named)]

    def prepare_deployment(
        self, named: Sequence[str], target: str, timeout_seconds: int | None, scratch: Path
    ) -> tuple[list[str], int | None]:
        self._leave_out(NOT_ON_LAMBDA if target == "lambda" else LISTENER_KEYS, f"the {target} target decides that")
        # A deployment has one timeout, which the platform must know too.
        seconds = timeout_seconds or self._values.get("default_response_timeout_seconds") or None
        if seconds and not timeout_seconds:
            del self._properties["default_response_timeout_seconds"]
        self._leave_out(_TIMEOUTS, "a deployment's timeout is --timeout-seconds")
        if not (specs := self.choose_models(named, scratch)):
            raise UsageError("load_models names no model: give a MODEL")
        return specs, seconds

    def check_variables(self, given: Mapping[str, str]) -> None:
        for key, text in self._properties.items():
            for name in keys.VARIABLE.findall(text):
                if name not in given and not name.startswith(_SET_BY_AWS):
                    raise UsageError(f"{key} needs the variable {name} where the image runs: add --env {name}=VALUE")

    def write_for_samples(self, folder: Path) -> dict[str, str]:
        literal = {key: text for key in _FOR_SAMPLES if _is_literal(text := self._properties.get(key, ""))}
        (file := folder / "config.properties").write_bytes(format_properties(literal))
        return {_VARIABLE: str(file)}

    def image_contents(self) -> tuple[Files, dict[str, str], Sequence[str]]:
        is_secure = any(self._properties.get(key, "").lower().startswith("https") for key in LISTENER_KEYS)
        has_pem_files = "certificate_file" in self._properties and "keystore" not in self._properties
        requirements = EXTRAS["keystore"] if is_secure and not has_pem_files else ()
        return self._files(), {_VARIABLE: f"{HOME}/{_FOLDER}/config.properties"}, requirements

    def _files(self) -> Files:
        properties = dict(self._properties)
        code: dict[str, Path] = {}
        if _is_literal(properties.get("keystore_pass", "")):
            raise UsageError("keystore_pass would be stored in the image: write it as $$NAME$$, and set that variable")
        if handler := _local_handler(properties.get("default_service_handler", "")):
            code |= _code_in(handler[0], "handler")
            properties["default_service_handler"] = f"{HOME}/{_FOLDER}/handler/{handler[1]}"
        places = [place.strip() for place in properties.get("plugins_path", "").split(",")]
        for number, place in enumerate(map(Path, places)):
            if places[number] and (place.is_dir() or (place.suffix == ".py" and place.is_file())):
                folder, name = (place, "") if place.is_dir() else (place.parent, place.name)
                code |= _code_in(folder, f"plugins-{number}")
                places[number] = f"{HOME}/{_FOLDER}/plugins-{number}/{name}"
                properties["plugins_path"] = ",".join(places)
                for jar in sorted(place.glob("*.jar")):
                    progress.warn(f"{jar} is a Java plugin, so it is left out: write it in Python")
        self._warn_of_listeners()
        files: Files = {f"{_FOLDER}/{name}": File(file) for name, file in code.items()}
        return files | {f"{_FOLDER}/config.properties": File(format_properties(properties))}

    def _warn_of_listeners(self) -> None:
        address = "inference_address" in self._properties and self._values.get("inference_address")
        if address and address != ("0.0.0.0", 8080, "http"):
            progress.warn("SageMaker and Fargate will not reach this inference_address: they call http://0.0.0.0:8080")
        for key in ("keystore", "private_key_file", "certificate_file"):
            if path := self._properties.get(key):
                progress.warn(f"{key} is not copied into the image: mount it at {Path(HOME, path)}")

    def _leave_out(self, names: Sequence[str], reason: str) -> None:
        for key in names:
            if self._properties.pop(key, None):
                progress.warn(f"{key} is left out: {reason}")

    def _with_handler(self, spec: str, copy: Path) -> str:
        """The handler becomes part of the model, so that its samples, requirements and checks are as any other's."""
        if not (default := self._properties.get("default_service_handler")):
            return spec
        settings = read_settings({"dialect": "mms", "compat": {"mms_default_handler": default}})
        with open_model(parse_spec(spec), settings, Overrides()) as model:
            if model.config.handler is not default:
                return spec
            shutil.copytree(model.path, copy, copy_function=link_or_copy)
        handler = keys.expand("default_service_handler", default)
        if local := _local_handler(handler):
            folder = unused_path(copy / "default_handler").name
            for name, file in _code_in(local[0], folder).items():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy / name)
            handler = f"{folder}/{local[1]}"
        with editing(copy) as config:
            config.update(style="mms", handler=handler)
        return f"{model.name}={copy}"


def _is_literal(text: str) -> bool:
    return bool(text) and not keys.VARIABLE.search(text)


def _local_handler(handler: str) -> tuple[Path, str] | None:
    """Its folder and the rest, for one that is a file on this machine. Any other is in the model or in the base."""
    module = Path(handler.partition(":")[0])
    if not (module.is_absolute() and Path(f"{str(module).removesuffix('.py')}.py").is_file()):
        return None
    return module.parent, module.name + "".join(handler.partition(":")[1:])


def _code_in(folder: Path, into: str) -> dict[str, Path]:
    """Its modules and packages. The rest of the folder may be anything at all."""
    packages = (file.parent for file in folder.glob("*/__init__.py"))
    files = [*folder.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))]
    selection = Selection(folder)
    selection.files = {file.relative_to(folder).as_posix(): file for file in sorted(files)}
    selection.leave_out_credentials(essential=files)
    return {f"{into}/{path}": file for path, file in selection.files.items()}


@contextmanager
def _warnings_as_progress() -> Iterator[None]:
    def show(record: logging.LogRecord) -> bool:
        progress.warn(record.getMessage())
        return False

    log.addFilter(show)
    try:
        yield
    finally:
        log.removeFilter(show)
