"""What can be told of a handler by reading it, since packing may not run it."""

import ast
from pathlib import Path

from emberlet.core.errors import ModelError
from emberlet.handlers.importing import STEPS


def may_define_predict(file: Path, class_name: str | None) -> bool:
    """In doubt, as with a base class, the answer is yes."""
    try:
        tree = ast.parse(file.read_bytes(), file.name)
    except SyntaxError as error:
        raise ModelError(f"{file.name} is not valid Python: {error}") from None
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and class_name in (None, node.name)]
    handlers = [node for node in classes if any(getattr(member, "name", None) in STEPS for member in node.body)]
    if len(handlers) != 1 or handlers[0].bases:
        return True
    names = (getattr(node, field, None) for node in ast.walk(handlers[0]) for field in ("name", "id", "attr"))
    return "predict" in names
