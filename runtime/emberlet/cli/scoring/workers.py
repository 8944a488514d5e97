"""Answers requests on all cores, and gives the replies in order.

Reading rows holds the GIL, so each further core gets a process with its own copy of the model. A task spends its time
in the model, and shares one copy between threads.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import replace
from queue import SimpleQueue
from typing import TypeVar

from emberlet.core.errors import EmberletError, WorkerDied
from emberlet.core.logs import log
from emberlet.core.machine import Machine
from emberlet.core.memory import resident_bytes
from emberlet.core.messages import Reply, Request
from emberlet.engines import Resources
from emberlet.serving.offline import NO_DEADLINE_SECONDS, OfflineModel
from emberlet.serving.workers import WorkerGone
from emberlet.serving.workers.abort import Abort
from emberlet.serving.workers.building import WorkerConfig
from emberlet.serving.workers.process import ProcessWorker

_Item = TypeVar("_Item")

_WAITING_A_CORE = 2
_SECONDS_TO_STOP = 10
_SWITCH_SECONDS = 0.0005  # or this process's own chunk would keep the threads that feed the others waiting for the GIL


def in_order(
    model: OfflineModel, items: Iterable[_Item], request_of: Callable[[_Item], Request], *, is_large: bool
) -> Generator[tuple[_Item, Reply], None, None]:
    """Close it. Only a large file repays the start of other processes."""
    cores = max(1, round(model.service.cpus))
    processes = min(cores - 1, _room_for_processes()) if is_large and _gains_by_processes(model) else 0
    jobs: SimpleQueue[tuple[Request, Future[Reply]] | None] = SimpleQueue()
    abort, interval = Abort(), sys.getswitchinterval()

    def answer_jobs(answer: Callable[[Request], Reply]) -> None:
        while (job := jobs.get()) and not abort.is_set:
            try:
                job[1].set_result(answer(job[0]))
            except BaseException as error:
                job[1].set_exception(error)

    def here() -> None:
        answer_jobs(lambda request: model(request, patient=True)[0])

    def elsewhere() -> None:
        try:
            worker = _start_process(model, abort)
        except (EmberletError, OSError) as error:
            if not abort.is_set:
                log.warning("Going on with one process fewer: %s", error)
            return
        with abort.calling(worker.kill):
            answer_jobs(lambda request: _answer_in(worker, request, model))
        worker.close()

    threads = [threading.Thread(target=elsewhere if n < processes else here, daemon=True) for n in range(cores)]
    log.addFilter(lambda record: record.module != "process")  # a dead worker is the job's error, and is not replaced
    waiting: deque[tuple[_Item, Request, Future[Reply]]] = deque()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        for thread in threads:
            thread.start()
        for item in items:
            waiting.append((item, request_of(item), Future()))
            jobs.put(waiting[-1][1:])
            if len(waiting) > _WAITING_A_CORE * cores:
                yield waiting[0][0], waiting[0][2].result()
                waiting.popleft()
        for item, _, future in waiting:
            yield item, future.result()
    finally:
        sys.setswitchinterval(interval)
        abort.set()
        for _, request, _ in waiting:
            request.cancellation.cancel()
        for _ in threads:
            jobs.put(None)
        for thread in filter(threading.Thread.is_alive, threads):  # one that is in an engine at the exit would abort it
            thread.join(_SECONDS_TO_STOP)


def _gains_by_processes(model: OfflineModel) -> bool:
    statuses = model.servable.pool.statuses()
    return (
        os.name == "posix" and model.servable.model.style != "task" and all(status.gpu is None for status in statuses)
    )


def _room_for_processes() -> int:
    """How many as large as this one fit in half the free memory."""
    memory, size = Machine().memory(), resident_bytes(os.getpid())
    return (memory.limit_bytes - memory.used_bytes) // (2 * size) if memory and size else sys.maxsize


def _start_process(model: OfflineModel, abort: Abort) -> ProcessWorker:
    settings = replace(model.service.manager.resolve(None)[1], log_level="error")  # this process has given the warnings
    config = WorkerConfig(model.servable.model._replace(manifest=None), settings, Resources(threads=1), warm_up=False)
    return ProcessWorker(config, os.environ | {"PYTHONUNBUFFERED": "1"}, lambda: None, abort)


def _answer_in(worker: ProcessWorker, request: Request, model: OfflineModel) -> Reply:
    request.model, request.hang_seconds = (
        model.servable.model.name,
        model.service.settings.timeout_seconds or NO_DEADLINE_SECONDS,
    )
    try:
        return worker.run([request])[0]
    except WorkerGone:
        return Reply.of_error(WorkerDied(f"a worker of {model.servable.model.name} has gone"))
