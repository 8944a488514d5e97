"""Whether a model's own code uses MXNet, decided without running it."""

import ast
from collections.abc import Iterator
from pathlib import Path

from emberlet.core import registry
from emberlet.model.folder import ModelFolder

_IMPORTING_CALLS = ("import_module", "__import__")


def file_importing_mxnet(model: ModelFolder) -> Path | None:
    """Follows imports from the handler through the folder. A script that is never imported does not count."""
    if not ((entry := model.entry_file()) and entry.is_file()):
        return None
    shim_imports = registry.STYLES[model.style].shim_imports
    files = [entry, *(package for package in [entry.with_name("__init__.py")] if package.is_file())]
    for file in files:
        for level, parts in _imports(file):
            roots = [file.parents[min(level, len(file.parents)) - 1]] if level else [entry.parent, model.path]
            paths = (root.joinpath(*parts[: depth + 1]) for root in roots for depth in range(len(parts)))
            forms = (form for path in paths for form in (path.with_name(f"{path.name}.py"), path / "__init__.py"))
            files += (form for form in forms if form.is_file() and form not in files)
            if not level and (registry.load(shim_imports)(parts) if shim_imports else parts[0]) == "mxnet":
                return file
    return None


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Each name that may be a module, after its number of leading dots."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing it will say so
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from ((0, alias.name.split(".")) for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from ((level, [*(module.split(".") if module else ()), alias.name]) for alias in names)
            case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [ast.Constant(str(name)), *_]):
                if called in _IMPORTING_CALLS and all(map(str.isidentifier, name.split("."))):
                    yield 0, name.split(".")
