"""Three models of one table of twenty columns, four of them categories, and the answers that their libraries give."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from workloads import MODELS, NOISE, largest_error, pack

FILES = {"forest": "model.joblib", "xgboost": "model.ubj", "lightgbm": "model.txt"}
CATEGORIES = {f"kind_{size}": [f"type {number:02}" for number in range(size)] for size in (3, 5, 12, 30)}
MANY_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class TableWorkload:
    name: str
    kind: str
    inputs: list[list[dict[str, Any]]]  # each request's records
    expected: list[np.ndarray]

    def check(self, index: int, reply: bytes | str, variant: str = "") -> float:
        found = np.array([row["probabilities"]["1"] for row in json.loads(reply)["predictions"]])
        return largest_error(found, self.expected[index], NOISE, f"{self.name} request {index}: {reply[:200]!r}")


def table(rows: int, seed: int) -> pd.DataFrame:
    """Four of the numbers have gaps."""
    chance = np.random.default_rng(seed)
    numbers = chance.normal(size=(rows, 16))
    numbers[:, :4][chance.random((rows, 4)) < 0.05] = np.nan
    kinds = {name: pd.Categorical(chance.choice(values, rows), values) for name, values in CATEGORIES.items()}
    return pd.DataFrame(numbers, columns=[f"measure_{place}" for place in range(16)]).assign(**kinds)


@cache
def trained(kind: str) -> tuple[Any, Path]:
    import lightgbm
    import xgboost
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rows, file = table(8000, seed=0), MODELS / "tables" / FILES[kind]
    signal = np.sin(rows.iloc[:, :16].fillna(1) * 1.5) @ np.linspace(1, 0.2, 16) + rows.measure_4 * rows.measure_5
    signal += sum(np.cos(rows[name].cat.codes * 2.0) for name in CATEGORIES)
    labels = (signal + np.random.default_rng(1).normal(size=len(rows)) > 0).astype(int)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_name("categories.json").write_text(json.dumps(CATEGORIES))
    if kind == "forest":
        numbers, encoder = make_pipeline(SimpleImputer(), StandardScaler()), OneHotEncoder(handle_unknown="ignore")
        columns = make_column_transformer((encoder, list(CATEGORIES)), remainder=numbers, sparse_threshold=0)
        model = make_pipeline(columns, RandomForestClassifier(100, random_state=0)).fit(rows, labels)
        joblib.dump(model, file)
    elif kind == "xgboost":
        model = xgboost.XGBClassifier(n_estimators=300, enable_categorical=True, n_jobs=1).fit(rows, labels)
        model.save_model(file)
    else:
        model = lightgbm.LGBMClassifier(n_estimators=300, verbose=-1, n_jobs=1).fit(rows, labels)
        model.booster_.save_model(file)
    return model, file


def chances_of(kind: str, rows: pd.DataFrame) -> np.ndarray:
    return trained(kind)[0].predict_proba(rows)[:, 1]


@cache
def requests(kind: str, count: int, size: int) -> TableWorkload:
    rows = table(count * size, seed=2)
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    inputs = [records[start : start + size] for start in range(0, len(records), size)]
    return TableWorkload(f"{kind} x {size}", kind, inputs, np.split(chances_of(kind, rows), count))


@cache
def compiled(kind: str) -> Path:
    """Packed with the defaults."""
    source, sample = trained(kind)[1], MODELS / f"tables/{kind}-sample.json"
    sample.write_text(json.dumps(requests(kind, 1, 1).inputs[0]))
    return pack(source, f"{kind}-packed", "--sample", sample)
