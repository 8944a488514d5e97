"""Run by `launch.py` in a tool's environment. It calls the job's module."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any


def main(job: dict[str, Any], folder: Path) -> Any:
    sys.dont_write_bytecode = False  # torch's is compiled as it is needed, since all of it would take a minute
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", CUDA_VISIBLE_DEVICES="")
    return importlib.import_module(job["module"]).main(job)
