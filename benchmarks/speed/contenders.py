"""How each server is started and asked."""

import base64
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from environments import PEERS, programs, run, variables
from workloads import INT8, MODELS, NO_TYPES, REDUCED, packed, plain

CORES = len(os.sched_getaffinity(0))
FRAMEWORKS = ("MMS", "LitServe", "MLServer", "BentoML", "Infinity")
FASTAPIS = ("FastAPI", f"FastAPI, {CORES} processes")
OURS, OURS_INT8, OURS_REDUCED = "Emberlet", "Emberlet, int8", "Emberlet, reduced decoding"
ASGI, DRAFTING = "Bare ASGI app", "FastAPI, reduced decoding"


class Ask(NamedTuple):
    path: str
    content_type: str
    body: bytes


class Launch(NamedTuple):
    command: list[Any]
    variables: dict[str, str]
    register: str | None = None  # a path to post to, once it listens


class Setup(NamedTuple):
    """A peer is tried in each, and its best figure for a measure is the one that counts."""

    name: str
    workers: int
    threads: int
    batch_size: int = 1

    def variables(self, environment: str, kind: str) -> dict[str, str]:
        own = {"KIND": kind, "MODEL": plain(kind), "WORKERS": self.workers, "THREADS": self.threads}
        own["BATCH_SIZE"] = self.batch_size
        return variables(environment) | {
            "PYTHONPATH": str(PEERS),
            **{f"BENCH_{key}": str(value) for key, value in own.items()},
        }


DEFAULTS = Setup("defaults", 0, 0)


def alone(kind: str) -> Setup:
    """For one request at a time."""
    return Setup("1 worker", 1, 1 if kind == "tiny" else CORES)


def _framework_setups(kind: str) -> list[Setup]:
    if kind == "rerank":  # a request is a batch already, so they could only add to FastAPI's time
        return []
    wide = Setup(f"{CORES} workers", CORES, 1)
    return [alone(kind), wide, *([Setup(f"{CORES} workers, batches", CORES, 1, 8)] if kind == "text" else [])]


def _fastapi_setups(kind: str) -> list[Setup]:
    """Its own threads fill the cores, so under load each run gets one."""
    if kind == "rerank":
        return [Setup(f"runs of {size}", 1, 1, size) for size in (1, 4, 8)] + [Setup("all cores a run", 1, CORES, 4)]
    return [alone(kind), *([] if kind == "tiny" else [Setup("1 thread a run", 1, 1)])]


def _processes_setups(kind: str) -> list[Setup]:
    return [Setup(f"runs of {size}", CORES, 1, size) for size in ((1, 4) if kind == "rerank" else (1,))]


def _infinity_setups(kind: str) -> list[Setup]:
    """32 is its default. It pads each batch, so smaller ones may do better."""
    return [
        Setup(f"batches of {size}", 1, CORES, size) for size in {"text": (4, 8, 32), "rerank": (2, 4, 8)}.get(kind, ())
    ]


def _only(*kinds: str, setup: Setup = DEFAULTS) -> Callable[[str], list[Setup]]:
    return lambda kind: [setup] * (kind in kinds)


def _plain_ask(kind: str, item: Any) -> Ask:
    return Ask("/invocations", "image/jpeg", item) if kind == "image" else _json_ask("/invocations", item)


def _json_ask(path: str, inputs: Any) -> Ask:
    body = json.dumps({"inputs": inputs}, default=lambda data: base64.b64encode(data).decode())
    return Ask(path, "application/json", body.encode())


def _v2_ask(kind: str, item: Any) -> Ask:
    tensor = {"shape": [1, 32], "datatype": "FP32", "data": item[0]}
    if kind != "tiny":
        tensor = {"shape": [1], "datatype": "BYTES", "data": [item]}
    return _json_ask("/v2/models/model/infer", [{"name": "x", **tensor}])


def _infinity_ask(kind: str, item: Any) -> Ask:
    if kind == "text":
        return Ask("/embeddings", "application/json", json.dumps({"input": item}).encode())
    body = {"query": item["query"], "documents": item["texts"], "raw_scores": True}
    return Ask("/rerank", "application/json", json.dumps(body).encode())


@dataclass(frozen=True)
class Contender:
    name: str
    launch: Callable[[str, Setup, list[int], Path], Launch]  # takes free ports, and a folder of its own to run in
    setups: Callable[[str], list[Setup]] = _framework_setups
    ask: Callable[[str, Any], Ask] = _plain_ask
    warm_seconds: int = 1
    variant: str = ""  # how its answers may differ


