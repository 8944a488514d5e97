"""An environment for each contender, all with the same versions of the models' libraries, and with bytecode."""

import os
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[2]
WORK = ROOT / ".tools" / "bench"
PEERS = Path(__file__).parent / "peers"

PACKAGES = {
    "emberlet": ["--reinstall-package", "emberlet", "--constraint", str(ROOT / "requirements.lock"), str(ROOT)],
    "fastapi": ["fastapi", "mangum", "uvicorn", "uvloop", "httptools"],
    "mms": ["multi-model-server==1.1.11", "setuptools<80"],
    "litserve": ["litserve", "uvloop", "httptools"],
    "mlserver": ["mlserver", "uvloop<0.22", "httptools"],
    "bentoml": ["bentoml", "uvloop", "httptools"],
}
# A peer of a table model has its one library and no more, since a booster imports whatever else it finds.
_LIBRARIES = {"forest": "scikit-learn", "xgboost": "xgboost-cpu", "lightgbm": "lightgbm"}
_TABLE_SERVERS = {
    "fastapi": [*PACKAGES["fastapi"], "orjson", "pandas"],
    "by-hand": [*PACKAGES["fastapi"], "orjson"],
    "mlflow": ["mlflow-skinny", "pandas", "uvloop", "httptools"],
}
_TABLE_PACKAGES = {
    f"{server}-{kind}": [*packages, library]
    for server, packages in _TABLE_SERVERS.items()
    for kind, library in _LIBRARIES.items()
} | {"pandas": ["pandas", "pyarrow", *_LIBRARIES.values()]}
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_EMF_ENVIRONMENT": "local",
    "BENTOML_DO_NOT_TRACK": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "UV_PYTHON_DOWNLOADS": "never",
}


@cache
def programs(name: str) -> Path:
    """The environment's `bin`."""
    folder, uv = WORK / "environments" / name, Path(sys.executable).with_name("uv")
    shared = [f"{package}=={version(package)}" for package in ("onnxruntime", "tokenizers", "pillow")]
    locked = ["--constraint", ROOT / "requirements.lock"]
    packages = [*PACKAGES[name], *shared] if name in PACKAGES else [*_TABLE_PACKAGES[name], *locked]
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, *packages]
    if not folder.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True, env=os.environ | QUIET)
    subprocess.run(install, check=True, env=os.environ | QUIET)
    return folder / "bin"


def variables(name: str) -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("EMBERLET_", "PYTHON", "OMP_"))}
    return kept | QUIET | {"PATH": f"{programs(name)}:{os.environ['PATH']}"}
