"""A table model through its own library, with one call of it for each request."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np

KIND, MODEL = os.environ["BENCH_KIND"], Path(os.environ["BENCH_MODEL"])
THREADS = int(os.environ["BENCH_THREADS"])
CATEGORIES = json.loads((MODEL.parent / "categories.json").read_text())


def load():
    """Gives the function from a DataFrame, or from a booster's matrix, to the chances of the second class."""
    if KIND == "forest":
        import joblib
        import sklearn

        sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
        pipeline = joblib.load(MODEL)
        pipeline[-1].n_jobs = THREADS
        return lambda table: pipeline.predict_proba(table)[:, 1]
    if KIND == "xgboost":
        import xgboost

        booster = xgboost.Booster({"nthread": THREADS}, model_file=MODEL)
        return lambda table: booster.inplace_predict(table, validate_features=False)
    import lightgbm

    booster = lightgbm.Booster(model_file=MODEL)
    return lambda table: booster.predict(table, num_threads=THREADS)


def typed(frame):
    """A column that is all gaps has no type, and a booster takes categories only in pandas' type for them."""
    for name, dtype in frame.dtypes.items():
        if name in CATEGORIES and KIND != "forest":
            frame[name] = frame[name].astype(_category_type(name))
        elif name not in CATEGORIES and dtype.kind == "O":
            frame[name] = frame[name].astype(float)
    return frame


@cache
def _category_type(name):
    import pandas as pd

    return pd.CategoricalDtype(CATEGORIES[name])


def frame_of(records):
    import pandas as pd

    return typed(pd.DataFrame(records))


_CODES = {name: {value: code for code, value in enumerate(values)} for name, values in CATEGORIES.items()}


def matrix_of(records):
    """What a user who tunes by hand would write, and must then keep in step with training."""
    rows = [[_CODES[name].get(cell) if name in _CODES else cell for name, cell in row.items()] for row in records]
    return np.array(rows, np.float64)


def answers(chances):
    return [
        {"label": int(chance > 0.5), "probabilities": {"0": 1 - chance, "1": chance}} for chance in chances.tolist()
    ]
