"""The text tasks need a tokenizer."""

from emberlet.core.extras import EXTRAS
from emberlet.model.folder import ModelFolder


def requirements(model: ModelFolder) -> list[str]:
    return list(EXTRAS["text"]) if (model.config.task or "").startswith("text-") else []
