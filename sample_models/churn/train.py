"""Trains a churn model on made-up customers, and writes model.joblib."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def customers(count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """New customers leave more often, as do those on dear monthly contracts and those who call for help."""
    chance = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "contract": chance.choice(["monthly", "one year", "two years"], count, p=[0.5, 0.3, 0.2]),
            "payment": chance.choice(["card", "direct debit", "invoice"], count),
            "months": chance.integers(1, 73, count),
            "monthly_charge": chance.uniform(20, 110, count).round(2),
            "support_calls": chance.poisson(1.2, count),
            "usage_gb": chance.lognormal(3.8, 0.8, count).round(1),
        }
    )
    risk = 2 * (table.contract == "monthly") + 0.6 * (table.payment == "invoice") + 0.6 * table.support_calls
    risk += table.monthly_charge / 40 - table.months / 18 - table.usage_gb / 150 - 2.3
    outcomes = np.where(risk + chance.logistic(scale=0.6, size=count) > 0, "leaves", "stays")
    for name in ("payment", "usage_gb"):
        table.loc[chance.random(count) < 0.08, name] = np.nan
    return table, outcomes


def main() -> None:
    train, test, train_outcomes, test_outcomes = train_test_split(*customers(4000), test_size=0.2, random_state=0)
    categories = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    model = make_pipeline(
        make_column_transformer((categories, ["contract", "payment"]), remainder=numbers),
        RandomForestClassifier(50, max_depth=8, random_state=0),
    )
    model.fit(train, train_outcomes)
    joblib.dump(model, Path(__file__).with_name("model.joblib"))
    print(f"Accuracy on {len(test)} held-out customers: {model.score(test, test_outcomes):.3f}")


if __name__ == "__main__":
    main()
