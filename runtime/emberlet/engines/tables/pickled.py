"""An estimator or a booster that joblib, pickle or skops saved."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib
import sklearn
from threadpoolctl import ThreadpoolController

from emberlet.core.errors import ModelError
from emberlet.core.extras import install_advice
from emberlet.engines import Resources
from emberlet.engines.tables.boosters import BareBooster, library_of
from emberlet.engines.tables.columns import final_step
from emberlet.engines.tables.engine import LibraryEngine
from emberlet.engines.tables.own_modules import OwnModules, advice_on_main
from emberlet.engines.tables.table import catching_warnings, first_line
from emberlet.model.engine_files import OTHER_FRAMEWORKS
from emberlet.model.mlflow import check_python

_SAVED_BY = re.compile(r"Trying to unpickle estimator \w+ from version (\S+) when")


def load(file: Path, resources: Resources) -> LibraryEngine:
    estimator = _read(file)
    if library := library_of(last := final_step(estimator)):
        served = library.adopt(last, resources.threads)
        estimator = served if last is estimator else estimator
    if not (isinstance(estimator, BareBooster) or (hasattr(estimator, "predict") and hasattr(estimator, "get_params"))):
        kind = type(estimator).__name__
        raise ModelError(f"{file.name} holds a {kind}, not a scikit-learn estimator with `predict`. {OTHER_FRAMEWORKS}")
    openmp = ThreadpoolController().select(user_api="openmp")

    @contextmanager
    def limit_threads() -> Iterator[None]:
        # An estimator keeps the n_jobs that it was trained with, which would start workers on every call.
        with joblib.parallel_backend("sequential"), openmp.limit(limits=resources.threads):
            yield

    return LibraryEngine(estimator, file.name, limit_threads)


def _read(file: Path) -> Any:
    check_python(file.parent, sys.version_info[:2])
    failure, estimator, modules = None, None, OwnModules(file.absolute().parent)
    with catching_warnings, modules.importable(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            estimator = _read_skops(file) if file.suffix.lower() == ".skops" else joblib.load(file)
        except MemoryError:
            raise
        except Exception as error:
            failure = error
    saved_by = next((match[1] for found in caught if (match := _SAVED_BY.match(str(found.message)))), None)
    mismatch = f"{file.name} was saved by scikit-learn {saved_by}, but this is {sklearn.__version__}"
    remedy = install_advice(f"scikit-learn=={saved_by}")
    if failure and saved_by:
        raise ModelError(f"{mismatch}, which cannot load it ({first_line(failure)}). {remedy}")
    if failure:
        raise ModelError(f"scikit-learn {sklearn.__version__} cannot load {file.name}: {_explain(failure)}")
    if saved_by:
        warnings.warn(f"{mismatch}, so its answers may be wrong. {remedy}", stacklevel=1)
    return estimator


def _read_skops(file: Path) -> Any:
    """Trusted as far as a pickle is, since a model may run any code."""
    import skops.io

    return skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))


def _explain(failure: Exception) -> str:
    package = (failure.name or "").partition(".")[0] if isinstance(failure, ModuleNotFoundError) else ""
    if package and package != "sklearn":
        return (
            f"it needs {package}, which is not installed. Install it and add it to `requirements`, or if it is your "
            f"own, put {package}.py beside the file"
        )
    if advice := advice_on_main(failure):
        return advice
    return f"{type(failure).__name__}: {failure}. It may be damaged, or saved by another version"
