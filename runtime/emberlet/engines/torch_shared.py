"""What the engines for TorchScript and for `torch.export` both need of torch."""

import re
from pathlib import Path
from typing import Any

import torch

from emberlet.core.errors import ModelError, OutOfMemory, PredictionError
from emberlet.engines import Resources, fall_back_to_cpu

USE_A_HANDLER = "which needs a handler with its own `predict`"

_NO_MEMORY = re.compile("out of memory|can't allocate memory|bad_alloc")
_CAUSED_BY_INPUT = re.compile(
    r"shape|size|dimension|\dD\b|channels|out of (range|bounds)|builtins\.(Value|Assertion)Error", re.IGNORECASE
)


def has_cuda() -> bool:
    return bool(torch.backends.cuda.is_built())


def device_for(file: Path, resources: Resources) -> str:
    if resources.gpu is None:
        return "cpu"
    if resources.gpu < torch.cuda.device_count():
        torch.backends.cudnn.allow_tf32 = False  # it would change answers
        return resources.device
    fall_back_to_cpu(file, resources, "torch does not find it" if has_cuda() else "this torch is built for the CPU")
    return "cpu"


def use_threads(threads: int) -> None:
    if torch.get_num_threads() != threads:  # the count is each thread's own, and models share threads
        torch.set_num_threads(threads)


def fault_in_input(error: Exception) -> str:
    """The cause of a failed run. Raises if the input is not to blame."""
    cause = str(error).strip().rpartition("\n")[2].removeprefix("RuntimeError: ")  # less TorchScript's traceback
    if _NO_MEMORY.search(cause):
        raise OutOfMemory(f"the model ran out of memory: {cause}") from None
    if not _CAUSED_BY_INPUT.search(cause):
        raise PredictionError(f"the model failed: {cause}").with_details(str(error)) from None
    return cause


def name_of(dtype: Any) -> str:
    if dtype == torch.bfloat16 or dtype.is_complex:
        raise ModelError(f"the model computes in {str(dtype).removeprefix('torch.')}, {USE_A_HANDLER}")
    return str(dtype).removeprefix("torch.")


def to_array(value: Any) -> Any:
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).contiguous().numpy(force=True)
