"""Run by an environment that has MLflow: `mlflow_models.py FOLDER` saves models there, with what MLflow answers."""

import json
import os
import sys
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import catboost
import lightgbm
import mlflow
import numpy as np
import pandas as pd
import xgboost
from mlflow.models import infer_signature
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

OWN_STEP = """
import pandas as pd

def prepare(frame):
    return pd.DataFrame({"east": [float(str(code).startswith("0")) for code in frame["zip"]], "age": frame["age"]})
"""
RANDOM = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": RANDOM.integers(18, 80, 200),
        "monthly spend": RANDOM.normal(size=200).round(3),
        "zip": RANDOM.choice(["01234", "99501"], 200),
    }
)
LEFT = ((PEOPLE["monthly spend"] > 0) ^ (PEOPLE.zip == "01234") | (PEOPLE.age > 60)).astype(int)
NUMBERS = PEOPLE[["age", "monthly spend"]]


class Scaled(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.offset = float(Path(context.artifacts["offset"]).read_text())

    def predict(self, context, model_input, params=None):
        if (model_input.age == 999).any():
            raise RuntimeError("a secret of the model's")
        return pd.DataFrame({"score": model_input.age * params["factor"] + self.offset, "zip": model_input.zip})


class Shouts(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return [text.upper() for text in np.ravel(model_input)]


def save(name, flavour, model, table, **options):
    """Inferring the requirements takes seconds, so only one model has that."""
    options = {"pip_requirements": [], "input_example": table[:2]} | options
    if flavour is mlflow.pyfunc:
        flavour.save_model(path=name, python_model=model, **options)
    else:
        flavour.save_model(model, name, **options)
    rows = table[:8]
    answer = mlflow.pyfunc.load_model(name).predict(rows)
    answer = answer.to_dict("records") if isinstance(answer, pd.DataFrame) else np.asarray(answer).tolist()
    records = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else np.asarray(rows).tolist()
    Path(f"{name}.json").write_text(json.dumps({"records": records, "answer": answer}))


def main():
    os.chdir(sys.argv[1])
    Path("own_step.py").write_text(OWN_STEP)
    Path("offset.txt").write_text("0.5")
    sys.path.insert(0, os.getcwd())
    from own_step import prepare

    encoder = make_column_transformer((OneHotEncoder(), ["zip"]), remainder=StandardScaler())
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(PEOPLE, LEFT)
    unnamed = LinearRegression().fit(NUMBERS.to_numpy(), LEFT)
    own = make_pipeline(FunctionTransformer(prepare), LinearRegression()).fit(PEOPLE, LEFT + (PEOPLE.zip == "01234"))
    pickled = {"serialization_format": "cloudpickle"}
    save("pipeline", mlflow.sklearn, pipeline, PEOPLE, pip_requirements=None)
    save("unnamed", mlflow.sklearn, unnamed, NUMBERS)
    save("unsigned", mlflow.sklearn, unnamed, NUMBERS, signature=False)
    save("matrix", mlflow.sklearn, unnamed, NUMBERS.to_numpy())
    save("numbered", mlflow.sklearn, unnamed, pd.DataFrame(NUMBERS.to_numpy()))
    save("own_code", mlflow.sklearn, own, PEOPLE, code_paths=["own_step.py"], **pickled)
    if not mlflow.__version__.startswith("2."):  # which cannot run it
        save("log_proba", mlflow.sklearn, pipeline, PEOPLE, pyfunc_predict_fn="predict_log_proba")
    save("xgboost", mlflow.xgboost, xgboost.XGBClassifier(n_estimators=5).fit(NUMBERS, LEFT), NUMBERS)
    save(
        "xgboost_json", mlflow.xgboost, xgboost.train({}, xgboost.DMatrix(NUMBERS, LEFT)), NUMBERS, model_format="json"
    )
    save("lightgbm", mlflow.lightgbm, lightgbm.LGBMClassifier(n_estimators=20, verbose=-1).fit(NUMBERS, LEFT), NUMBERS)
    save("lightgbm_text", mlflow.lightgbm, lightgbm.train({"verbose": -1}, lightgbm.Dataset(NUMBERS, LEFT), 5), NUMBERS)
    cat = catboost.CatBoostClassifier(10, verbose=0, allow_writing_files=False, cat_features=["zip"])
    save("catboost", mlflow.catboost, cat.fit(PEOPLE, LEFT), PEOPLE)
    floats = NUMBERS.astype("float32")
    save("onnx", mlflow.onnx, to_onnx(unnamed, floats.to_numpy(), target_opset=17), floats)
    signature = infer_signature(PEOPLE, params={"factor": 2})
    example, files = (PEOPLE[:2], {"factor": 3}), {"offset": "offset.txt"}
    save("scaled", mlflow.pyfunc, Scaled(), PEOPLE, signature=signature, input_example=example, artifacts=files)
    save("shouts", mlflow.pyfunc, Shouts(), ["a b", "c", "d"])


main()
