"""The XGBoost, LightGBM or CatBoost that a file needs, and what that version needs beside it."""

from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.version import Version

from emberlet.model.folder import ModelFolder
from emberlet_packager.hooks import EngineHooks
from emberlet_packager.pickles import Contents, read_contents

LIBRARIES = ("xgboost", "lightgbm", "catboost")

# Older releases break on these, without saying so in their metadata.
_XGBOOST_LIMITS = {"2.1": "numpy<2", "2.1.4": "scikit-learn<1.6", "3.2": "pandas<3"}
_LIGHTGBM_3 = ("lightgbm<4", "numpy<2", "pandas<3", "scikit-learn<1.6")


class Hooks(EngineHooks):
    def requirements(self, model: ModelFolder, file: Path | None, listed: Collection[str]) -> list[str]:
        return list(booster_requirements(self.row.name, read_contents(file), listed, is_pickled=False)) if file else []


def booster_requirements(
    library: str, contents: Contents, listed: Collection[str], *, is_pickled: bool
) -> Iterator[str]:
    """`xgboost` stands for either of its builds, one of which is chosen where it is installed."""
    others = {"numpy", *(["scikit-learn", *contents.packages] * is_pickled)}
    limits: list[str] = []
    if library == "xgboost" and "xgboost" not in listed and "xgboost-cpu" not in listed:
        yield f"xgboost=={contents.xgboost}" if contents.xgboost else "xgboost"
        saved_by = Version((contents.xgboost or "999").removesuffix(".*"))
        limits = [limit for mended_in, limit in _XGBOOST_LIMITS.items() if saved_by < Version(mended_in)]
    elif library == "lightgbm" and "lightgbm" not in listed:
        # Any later release reads its text, but an estimator's attributes changed in 4.0.
        first, *limits = _LIGHTGBM_3 if is_pickled and (contents.lightgbm_format or 4) < 4 else ["lightgbm>=4"]
        yield first
    elif library == "catboost":
        yield "catboost>=1.2"
    yield from (limit for limit in limits if limit.partition("<")[0] in others)
