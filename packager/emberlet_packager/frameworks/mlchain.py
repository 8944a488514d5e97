"""What a ServeModel needs, and the packages that its project imports without listing, because ML-Chain brought them."""

from emberlet.compat.mlchain.project import DEFAULT_ENTRY_FILE
from emberlet.core.extras import EXTRAS
from emberlet.model.folder import ModelFolder
from emberlet_packager.frameworks.sagemaker import outside_modules

_BROUGHT = {
    "cv2": "opencv-python-headless",
    "dotenv": "python-dotenv",
    "flask": "flask",
    "httpx": "httpx",
    "msgpack": "msgpack",
    "requests": "requests",
    "sentry_sdk": "sentry-sdk",
    "tqdm": "tqdm",
}


def requirements(model: ModelFolder) -> list[str]:
    if model.style != "mlchain":
        return []
    entry = model.path / (model.config.handler or DEFAULT_ENTRY_FILE)
    modules = outside_modules(entry, [entry.parent, model.path])
    return [*EXTRAS["mlchain"], *(package for module, package in _BROUGHT.items() if module in modules)]
