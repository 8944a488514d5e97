"""Which engine runs a file, decided without importing any engine."""

from pathlib import Path

from emberlet.core import registry
from emberlet.core.errors import ModelError
from emberlet.core.registry import ENGINE_BY_SUFFIX, ENGINES, EngineRow

SUFFIXES = ", ".join(ENGINE_BY_SUFFIX)
OTHER_FRAMEWORKS = (
    "For XGBoost, LightGBM and the like, load the file in handler.py and list its package in `requirements`"
)


def engine_of(file: Path) -> EngineRow:
    if engine := ENGINE_BY_SUFFIX.get(file.suffix.lower()):
        return engine
    for engine in ENGINES:
        if engine.detect and file.match(engine.detect[0]) and registry.load(engine.detect[1])(file):
            return engine
    raise ModelError(f"no engine runs {file.name}; model files end in {SUFFIXES}. {OTHER_FRAMEWORKS}")


def detected_files(folder: Path) -> list[Path]:
    """The model files that no suffix marks."""
    rules = (engine.detect for engine in ENGINES if engine.detect)
    return [file for glob, test in rules for file in sorted(folder.glob(glob)) if registry.load(test)(file)]


def side_files(file: Path) -> list[Path]:
    """The other files or folders that loading it reads."""
    reference = engine_of(file).side_files
    return list(registry.load(reference)(file)) if reference else []
