"""`pack --to onnx`. Each module has `convert(model)`, which compares the two forms and raises on a mismatch.

It rewrites a scratch copy of the model's folder, whose large files may be hard links to the user's: it must add and
unlink files, and never write into one.
"""

from importlib import import_module

from emberlet.core.errors import ModelError
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress


def convert_to_onnx(model: ModelFolder) -> None:
    if model.is_checkpoint:
        source = "transformers"
    elif any(model.path.glob("*.params")):
        source = "mxnet"
    elif model.model_file().suffix.lower() == ".onnx":
        progress.say(f"{model.name} is ONNX already")
        return
    else:
        raise ModelError(f"--to onnx converts MXNet checkpoints and transformers folders, and {model.name} is neither")
    import_module(f"{__name__}.{source}").convert(model)
