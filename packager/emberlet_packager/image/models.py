"""Stages the models that go into one image."""

from collections.abc import Sequence
from pathlib import Path

from emberlet.core.errors import UsageError
from emberlet.model.config import Overrides
from emberlet_packager.stage import StagedModel, stage_model


def stage_models(
    specs: Sequence[str], scratch: Path, overrides: Overrides, *, verify: bool, output: Path | None = None
) -> list[StagedModel]:
    """`output` is left out of a model's folder that holds it."""
    if overrides.samples and len(specs) != 1:
        raise UsageError("--sample needs exactly one MODEL")
    models: dict[str, StagedModel] = {}
    for number, spec in enumerate(specs):
        model = stage_model(spec, scratch / f"model-{number}", overrides, verify=verify, output=output)
        if model.name in models:
            raise UsageError(f"two models are named {model.name!r}; give one another name with NAME={spec}")
        models[model.name] = model
    return list(models.values())
