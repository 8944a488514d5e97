"""Loads the models on a thread, so that a slow load can go on after the init phase.

On demand, Lambda gives init 10 s, and then throws the process away and starts again inside the first invocation.
"""

import threading
from collections.abc import Sequence

from emberlet.core.errors import EmberletError
from emberlet.core.logs import log, log_error
from emberlet.core.threads import loading_model
from emberlet.model.specs import ModelSpec
from emberlet.serving.service import Service
from emberlet.serving.startup import log_ready, process_age

INIT_SECONDS = 8.5  # from the process's start; the rest of the 10 s is for what Lambda does before and after


class Loading:
    def __init__(self, service: Service, specs: Sequence[ModelSpec]) -> None:
        self._service = service
        self._ended = threading.Event()
        self.error: BaseException | None = None
        threading.Thread(target=self._load, args=(specs,), name="emberlet-load", daemon=True).start()

    def wait_in_init(self) -> None:
        if not self.wait(INIT_SECONDS - (process_age() or 1)):
            log.warning("The models did not load within Lambda's init phase, so the first call waits for the rest")

    def wait(self, seconds: float | None) -> bool:
        """False if the load is still going on. Raises what made it fail."""
        ended = self._ended.wait(seconds)
        if self.error:
            raise self.error
        return ended

    def _load(self, specs: Sequence[ModelSpec]) -> None:
        try:
            with loading_model():
                self._service.manager.start(specs)
            log_ready(self._service)
        except BaseException as error:
            if isinstance(error, EmberletError):
                log_error(error)
            self._service.close()
            self.error = error
        finally:
            self._ended.set()
