"""An environment for each contender, all with the same versions of the models' libraries, and with bytecode."""

import os
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[2]
WORK = (ROOT / ".tools" / "bench").resolve()
PEERS = Path(__file__).parent / "peers"

PACKAGES = {
    "emberlet": ["--reinstall-package", "emberlet", "--constraint", str(ROOT / "requirements.lock"), str(ROOT)],
    "fastapi": ["fastapi", "mangum", "uvicorn", "uvloop", "httptools"],
    "asgi": ["--constraint", str(ROOT / "requirements.lock"), "uvicorn", "uvloop", "httptools", "orjson"],
    "mms": ["multi-model-server==1.1.11", "setuptools<80"],
    "litserve": ["litserve", "uvloop", "httptools"],
    "mlserver": ["mlserver", "uvloop<0.22", "httptools"],
    "bentoml": ["bentoml", "uvloop", "httptools"],
    "infinity": ["infinity-emb[server,optimum]", "torch==2.13.0"],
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
    "INFINITY_ANONYMOUS_USAGE_STATS": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "UV_PYTHON_DOWNLOADS": "never",
}


@cache
def programs(name: str) -> Path:
    """The environment's `bin`. Emberlet's own is installed afresh, and those that follow its lock are checked."""
    folder, uv = WORK / "environments" / name, Path(sys.executable).with_name("uv")
    # Infinity's transformers needs an older tokenizers.
    libraries = ("onnxruntime",) if name == "infinity" else ("onnxruntime", "tokenizers", "pillow")
    shared = [f"{package}=={version(package)}" for package in libraries]
    locked = ["--constraint", str(ROOT / "requirements.lock")]
    packages = [*PACKAGES[name], *shared] if name in PACKAGES else [*_TABLE_PACKAGES[name], *locked]
    stamp = folder / "packages.txt"
    if "--constraint" in packages or not stamp.exists() or stamp.read_text() != repr(packages):
        if not folder.exists():
            run(uv, "venv", "--quiet", "--python", sys.executable, folder, seconds=None)
        run(uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, *packages, seconds=None)
        stamp.write_text(repr(packages))
    return folder / "bin"


def run(*command: object, env: dict[str, str] | None = None, seconds: float | None = 300) -> bytes:
    """Its output. If it fails, the error holds its last words."""
    words = [str(word) for word in command]
    done = subprocess.run(words, env=env or os.environ | QUIET, capture_output=True, timeout=seconds, check=False)
    if done.returncode:
        raise RuntimeError(f"{Path(words[0]).name} {words[1]} failed:\n{done.stderr[-3000:].decode(errors='replace')}")
    return done.stdout


def variables(name: str) -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("EMBERLET_", "PYTHON", "OMP_"))}
    return kept | QUIET | {"PATH": f"{programs(name)}:{os.environ['PATH']}"}
