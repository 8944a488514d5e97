"""Turns a model's folder into a pool of warmed workers, and decides where they live."""

import gc
import os
import re
import threading
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from emberlet.core import registry
from emberlet.core.errors import ModelError
from emberlet.core.logs import log
from emberlet.core.machine import on_lambda
from emberlet.engines import Resources, has_cuda
from emberlet.handlers.batching import choose_batching
from emberlet.metrics.recorder import Recorder
from emberlet.model.engine_files import engine_of
from emberlet.model.folder import ModelFolder
from emberlet.serving.gpus import Gpus
from emberlet.serving.workers import Runner, Worker, WorkerPool
from emberlet.serving.workers.abort import Abort
from emberlet.serving.workers.building import Builder, Phases, WorkerConfig, import_engine
from emberlet.serving.workers.shared import SharedPool
from emberlet.serving.workers.threads import ThreadPool
from emberlet.settings import Settings

if TYPE_CHECKING:
    from emberlet.serving.workers.dedicated import StartWorker

_StartOn = Callable[[Callable[[], None], int | None], Worker]  # a StartWorker that is also told its GPU

_GRAPH_WORKERS_A_GPU = 2  # one decodes while the other runs
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# sys.path and sys.modules have room for one model's code, even in a program that makes several apps.
_interpreter = threading.Lock()


