"""Engines run model files, one module per framework. A framework is imported only when a file needs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from emberlet.errors import ModelError
from emberlet.extras import needing
from emberlet.logs import log
from emberlet.model.signature import Signature


def _onnx_data(file: Path) -> list[Path]:
    from emberlet.engines.onnx_file import data_files

    return data_files(file)


def _mxnet_graph(file: Path) -> list[Path]:
    return [*file.parent.glob("*-symbol.json"), *file.parent.glob("signature.json")]


class Framework(NamedTuple):
    module: str  # has `load(file, resources) -> Engine` and `has_cuda() -> bool`
    extra: str | None = None  # installs it
    one_thread: bool = False  # a model must be loaded and run on one thread, with no other in its process
    side_files: Callable[[Path], list[Path]] = lambda file: []  # the other files or folders that loading one reads
    maps_side_files: bool = False  # so it goes on reading them after the load


ENGINES = {
    ".onnx": Framework("emberlet.engines.onnx", side_files=_onnx_data, maps_side_files=True),
    ".pt": Framework("emberlet.engines.torchscript", "torch"),
    ".joblib": Framework("emberlet.engines.sklearn", "sklearn"),
    ".params": Framework("emberlet.engines.mxnet", "mxnet", one_thread=True, side_files=_mxnet_graph),
    ".pmml": Framework("emberlet.engines.pmml", "pmml"),
}
ANGEL_GRAPH = "graph.json"  # stands for its whole folder
_ANGEL = Framework(
    "emberlet.engines.angel", side_files=lambda file: [meta.parent for meta in file.parent.glob("*/meta")]
)

OTHER_FRAMEWORKS = (
    "For XGBoost, LightGBM and the like, load the file in handler.py and list its package in `requirements`"
)

OnCancel = Callable[[Callable[[], object]], None]


class Resources(NamedTuple):
    threads: int = 1
    frugal: bool = False  # one of many models: keep no working memory between runs
    gpu: int | None = None
    gpu_required: bool = False  # otherwise an engine that cannot use it says so, and runs on the CPU
    has_the_machine: bool = False  # nobody has set its threads or its memory, and no other model needs them

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


class RowForm(NamedTuple):
    """For an engine whose rows callers may write as something other than tensors."""

    kind: str  # sparse, fields or libsvm
    types: Mapping[str, str] = {}  # of each part of a row, as the model declares it: double, float, long, integer...
    example: Any = None  # a row that the model takes: its indices, or its line


class Engine(ABC):
    """A loaded model file. Several threads may call `run` at once, unless its framework is `one_thread`."""

    signature: Signature
    on_gpu = False
    row_form: RowForm | None = None  # it is then served by the graph handler for that kind

    @abstractmethod
    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        """Takes inputs that fit the signature and returns every output, in the signature's order.

        An engine that can stop early hands `on_cancel` a function that does so, which another thread may call.
        """

    def run_large(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        """As `run`, but it keeps none of the working memory."""
        return self.run(inputs, on_cancel)

    # The rest may be slow the first time.

    @abstractmethod
    def cost_follows_size(self) -> bool:
        """False if the values in a small input could make a run long."""

    def may_hide_nan(self) -> bool:
        """Whether it is known to have no case for NaN, which it may yet turn into a number."""
        return False

    def may_return_input_text(self) -> bool:
        """False if all the text in its outputs is its own, as labels are."""
        return any("string" in port.dtype for port in self.signature.inputs)


def load_engine(file: Path, resources: Resources) -> Engine:
    engine: Engine = engine_module(file).load(file, resources)
    return engine


def has_cuda(file: Path) -> bool:
    """Whether the installed build of the file's framework can use a GPU at all."""
    return bool(engine_module(file).has_cuda())


def settle_for_cpu(file: Path, resources: Resources, reason: str) -> None:
    """For an engine that cannot use the GPU that it was given. Raises if it has to."""
    if resources.gpu_required:
        raise ModelError(f"{file.name} cannot run on {resources.device}: {reason}")
    log.warning("%s runs on the CPU, since it cannot on %s: %s", file.name, resources.device, reason)


def check_torchscript(file: Path) -> None:
    """Other .pt files are pickles. This is told without torch, so that nobody installs it only to be refused."""
    import zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            if any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist()):
                return
    except zipfile.BadZipFile:
        pass
    raise ModelError(
        f"{file.name} is not TorchScript. It may be a state dict or a pickled module from torch.save, which Emberlet "
        "does not unpickle. Save the model with torch.jit.script(model).save(FILE), or load it in handler.py"
    )


def unsuffixed_model_files(folder: Path) -> list[Path]:
    """Angel Serving's model files that no suffix marks: a graph, or PMML in a .txt. For a folder that has no other."""
    graph = [folder / ANGEL_GRAPH] if (folder / ANGEL_GRAPH).is_file() else []
    return graph + [file for file in sorted(folder.glob("[!.]*.txt")) if _is_pmml_text(file)]


def _is_pmml_text(file: Path) -> bool:
    if file.suffix != ".txt" or not file.is_file():
        return False
    with file.open("rb") as stream:
        start = stream.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    return start.startswith(b"<") and b"PMML" in start


def framework_of(file: Path) -> Framework:
    if file.name == ANGEL_GRAPH:
        return _ANGEL
    if _is_pmml_text(file):
        return ENGINES[".pmml"]
    if file.suffix.lower() not in ENGINES:
        raise ModelError(f"no engine runs {file.name}; model files end in {', '.join(ENGINES)}. {OTHER_FRAMEWORKS}")
    return ENGINES[file.suffix.lower()]


def engine_module(file: Path) -> ModuleType:
    framework = framework_of(file)
    if framework.extra == "torch":
        check_torchscript(file)
    with needing(framework.extra, file.name) if framework.extra else nullcontext():
        return import_module(framework.module)
