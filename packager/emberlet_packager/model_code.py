"""What can be told of a model's code by reading it, since packing may not run it."""

import ast
from collections.abc import Iterator
from pathlib import Path

from emberlet.core.errors import ModelError
from emberlet.handlers.importing import STEPS
from emberlet.model.engine_files import engine_of
from emberlet.model.folder import ModelFolder


def engine_file(model: ModelFolder) -> Path | None:
    """The model file that Emberlet itself will open. None where the model's own code may do the predicting."""
    return None if may_predict_itself(model) else model.model_file()


def engine_name(model: ModelFolder) -> str | None:
    return engine_of(file).name if (file := engine_file(model)) else None


def may_predict_itself(model: ModelFolder) -> bool:
    has_code, handler = model.has_code, model.handler()
    return _may_define_predict(*handler) if handler else has_code


def _may_define_predict(file: Path, class_name: str | None) -> bool:
    """In doubt, as with a base class, the answer is yes."""
    tree = _parse(file)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and class_name in (None, node.name)]
    handlers = [node for node in classes if any(getattr(member, "name", None) in STEPS for member in node.body)]
    if len(handlers) != 1 or handlers[0].bases:
        return True
    names = (getattr(node, field, None) for node in ast.walk(handlers[0]) for field in ("name", "id", "attr"))
    return "predict" in names


def outside_modules(script: Path, search: list[Path]) -> set[str]:
    """What the script imports, itself or through its own modules. A training script beside it does not count."""
    return {name for name, own in imported_modules([script], search).items() if not own}


def imported_modules(sources: list[Path], search: list[Path]) -> dict[str, list[Path]]:
    """All that they import, directly or not, each with its files under `search`."""
    seen: dict[str, list[Path]] = {}
    waiting = list(sources)
    while waiting:
        for name in set(_imports(_parse(waiting.pop()))) - seen.keys():
            seen[name] = module_files(name, search)
            waiting += seen[name]
    return seen


def module_files(name: str, search: list[Path]) -> list[Path]:
    return [path for folder in search for path in (*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py"))]


def _imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module.partition(".")[0]
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), file.name)
    except SyntaxError as error:
        raise ModelError(f"{file.name} is not valid Python: {error}") from None
