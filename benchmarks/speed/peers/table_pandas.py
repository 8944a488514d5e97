"""`table_pandas.py INPUT OUTPUT` scores a whole file, with pandas' quickest reader and all the cores."""

import sys

import pandas as pd
import table_predictors as predictors

chances = predictors.load()(predictors.typed(pd.read_csv(sys.argv[1], engine="pyarrow")))
columns = {"label": (chances > 0.5).astype(int), "probabilities.0": 1 - chances, "probabilities.1": chances}
pd.DataFrame(columns).to_csv(sys.argv[2], index=False)
