"""Which engine runs a file, decided without importing any engine."""

from pathlib import Path, PurePosixPath

from emberlet.core import registry
from emberlet.core.errors import ModelError
from emberlet.core.registry import ENGINE_BY_SUFFIX, ENGINES, EngineRow

SUFFIXES = ", ".join(dict.fromkeys(engine.suffixes[0] for engine in ENGINES if engine.suffixes))
OTHER_FRAMEWORKS = "For another framework, load the file in handler.py and list its package in `requirements`"


def engine_of(file: Path) -> EngineRow:
    if engine := find_engine(file):
        return engine
    raise ModelError(f"no engine runs {file.name}; model files end in {SUFFIXES}. {OTHER_FRAMEWORKS}")


def find_engine(file: Path) -> EngineRow | None:
    if engine := ENGINE_BY_SUFFIX.get(file.suffix.lower()):
        return engine
    for engine in ENGINES:
        if engine.detect and file.match(engine.detect[0]) and registry.load(engine.detect[1])(file):
            return engine
    return None


def marks_a_model(name: str) -> bool:
    """Whether a file's name is enough to show that its folder is a model."""
    engine = ENGINE_BY_SUFFIX.get(PurePosixPath(name).suffix.lower())
    return bool(engine and not engine.is_last_resort)


def detected_files(folder: Path) -> list[Path]:
    """The model files that no suffix marks, other than last resorts."""
    rules = (engine.detect for engine in ENGINES if engine.detect and not engine.is_last_resort)
    return [file for glob, test in rules for file in sorted(folder.glob(glob)) if registry.load(test)(file)]


def side_files(file: Path) -> list[Path]:
    """The other files or folders that loading it reads."""
    reference = engine_of(file).side_files
    return list(registry.load(reference)(file)) if reference else []