class Loader:
    def __init__(self, settings: Settings, cpus: float, recorder: Recorder, *, warm_up: bool) -> None:
        self._recorder = recorder
        self._warm_up = warm_up
        self._cores = max(1, round(cpus))
        self._users_variables = {name: os.environ[name] for name in _THREAD_VARIABLES if os.environ.get(name)}
        # At least two, so that one long call does not hold up every other model.
        self._graph_threads = ThreadPool("emberlet-graphs", settings.workers or max(2, self._cores))
        self._has_interpreter = False
        self._gpus = Gpus(settings.device)
        self.runner = Runner()
        self.phases = Phases()
        self.threads = self._threads(settings)
        self.worker_observers: list[Callable[[str, float], None]] = []  # told each worker process's model and load time

    def prepare(self, model: ModelFolder) -> None:
        """Does the imports that all graphs share, so that no one model is charged for their memory."""
        if not model.needs_own_thread:
            self._limit_library_threads(1)  # graphs use no such pool, and NumPy starts sooner without one
            with self.phases.timing("imports"):
                import_engine(model)

    def load(
        self, model: ModelFolder, settings: Settings, abort: Abort, *, sole: bool, one_of_many: bool
    ) -> WorkerPool:
        """`sole` is for the only model that this process will ever hold. `settings` are the model's own."""
        started = perf_counter()
        threads = settings.threads or 1 if one_of_many else self._threads(settings)
        has_the_machine = sole and not (settings.threads or settings.workers or settings.memory_budget_mb)
        resources = Resources(threads, one_of_many, gpu_required=self._gpus.required, has_the_machine=has_the_machine)
        config = WorkerConfig(model._replace(manifest=None), settings, resources, self._warm_up)
        own_thread = model.needs_own_thread  # it reads the folder each time
        builder = Builder(config, self.phases)
        if not own_thread:
            builder.preload()
            self.prepare(model)
        gpus = len(self._gpus.numbers) if self._gpus.required or own_thread or has_cuda(model.model_file()) else 0
        batching = choose_batching(settings, model.config.batch)
        pool: WorkerPool
        # A graph that waits for its batches to fill must not do that on the threads that all share.
        if not (own_thread or gpus or (batching and batching.max_delay_ms)):
            worker, engine = builder.build(None), builder.engine(resources)
            size = settings.workers or self._graph_threads.size
            pool = SharedPool(worker, size, self._graph_threads, self.runner, engine.cost_follows_size)
        else:
            from emberlet.serving.workers.dedicated import DedicatedPool

            size = settings.workers or self._default_workers(gpus, own_thread=own_thread)
            if size > 1 and registry.STYLES[model.style].process_each and on_lambda():
                log.warning(
                    "%s gets one worker, not %d: Lambda sends a process one request at a time", model.name, size
                )
                size = 1
            is_isolated = settings.isolation == "process" or settings.hidden_variables
            may_stay = sole and not is_isolated and (size == 1 or not _needs_a_process_each(model))
            here = not own_thread or (may_stay and self._claim_interpreter())
            start = self._in_thread(config, builder) if here else self._in_process(config, abort)
            pool = DedicatedPool(
                model.name, self._on_assigned_gpu(start, gpus), size, self.runner, settings.worker_lifetime
            )
            pool.on_stuck = builder.forget_code
        self._recorder.record_load(model.name, perf_counter() - started)
        return pool

    def close(self) -> None:
        self._graph_threads.close()
        if self._has_interpreter:
            self._has_interpreter = False
            _interpreter.release()

    def _default_workers(self, gpus: int, *, own_thread: bool) -> int:
        if own_thread:  # only the user knows whether it uses a GPU, and so is worth a copy on each
            return gpus if self._gpus.required else 1
        return gpus * _GRAPH_WORKERS_A_GPU or self._graph_threads.size

    def _on_assigned_gpu(self, start: _StartOn, gpus: int) -> "StartWorker":
        if not gpus:
            return lambda on_exit: start(on_exit, None)
        pool = object()
        return lambda on_exit: self._gpus.assign_gpu(pool, partial(start, on_exit))

    def _claim_interpreter(self) -> bool:
        if not self._has_interpreter and _interpreter.locked():
            gc.collect()  # the app that holds it may be garbage
        self._has_interpreter = self._has_interpreter or _interpreter.acquire(blocking=False)
        return self._has_interpreter

    def _threads(self, settings: Settings) -> int:
        return settings.threads or max(1, self._cores // (settings.workers or 1))

    def _in_thread(self, config: WorkerConfig, builder: Builder) -> _StartOn:
        self._limit_library_threads(config.resources.threads)

        def start(on_exit: Callable[[], None], gpu: int | None) -> Worker:
            worker = builder.build(gpu)
            self._recorder.record_custom(config.model.name, worker.load_metrics)
            return worker

        return start

    def _in_process(self, config: WorkerConfig, abort: Abort) -> _StartOn:
        from emberlet.serving.workers.process import ProcessWorker

        hidden = config.settings.hidden_variables
        environment = {name: value for name, value in os.environ.items() if not (hidden and re.fullmatch(hidden, name))}
        environment |= self._thread_variables(config.resources.threads) | {"PYTHONUNBUFFERED": "1"}

        def start(on_exit: Callable[[], None], gpu: int | None) -> Worker:
            started = perf_counter()
            worker = ProcessWorker(config.on(gpu), environment, on_exit, abort)
            for observe in self.worker_observers:
                observe(config.model.name, perf_counter() - started)
            self._recorder.record_custom(config.model.name, worker.load_metrics)
            for phase, seconds in worker.phases.items():
                self.phases.add(phase, seconds)
            return worker

        return start

    def _limit_library_threads(self, threads: int) -> None:
        for name, count in self._thread_variables(threads).items():
            os.environ.setdefault(name, count)

    def _thread_variables(self, threads: int) -> dict[str, str]:
        """Libraries size their pools when imported, by the host's cores rather than the container's share."""
        count = self._users_variables.get("OMP_NUM_THREADS", str(threads))
        return dict.fromkeys(_THREAD_VARIABLES, count) | self._users_variables


def _needs_a_process_each(model: ModelFolder) -> bool:
    finders = (engine.imported_by for engine in registry.ENGINES if engine.one_thread and engine.imported_by)
    if registry.STYLES[model.style].process_each or any(registry.load(find)(model) for find in finders):
        return True
    try:
        return engine_of(model.model_file()).one_thread
    except ModelError:  # a handler needs no model file
        return False
