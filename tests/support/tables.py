"""A small table with every usual kind of column, and models that are fitted on it."""

import io

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

NUMBERS, WORDS = ["age", "income", "calls", "joined"], ["city", "plan"]


def make_table(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "city": random.choice(["Oslo", "Lima", "Pune", "Kyiv", "Graz", "Doha"], rows),
            "income": random.lognormal(10, 1, rows).round(2),
            "plan": random.choice(["basic", "plus", "max"], rows),
            "calls": random.poisson(1, rows).astype(float),
            "joined": 1.7e9 + random.integers(0, 10**7, rows),  # finer than float32
            "floor": random.choice([10, 20, 35], rows),
            "owner": random.random(rows) > 0.5,
        }
    )
    score = (table.age - 45) / 15 + table.city.isin(["Oslo", "Graz"]) - table.calls / 2 + (table.floor == 20)
    score += np.log(table.income) - 10 + (table.joined - 1.705e9) / 5e6 + table.owner + random.normal(size=rows) / 2
    table.loc[random.random(rows) < 0.1, "income"] = np.nan
    table.loc[random.random(rows) < 0.1, "city"] = np.nan
    return table, score.to_numpy()


TABLE, SCORE = make_table(400, seed=0)
NEW, NEW_SCORE = make_table(200, seed=1)
TARGETS = {"score": SCORE, "count": np.exp(SCORE / 3).round(), "two": (SCORE > 0.5).astype(int)}
TARGETS |= {"three": np.digitize(SCORE, [-0.5, 1.5]), "both": np.column_stack([SCORE, SCORE**2])}
TARGETS |= {"words": np.array(["stays", "leaves"])[TARGETS["two"]], "truth": SCORE > 0}
TARGETS |= {"column": SCORE[:, np.newaxis], "grades": np.array(["c", "a", "b"])[TARGETS["three"]]}


def as_categories(table):
    return table.astype(
        {name: pd.CategoricalDtype(sorted(TABLE[name].dropna().unique())) for name in (*WORDS, "floor")}
    )


def columns(numbers=(), encoder=None, **options):
    encoder = encoder or OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer(
        (make_pipeline(*numbers or (SimpleImputer(strategy="median"), StandardScaler())), NUMBERS),
        (make_pipeline(SimpleImputer(strategy="constant", fill_value="none"), encoder), WORDS),
        (OneHotEncoder(), ["floor"]),
        remainder="passthrough",
        **options,
    )


def pickled(model):
    joblib.dump(model, file := io.BytesIO())
    return file.getvalue()


def records(table):
    """With every digit, which to_json would round."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def assert_answers_as(replies, model, table):
    predicted = model.predict(table)
    if "prediction" in replies[0]:
        np.testing.assert_allclose([reply["prediction"] for reply in replies], predicted, rtol=1e-6, atol=1e-6)
        return
    assert [reply["label"] for reply in replies] == predicted.ravel().tolist()
    assert ("probabilities" in replies[0]) == hasattr(model, "predict_proba")
    if hasattr(model, "predict_proba"):
        found = [[reply["probabilities"][str(name)] for name in model.classes_] for reply in replies]
        np.testing.assert_allclose(found, model.predict_proba(table), atol=1e-6)
