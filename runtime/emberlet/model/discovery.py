"""Which models are wanted at start-up: those named, else the environment's, else SageMaker's, else the image's."""

import os
from collections.abc import Sequence
from pathlib import Path

from emberlet.core import paths
from emberlet.core.errors import UsageError
from emberlet.model.specs import ModelSpec, is_multi_model_endpoint, parse_spec
from emberlet.model.store import ModelStore
from emberlet.settings import Settings


def choose_models(named: Sequence[str | ModelSpec], settings: Settings) -> tuple[list[ModelSpec], str]:
    """The models to serve from the start, and where the choice came from."""
    if named:
        return [parse_spec(each) if isinstance(each, str) else each for each in named], "the arguments"
    if listed := [text.strip() for text in os.environ.get("EMBERLET_MODELS", "").split(",") if text.strip()]:
        return [parse_spec(text) for text in listed], "EMBERLET_MODELS"
    if is_multi_model_endpoint():
        return [], "SageMaker, as it asks"
    if settings.lazy:
        return [], f"{settings.model_store}, on first use"
    store = None if settings.management_address else settings.model_store
    if store and (stored := ModelStore(store).specs()):
        return stored, "the model store"
    mounted = paths.sagemaker_base() / "model"
    if _entries(mounted):
        return [ModelSpec(str(mounted))], "SageMaker's model folder"
    if baked := _entries(paths.BAKED_MODELS):
        return [ModelSpec(str(folder), folder.name) for folder in baked], "the image"
    if settings.management_address:
        return [], "the management API"
    raise UsageError(f"no model to serve: name one, set EMBERLET_MODELS, or mount one at {mounted}")


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []
