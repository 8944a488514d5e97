"""Where Emberlet looks for models and keeps its caches."""

import os
from pathlib import Path

BAKED_MODELS = Path("/opt/emberlet/models")  # one folder per model, written by `emberlet build`
SCRATCH_PREFIX = "emberlet-scratch-"  # of a run's own folders in the temp folder


def sagemaker_base() -> Path:
    return Path(os.environ.get("SAGEMAKER_BASE_DIR") or "/opt/ml")


def cache_folder(purpose: str) -> Path:
    """A writable folder that outlives this process."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "emberlet"
    try:
        (root / purpose).mkdir(parents=True, exist_ok=True)
        if os.access(root / purpose, os.W_OK):
            return root / purpose
    except OSError:
        pass
    fallback = _private_temp_folder() / purpose
    fallback.mkdir(exist_ok=True)
    return fallback


def _private_temp_folder() -> Path:
    import tempfile

    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = Path(tempfile.gettempdir()) / f"emberlet-cache-{user}"
    folder.mkdir(mode=0o700, exist_ok=True)
    # Caches hold code, so one that another user made first cannot be trusted.
    return folder if folder.lstat().st_uid == user else Path(tempfile.mkdtemp(prefix="emberlet-cache-"))
