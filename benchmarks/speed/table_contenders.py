"""How each server of a table model is started. All get the same body, and give the same reply."""

import json
import shutil
import subprocess
from functools import cache, partial
from pathlib import Path
from typing import Any

from contenders import CORES, DEFAULTS, OURS, Ask, Contender, Launch, Setup, emberlet
from environments import PEERS, programs, variables
from table_models import compiled, trained
from workloads import MODELS

BY_HAND, PANDAS = "FastAPI, encoded by hand", "pandas"
ENVIRONMENTS = {"FastAPI": "fastapi-{}", BY_HAND: "by-hand-{}", "MLflow": "mlflow-{}", PANDAS: "pandas"}

_SETUPS = [Setup("1 thread", 1, 1), Setup(f"{CORES} threads", 1, CORES)]


def peer_variables(name: str, kind: str, threads: int) -> dict[str, str]:
    own = {"KIND": kind, "MODEL": trained(kind)[1], "THREADS": threads, "BY_HAND": "1" * (name == BY_HAND)}
    return variables(ENVIRONMENTS[name].format(kind)) | {
        "PYTHONPATH": str(PEERS),
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": "1",
        **{f"BENCH_{key}": str(value) for key, value in own.items()},
    }


def _emberlet(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    return emberlet(compiled(kind))(kind, setup, ports, folder)


def _fastapi(name: str, kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    command = [programs(ENVIRONMENTS[name].format(kind)) / "uvicorn", "table_fastapi:app", "--no-access-log"]
    return Launch([*command, "--host", "127.0.0.1", "--port", ports[0]], peer_variables(name, kind, setup.threads))


@cache
def _mlflow_folder(kind: str) -> Path:
    shutil.rmtree(folder := MODELS / f"{kind}-mlflow", ignore_errors=True)
    code = "import sys, mlflow; mlflow.pyfunc.save_model(sys.argv[1], python_model=sys.argv[2], pip_requirements=[])"
    command = [programs(f"mlflow-{kind}") / "python", "-c", code, folder, PEERS / "table_mlflow.py"]
    subprocess.run(command, check=True, cwd=MODELS, env=peer_variables("MLflow", kind, 1))
    return folder


def _mlflow(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    command = [programs(f"mlflow-{kind}") / "mlflow", "models", "serve", "-m", _mlflow_folder(kind)]
    options = ["--env-manager", "local", "--workers", 1, "--host", "127.0.0.1", "--port", ports[0]]
    return Launch([*command, *options], peer_variables("MLflow", kind, setup.threads) | {"UVICORN_ACCESS_LOG": "0"})


def ask(kind: str, records: Any) -> Ask:
    return Ask("/invocations", "application/json", json.dumps({"dataframe_records": records}).encode())


TABLE_CONTENDERS = (
    Contender(OURS, _emberlet, lambda kind: [DEFAULTS], ask),
    Contender("FastAPI", partial(_fastapi, "FastAPI"), lambda kind: _SETUPS, ask),
    Contender(BY_HAND, partial(_fastapi, BY_HAND), lambda kind: _SETUPS * (kind != "forest"), ask),
    Contender("MLflow", _mlflow, lambda kind: _SETUPS, ask),
)