def emberlet(*models: Path | str, variant: str = "") -> Callable[[str, Setup, list[int], Path], Launch]:
    def launch(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
        """As an image is started: with variables, and no arguments."""
        names = ",".join(map(str, models or [packed(kind, variant)]))
        settings = {"EMBERLET_MODELS": names, "EMBERLET_HOST": "127.0.0.1", "EMBERLET_PORT": str(ports[0])}
        return Launch([programs("emberlet") / "emberlet", "serve"], variables("emberlet") | settings)

    return launch


def _asgi(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    options = ["--host", "127.0.0.1", "--port", ports[0], "--lifespan", "off"]
    options += ["--no-access-log", "--no-proxy-headers", "--no-server-header"]
    return Launch([programs("asgi") / "uvicorn", "asgi_peer:app", *options], setup.variables("asgi", kind))


def _fastapi(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    options = ["--host", "127.0.0.1", "--port", ports[0], "--no-access-log", "--workers", setup.workers]
    return Launch([programs("fastapi") / "uvicorn", "fastapi_peer:app", *options], setup.variables("fastapi", kind))


def _drafting(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    command, environment, _ = _fastapi(kind, setup, ports, folder)
    return Launch(command, environment | {"BENCH_DRAFT": "1"})


def _infinity(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    """It finds a local graph only in its working folder."""
    environment = variables("infinity") | {"HF_HUB_OFFLINE": "1", "INFINITY_HOME": str(folder / "cache")}
    if not (optimised := MODELS / f"{kind}-infinity").exists():
        draft = optimised.with_suffix(".draft")
        run(programs("infinity") / "python", PEERS / "infinity_optimise.py", plain(kind), draft, env=environment)
        draft.rename(optimised)
    shutil.copytree(plain(kind), folder, copy_function=os.symlink, ignore=lambda *_: ["model.onnx"], dirs_exist_ok=True)
    (folder / "model.onnx").symlink_to(optimised / "model_optimized.onnx")
    options = ["--model-id", ".", "--engine", "optimum", "--device", "cpu", "--batch-size", setup.batch_size]
    options += ["--pooling-method", "mean", "--onnx-disable-optimize", "--no-model-warmup", "--no-trust-remote-code"]
    options += ["--no-bettertransformer", "--host", "127.0.0.1", "--port", ports[0], "--log-level", "warning"]
    return Launch([programs("infinity") / "infinity_emb", "v2", *options], environment)


def _litserve(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    command = [programs("litserve") / "python", PEERS / "litserve_peer.py", ports[0]]
    return Launch(command, setup.variables("litserve", kind))


def _bentoml(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    options = ["--host", "127.0.0.1", "--port", ports[0], "--working-dir", PEERS, "--quiet"]
    command = [programs("bentoml") / "bentoml", "serve", "bentoml_peer:Service", *options]
    return Launch(command, setup.variables("bentoml", kind) | {"BENTOML_HOME": str(folder)})


def _mlserver(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    server = {"host": "127.0.0.1", "http_port": ports[0], "grpc_port": ports[1], "metrics_endpoint": None}
    server |= {"debug": False, "gzip_enabled": False, "parallel_workers": setup.workers if setup.workers > 1 else 0}
    model = {"name": "model", "implementation": "mlserver_peer.Model"}
    if setup.batch_size > 1:
        model |= {"max_batch_size": setup.batch_size, "max_batch_time": 0.002}
    (folder / "settings.json").write_text(json.dumps(server))
    (folder / "model-settings.json").write_text(json.dumps(model))
    return Launch([programs("mlserver") / "mlserver", "start", folder], setup.variables("mlserver", kind))


def _mms(kind: str, setup: Setup, ports: list[int], folder: Path) -> Launch:
    (folder / "store/model").mkdir(parents=True)
    (folder / "log4j2.xml").write_text('<Configuration><Loggers><Root level="error"/></Loggers></Configuration>')
    address = f"http://127.0.0.1:{ports[0]}"
    keys = {"inference_address": address, "management_address": address, "model_store": folder / "store"}
    keys |= {"default_service_handler": "mms_peer:handle", "default_workers_per_model": setup.workers}
    register = None
    if setup.batch_size == 1:
        keys["load_models"] = "model=model"
    else:  # only a registration can ask for batches
        register = "/models?" + urlencode(
            {"url": "model", "model_name": "model", "batch_size": setup.batch_size, "max_batch_delay": 2}
        )
    (folder / "config.properties").write_text("".join(f"{key}={value}\n" for key, value in keys.items()))
    command = [programs("mms") / "multi-model-server", "--foreground", "--log-config", folder / "log4j2.xml"]
    return Launch(command, setup.variables("mms", kind) | {"TEMP": str(folder), "TMPDIR": str(folder)}, register)


CONTENDERS = (
    Contender(OURS, emberlet(), lambda kind: [DEFAULTS]),
    Contender(OURS_INT8, emberlet(variant=INT8), _only("text", "rerank", "image"), variant=INT8),
    Contender(OURS_REDUCED, emberlet(variant=REDUCED), _only("image"), variant=REDUCED),
    Contender(ASGI, _asgi, _only("tiny", setup=alone("tiny"))),
    Contender(FASTAPIS[0], _fastapi, _fastapi_setups),
    Contender(FASTAPIS[1], _fastapi, _processes_setups),
    Contender(DRAFTING, _drafting, _only("image", setup=Setup("1 thread a run", 1, 1)), variant=REDUCED),
    # The JVM compiles its hot code as it goes.
    Contender("MMS", _mms, ask=lambda *item: _plain_ask(*item)._replace(path="/predictions/model"), warm_seconds=20),
    Contender("LitServe", _litserve, ask=lambda kind, item: _json_ask("/invocations", item)),
    Contender("MLServer", _mlserver, ask=_v2_ask),
    Contender("BentoML", _bentoml, ask=lambda kind, item: _json_ask("/invocations", [item])),
    Contender("Infinity", _infinity, _infinity_setups, _infinity_ask, variant=NO_TYPES),
)
