"""Opens a session on a GPU, and proves that it is there: onnxruntime falls back to the CPU without a word."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import onnxruntime

from emberlet.core.errors import ModelError

CUDA = "CUDAExecutionProvider"

_OPTIONS = {
    "use_tf32": "0",  # it keeps 10 bits of a float32's 23, which would change answers
    "cudnn_conv_algo_search": "HEURISTIC",  # the default tries every algorithm on each new input shape
}


def open_on_gpu(open_session: Callable[[Any, Sequence[Any]], Any], options: Any, gpu: int) -> Any:
    if CUDA not in onnxruntime.get_available_providers():
        raise ModelError(
            "this onnxruntime is built for the CPU. Build the image with --gpu, or run: "
            "pip uninstall onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )
    _load_nvidia_libraries()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = open_session(options, [(CUDA, _OPTIONS | {"device_id": str(gpu)})])
    if CUDA not in session.get_providers():
        raise ModelError(
            f"onnxruntime {onnxruntime.__version__} could not start CUDA. It needs the CUDA and cuDNN that it was "
            "built for (pip install 'onnxruntime-gpu[cuda,cudnn]'), and a driver as new"
        )
    # Older releases cannot say where the operators went.
    parts: list[Any] = getattr(session, "get_provider_graph_assignment_info", list)()
    if parts and all(part.ep_name != CUDA for part in parts):
        raise ModelError("CUDA has none of this graph's operators, so it would all run on the CPU")
    return session


@cache
def _load_nvidia_libraries() -> None:
    onnxruntime.preload_dlls()  # those in NVIDIA's wheels are on no library path; it prints any that it misses
