"""The thread that looks for new versions. It exists only once a model has a source that can change."""

import threading
from collections.abc import Callable, Iterable
from time import monotonic
from weakref import WeakKeyDictionary

from emberlet.core.errors import EmberletError
from emberlet.core.logs import log
from emberlet.serving.managed import ManagedModel
from emberlet.serving.workers import GRACE_SECONDS


class Poller:
    def __init__(self, models: Callable[[], list[ManagedModel]]) -> None:
        self._models = models
        self._due: WeakKeyDictionary[ManagedModel, float] = WeakKeyDictionary()
        self._last_errors: WeakKeyDictionary[ManagedModel, str] = WeakKeyDictionary()
        self._reconciling: set[ManagedModel] = set()
        self._thread = threading.Thread(target=self._run, name="emberlet-poller", daemon=True)
        self._starting = threading.Lock()
        self._wake = threading.Event()
        self._closed = False

    def watch(self, models: Iterable[ManagedModel]) -> None:
        if any(model.source.poll_seconds for model in models):
            with self._starting:
                if self._thread.ident is None:
                    self._thread.start()
            self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(GRACE_SECONDS)

    def _run(self) -> None:
        while not self._closed:
            self._wake.clear()
            self._wake.wait(self._poll_those_due())

    def _poll_those_due(self) -> float | None:
        """Returns how long to wait."""
        polled = [model for model in self._models() if model.source.poll_seconds]
        for model in polled:
            if monotonic() >= self._due.setdefault(model, monotonic() + model.source.poll_seconds):
                self._poll(model)
                self._due[model] = monotonic() + model.source.poll_seconds
        return max(0, min(self._due[model] for model in polled) - monotonic()) if polled else None

    def _poll(self, model: ManagedModel) -> None:
        if model in self._reconciling or not self._attempt(model, model.source.poll) or model.is_reconciled():
            return
        # On a thread of its own, so that one slow load keeps no other model's version waiting.
        self._reconciling.add(model)
        threading.Thread(target=self._reconcile, args=(model,), name="emberlet-reconcile", daemon=True).start()

    def _reconcile(self, model: ManagedModel) -> None:
        self._attempt(model, model.reconcile)
        self._reconciling.discard(model)

    def _attempt(self, model: ManagedModel, action: Callable[[], object]) -> bool:
        try:
            action()
        except Exception as error:
            if self._last_errors.get(model) != str(error):  # once, not at every poll
                unexpected = not isinstance(error, EmberletError)
                log.warning("Cannot look for versions of %s: %s", model.name, error, exc_info=unexpected)
            self._last_errors[model] = str(error)
            return False
        self._last_errors.pop(model, None)
        return True
