"""Engines run model files, one folder for each framework. A framework is imported only when a file needs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from emberlet.core import registry
from emberlet.core.errors import ModelError
from emberlet.core.extras import requires_extra
from emberlet.core.logs import log
from emberlet.core.signature import Column, Signature
from emberlet.model.engine_files import engine_of

OnCancel = Callable[[Callable[[], object]], None]


class Resources(NamedTuple):
    threads: int = 1
    frugal: bool = False  # one of many models: keep no working memory between runs
    gpu: int | None = None
    gpu_required: bool = False  # otherwise an engine that cannot use it says so, and runs on the CPU
    has_the_machine: bool = False  # nobody has set its threads or its memory, and no other model needs them
    ignores_padding: bool = False  # its caller pads on the right, gives a mask, and reads no output for the padding

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


class RowForm(NamedTuple):
    """For an engine whose rows callers may write as something other than tensors."""

    kind: str  # sparse, fields or libsvm
    platform: str  # what the protocols' metadata call it
    types: Mapping[str, str] = {}  # of each part of a row, as the model declares it: double, float, long, integer...
    example: Any = None  # a row that the model takes: its indices, or its line
    columns: tuple[Column, ...] = ()  # its fields, for a form to offer


class Engine(ABC):
    """A loaded model file. Several threads may call `run` at once, unless its framework is `one_thread`."""

    signature: Signature
    on_gpu = False
    skips_padding = False  # a run costs what its real tokens do
    row_form: RowForm | None = None  # it is then served by the graph handler for that kind
    row_bytes: int | None = None  # of its outputs, if it runs any number of rows in bounded memory by itself
    answers_every_row = False  # it refuses the rows that it has no answer for, and never gives NaN for a gap

    @abstractmethod
    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        """Takes inputs that fit the signature and returns every output, in the signature's order.

        An engine that can stop early hands `on_cancel` a function that does so, which another thread may call.
        """

    def run_large(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        """As `run`, but it keeps none of the working memory."""
        return self.run(inputs, on_cancel)

    def for_first_token(self) -> Mapping[str, Any]:
        """More inputs, for a caller that reads only each text's first token. Its outputs may then have no others."""
        return {}

    # The rest may be slow the first time.

    def cost_follows_size(self) -> bool:
        """False if a small input could make a run long: by a loop, a wide network, or a wait for Java to start."""
        return False

    def keeps_rows_apart(self, inputs: Mapping[str, Any], with_rows: Collection[str]) -> bool:
        """Whether the model's structure rules out a dependence between distant rows, which no short trial could see.

        `with_rows` names the inputs whose first axis holds the rows.
        """
        return self.row_form is not None  # those engines score one record at a time

    def may_hide_nan(self) -> bool:
        """Whether it is known to have no case for NaN, which it may yet turn into a number."""
        return False

    def may_return_input_text(self) -> bool:
        """False if all the text in its outputs is its own, as labels are."""
        return any("string" in port.dtype for port in self.signature.inputs)


def load_engine(file: Path, resources: Resources) -> Engine:
    module = engine_module(file)
    if resources.gpu is not None and (reason := engine_of(file).cpu_only):
        fall_back_to_cpu(file, resources, reason)
    engine: Engine = module.load(file, resources)
    return engine


def has_cuda(file: Path) -> bool:
    """Whether the installed build of the file's framework can use a GPU at all."""
    module = engine_module(file)
    return hasattr(module, "has_cuda") and bool(module.has_cuda())


def fall_back_to_cpu(file: Path, resources: Resources, reason: str) -> None:
    """For an engine that cannot use the GPU that it was given. Raises if it has to."""
    if resources.gpu_required:
        raise ModelError(f"{file.name} cannot run on {resources.device}: {reason}")
    log.warning("%s runs on the CPU, since it cannot on %s: %s", file.name, resources.device, reason)


def engine_module(file: Path) -> Any:
    row = engine_of(file)
    if row.check:
        registry.load(row.check)(file)
    with requires_extra(row.extra, file.name) if row.extra else nullcontext():
        return registry.load(row.module)
