"""`pack --to onnx`, and the export of a checkpoint. A conversion compares the two forms and raises on a mismatch.

It rewrites a scratch copy of the model's folder, whose large files may be hard links to the user's: it must add and
unlink files, and never write into one.
"""

from emberlet.core.errors import ModelError
from emberlet.core.registry import ENGINES
from emberlet.model.folder import ModelFolder
from emberlet_packager import progress
from emberlet_packager.hooks import engine_hooks, is_onnx


def convert_to_onnx(model: ModelFolder) -> None:
    if model.is_checkpoint:
        from emberlet_packager.conversion.transformers import convert

        convert(model)
    elif any(engine_hooks(row).convert_to_onnx(model) for row in ENGINES):
        return
    elif is_onnx(model.model_file()):
        progress.say(f"{model.name} is ONNX already")
    else:
        raise ModelError(f"--to onnx converts MXNet checkpoints and transformers folders, and {model.name} is neither")
