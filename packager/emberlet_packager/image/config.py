"""Puts layers on a base and says how the container starts. The Dockerfiles repeat these settings."""

from collections.abc import Mapping
from typing import Any

from emberlet_packager.image.layout import ENTRY_POINT, HOME, SYSTEM
from emberlet_packager.image.oci import Image, Layer
from emberlet_packager.system.prefix import DEFAULT_PATH, search_paths

CREATED = "1970-01-01T00:00:00Z"  # a real time would give every build a new digest
_ENVIRONMENT = {"EMBERLET_HOST": "0.0.0.0", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
# NVIDIA's container runtime reads the first two to decide which devices and driver libraries to mount.
_GPU_ENVIRONMENT = {
    "NVIDIA_VISIBLE_DEVICES": "all",
    "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
    "EMBERLET_DEVICE": "cuda",
}
# The first would override SageMaker's port. The second would come before our packages, so it moves to a .pth file.
_NOT_INHERITED = ("EMBERLET_PORT", "PYTHONPATH")
_LABELS = {f"com.amazonaws.sagemaker.capabilities.{name}": "true" for name in ("accept-bind-to-port", "multi-models")}


def assemble(base: Image, added: Mapping[str, Layer], variables: Mapping[str, str], *, gpu: bool) -> Image:
    """`added` goes from the bottom up, keyed by what each layer holds."""
    layers = (*base.layers, *added.values())
    config: dict[str, Any] = {
        **{name: base.config[name] for name in ("os", "architecture", "variant") if name in base.config},
        "created": CREATED,
        "config": _settings(base, variables, gpu),
        "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]},
        "history": [*_history(base), *({"created": CREATED, "created_by": f"emberlet: {title}"} for title in added)],
    }
    return Image(config, layers)


def _settings(base: Image, variables: Mapping[str, str], gpu: bool) -> dict[str, Any]:
    environment = {name: value for name, value in base.environment.items() if name not in _NOT_INHERITED}
    programs, libraries = environment.get("PATH", DEFAULT_PATH), environment.get("LD_LIBRARY_PATH", "")
    environment |= _ENVIRONMENT | search_paths(f"{HOME}/{SYSTEM}", f"{HOME}/bin", programs, libraries)
    environment |= _GPU_ENVIRONMENT if gpu else {}
    environment |= variables
    return {
        **{name: base.settings[name] for name in ("User", "Volumes") if base.settings.get(name)},
        "Entrypoint": [ENTRY_POINT],
        "Env": [f"{name}={value}" for name, value in environment.items()],
        "ExposedPorts": {"8080/tcp": {}},
        "Labels": (base.settings.get("Labels") or {}) | _LABELS,
        "StopSignal": "SIGTERM",
        "WorkingDir": HOME,
    }


def _history(base: Image) -> list[dict[str, Any]]:
    """The base's history, unless it does not have an entry for each layer, which some runtimes insist on."""
    history = base.config.get("history") or []
    if sum(not entry.get("empty_layer") for entry in history) == len(base.layers):
        return history
    return [{"created": CREATED, "created_by": "base"} for _ in base.layers]
