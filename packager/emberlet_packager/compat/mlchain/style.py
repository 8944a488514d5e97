"""What a ServeModel needs, and the packages that its project imports without listing, because ML-Chain brought them."""

from emberlet.compat.mlchain.layout import entry_file
from emberlet.core.registry import EXTRAS
from emberlet.model.folder import ModelFolder
from emberlet_packager.hooks import StyleHooks
from emberlet_packager.model_code import outside_modules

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


class Hooks(StyleHooks):
    provided = ("mlchain",)  # no supported Python can install its pins
    config_files = ("mlconfig.y*ml",)

    def requirements(self, model: ModelFolder) -> list[str]:
        entry = entry_file(model)
        modules = outside_modules(entry, [entry.parent, model.path])
        return [*EXTRAS["mlchain"], *(package for module, package in _BROUGHT.items() if module in modules)]
