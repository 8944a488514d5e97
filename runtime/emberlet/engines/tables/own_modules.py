"""The modules beside a pickle. They stay out of sys.modules, since other models in the process may use their names."""

import builtins
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from emberlet.model.script import CODE_FOLDER, LIBRARY_FOLDER

_NEVER_SHADOWED = sys.stdlib_module_names | {"__main__", "emberlet", "joblib", "numpy", "pandas", "scipy", "sklearn"}
_swapping = threading.RLock()


def advice_on_main(error: BaseException) -> str | None:
    """For a pickle that refers to a class or a function of the script that saved it."""
    if not (isinstance(error, AttributeError) and "'__main__'" in str(error)):
        return None
    return (
        f"{error}. It was saved with code that the training script itself defines. Move that code to a module, "
        "import it in the training script, save the model again, and put the module beside the model's file "
        f"or in {CODE_FOLDER}/"
    )


class OwnModules:
    def __init__(self, folder: Path) -> None:
        places = (folder, folder / CODE_FOLDER, folder / CODE_FOLDER / LIBRARY_FOLDER)
        # A handler's folder is on the path already, and the pickle must get the modules that the handler has.
        self._places = [str(place) for place in places if place.is_dir() and str(place) not in sys.path]
        found = (
            file.relative_to(place).parts[0].removesuffix(".py")
            for place in map(Path, self._places)
            for pattern in ("*.py", "*/__init__.py")
            for file in place.glob(pattern)
        )
        self._names = set(found) - _NEVER_SHADOWED
        self._modules: dict[str, ModuleType] = {}
        self._is_active = False

    @contextmanager
    def importable(self) -> Iterator[None]:
        with _swapping:
            if self._is_active:
                yield
                return
            others = self._take_out()
            sys.modules.update(self._modules)
            first, last = SimpleNamespace(find_spec=self._find_own), SimpleNamespace(find_spec=self._find_namespace)
            sys.meta_path.insert(0, first)
            sys.meta_path.append(last)
            self._is_active = True
            try:
                yield
            finally:
                self._is_active = False
                sys.meta_path.remove(first)
                sys.meta_path.remove(last)
                self._modules = self._take_out()
                sys.modules.update(others)

    def _take_out(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self._names}

    def _find_own(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return self._find(name, path or self._places) if name.partition(".")[0] in self._names else None

    def _find_namespace(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """As in Python, a folder with no __init__.py counts only if nothing else has its name."""
        if spec := None if path else self._find(name, self._places):
            self._names.add(name)
        return spec

    def _find(self, name: str, places: Sequence[str]) -> ModuleSpec | None:
        source: Any = partial(_SourceLoader, vars(builtins) | {"__import__": self._import})
        finders = (FileFinder(place, (ExtensionFileLoader, EXTENSION_SUFFIXES), (source, [".py"])) for place in places)
        return next(filter(None, (finder.find_spec(name) for finder in finders)), None)

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """An import inside a function runs long after the load."""
        top = name.partition(".")[0]
        if not level and top not in self._names and top in sys.modules:
            return builtins.__import__(name, globals, locals, fromlist, level)
        with self.importable():
            return builtins.__import__(name, globals, locals, fromlist, level)


class _SourceLoader(SourceFileLoader):
    def __init__(self, own_builtins: dict[str, Any], name: str, path: str) -> None:
        super().__init__(name, path)
        self._builtins = own_builtins

    def get_code(self, fullname: str) -> CodeType:
        """Writes no bytecode into the model's folder."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)
