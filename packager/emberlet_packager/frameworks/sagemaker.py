"""The packages that a SageMaker script imports without listing them, because AWS's container had them."""

import ast
from collections.abc import Iterator
from pathlib import Path

from emberlet.core.errors import ModelError
from emberlet.model.folder import ModelFolder
from emberlet.model.script import CONTAINER_PACKAGES, find_script, libraries_of

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav")
_PICKLED_PACKAGES = ("sklearn", "xgboost")


def requirements(model: ModelFolder) -> list[str]:
    if model.style != "sagemaker" or not (script := find_script(model.path)):
        return []
    modules = outside_modules(script, [script.parent, *libraries_of(model.path, script), model.path])
    for file in sorted(model.path.iterdir()):  # loading a model imports what the script itself never names
        if file.suffix in (".pt", ".pth") and b"model_fn" not in script.read_bytes():
            modules.add("torch")
        elif file.suffix in _PICKLES and file.is_file():
            with file.open("rb") as stream:
                start = stream.read(4096)
            modules.update(name for name in _PICKLED_PACKAGES if f"{name}.".encode() in start)
    modules.discard("mxnet")  # frameworks.mxnet knows its other builds
    return [package for module, package in CONTAINER_PACKAGES.items() if module in modules]


def outside_modules(script: Path, search: list[Path]) -> set[str]:
    """What the script imports, itself or through its own modules. A training script beside it does not count."""
    return {name for name, own in imported_modules([script], search).items() if not own}


def imported_modules(sources: list[Path], search: list[Path]) -> dict[str, list[Path]]:
    """All that they import, directly or not, each with its files under `search`."""
    seen: dict[str, list[Path]] = {}
    waiting = list(sources)
    while waiting:
        file = waiting.pop()
        try:
            tree = ast.parse(file.read_bytes(), file.name)
        except SyntaxError as error:
            raise ModelError(f"{file.name} is not valid Python: {error}") from None
        for name in set(_imports(tree)) - seen.keys():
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
