"""Watches the real engine."""

import threading

from emberlet.engines.onnx.engine import OnnxEngine
from emberlet.handlers.graph.independence import Proof


def watch_runs(monkeypatch):
    """A list that gets the first input's shape for every run, other than those of a trial."""
    shapes, run, holds, local = [], OnnxEngine.run, Proof.holds, threading.local()

    def watched(self, inputs, on_cancel, **options):
        if not getattr(local, "in_trial", False):
            shapes.append(next(iter(inputs.values())).shape)
        return run(self, inputs, on_cancel, **options)

    def unwatched(self, *arguments, **options):
        local.in_trial = True
        try:
            return holds(self, *arguments, **options)
        finally:
            local.in_trial = False

    monkeypatch.setattr(OnnxEngine, "run", watched)
    monkeypatch.setattr(Proof, "holds", unwatched)
    return shapes
