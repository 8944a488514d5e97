"""Run by the Python that has a framework: `frameworks.py NAME FOLDER` saves its models there."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from inputs import NAMES, Inputs

WIDTH = len(NAMES)


def _file(root: Path, name: str, file: str) -> str:
    (root / name).mkdir(exist_ok=True)
    return str(root / name / file)


def tables(root: Path) -> None:
    import catboost
    import joblib
    import lightgbm
    import pandas as pd
    import xgboost
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    texts, kinds = pd.DataFrame(Inputs(0, large=True).mixed[:500]), NAMES[-4:]
    table = texts.astype(dict.fromkeys(kinds, "category"))
    labels = (texts[NAMES[1:9]].rank().sum(axis=1) + 99 * table[kinds[0]].cat.codes).rank().gt(250).astype(int)
    columns = make_column_transformer((OneHotEncoder(), kinds), remainder=SimpleImputer(), sparse_threshold=0)
    forest = make_pipeline(columns, RandomForestClassifier(10, random_state=0)).fit(texts, labels)
    joblib.dump(forest, _file(root, "sklearn", "model.joblib"))
    booster = xgboost.XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1).fit(table, labels)
    booster.save_model(_file(root, "xgboost", "model.ubj"))
    booster = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(table, labels)
    booster.booster_.save_model(_file(root, "lightgbm", "model.lgb"))
    booster = catboost.CatBoostClassifier(10, verbose=0, allow_writing_files=False, cat_features=kinds, thread_count=1)
    booster.fit(texts, labels).save_model(_file(root, "catboost", "model.cbm"))


def torch(root: Path) -> None:
    import torch
    from torch import Tensor, nn

    class Sparse(nn.Module):
        def forward(self, batch_size: int, index: Tensor, feats: Tensor, values: Tensor) -> Tensor:
            return torch.zeros(batch_size).scatter_add(0, index, feats * values)

    network, example = nn.Sequential(nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, 4)).eval(), torch.ones(2, WIDTH)
    traced = torch.jit.trace(network, example)
    traced.save(_file(root, "torchscript", "model.pt"))
    traced.save(_file(root, "torch_pickle", "model.pth"))
    torch.jit.script(Sparse()).save(_file(root, "libsvm", "model.pt"))
    program = torch.export.export(network, (example,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    torch.export.save(program, _file(root, "torch_export", "model.pt2"))


def mxnet(root: Path) -> None:
    from emberlet.engines.mxnet_shim import import_mxnet

    mx = import_mxnet()
    symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, no_bias=True, name="dense")
    weights = {"dense_weight": mx.nd.random.normal(shape=(4, WIDTH))}
    mx.model.save_checkpoint(_file(root, "mxnet", "model"), 0, symbol, weights, {})
    signature = f'{{"inputs": [{{"data_name": "data", "data_shape": [0, {WIDTH}]}}]}}'
    (root / "mxnet/signature.json").write_text(signature)


def mlflow(root: Path) -> None:
    import mlflow
    import pandas as pd

    weights = np.random.default_rng(0).normal(size=(WIDTH, 4))

    class Model(mlflow.pyfunc.PythonModel):
        def predict(self, context: Any, model_input, params=None):  # MLflow would check a hint
            from sitecustomize import timed

            return timed(lambda: model_input.to_numpy() @ weights)()

    signature = mlflow.models.infer_signature(pd.DataFrame(Inputs(0, large=False).records))
    mlflow.pyfunc.save_model(root / "mlflow", python_model=Model(), signature=signature, pip_requirements=[])


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
