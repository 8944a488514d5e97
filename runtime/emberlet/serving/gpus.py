"""Which GPUs `--device` allows, and which of them each worker gets."""

import sys
import threading
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from weakref import WeakKeyDictionary

from emberlet.core.errors import EmberletError
from emberlet.core.machine import on_lambda
from emberlet.serving.workers import Worker


class NoGpu(EmberletError):
    pass


class Gpus:
    def __init__(self, device: str) -> None:
        self._device = device
        self.required = device.startswith("cuda")
        self._assigned: WeakKeyDictionary[Worker, tuple[object, int]] = WeakKeyDictionary()
        self._starting: list[tuple[object, int]] = []
        self._lock = threading.Lock()
        if self.required:
            _ = self.numbers  # fails at start-up, even where models load later

    @cached_property
    def numbers(self) -> tuple[int, ...]:
        """As CUDA counts them, so within CUDA_VISIBLE_DEVICES. Raises if a GPU is required and there is none."""
        if self._device == "cpu" or (on_lambda() and not self.required):
            return ()
        try:
            count = _count_gpus()
        except NoGpu as cause:
            if self.required:
                raise NoGpu(f"--device {self._device} needs a GPU, but {cause}. --device cpu runs without") from None
            return ()
        number = self._device.partition(":")[2]
        if number and int(number) >= count:
            raise NoGpu(f"--device {self._device} names no GPU: the last here is cuda:{count - 1}")
        return (int(number),) if number else tuple(range(count))

    def assign_gpu(self, pool: object, start: Callable[[int], Worker]) -> Worker:
        """Starts a worker on the GPU with the fewest workers of its pool. A tie goes to the least used GPU."""
        with self._lock:
            assigned = self._starting + [pair for worker, pair in self._assigned.items() if worker.alive]
            own, total = Counter(gpu for owner, gpu in assigned if owner is pool), Counter(gpu for _, gpu in assigned)
            gpu = min(self.numbers, key=lambda number: (own[number], total[number]))
            self._starting.append((pool, gpu))
        try:
            worker = start(gpu)
            with self._lock:
                self._assigned[worker] = pool, gpu
            return worker
        finally:
            with self._lock:
                self._starting.remove((pool, gpu))


def _count_gpus() -> int:
    """Asks the driver, which makes no context and so takes no GPU memory."""
    import ctypes

    library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        driver = ctypes.CDLL(library)
    except OSError:
        raise NoGpu(f"NVIDIA's driver ({library}) is not here; a container gets it from `--gpus all`") from None
    count, message = ctypes.c_int(), ctypes.c_char_p()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        driver.cuGetErrorString(status, ctypes.byref(message))
        raise NoGpu(f"NVIDIA's driver reports error {status}: {(message.value or b'unknown').decode()}")
    if not count.value:
        raise NoGpu("NVIDIA's driver finds none")
    return count.value
