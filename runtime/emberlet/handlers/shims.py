"""Import shims: they let code that was written for another server import that server's package."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from emberlet.core.registry import load


class Shim:
    """An import hook. It wins even where the real package is installed, whose classes would not be Emberlet's.

    `modules` maps each importable name to its sources, with spaces between. A source is a module of `package`: "name"
    gives all that it exports, and "name:a,b" gives those listed. Sources are imported on first use.
    Any other name under one of `placeholders` can be imported too, and is what that makes of its full name.
    """

    def __init__(
        self, package: str, modules: Mapping[str, str], placeholders: Mapping[str, Callable[[str], object]] = {}
    ) -> None:
        self._package, self._modules, self._placeholders = package, modules, placeholders
        self.top_level = {name.partition(".")[0] for name in modules}

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in self.top_level and getattr(module, "__loader__", None) is not self:
                del sys.modules[name]  # the real one
        for name in self.top_level:
            import_module(name)  # so that a model's file of the same name cannot take its place

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (top := fullname.partition(".")[0]) not in self.top_level:
            return None
        if not (fullname in self._modules or self._placeholder_for(fullname)):
            message = f"{fullname} is not among the {top} modules that Emberlet provides"
            raise ModuleNotFoundError(message, name=fullname)
        return ModuleSpec(fullname, self, is_package=True)  # type: ignore[arg-type]

    def _placeholder_for(self, fullname: str) -> Callable[[str], object] | None:
        if self._modules.get(fullname.rpartition(".")[0]):
            return None  # a module that is provided has only its own names, so that a missing one fails the load
        return next((make for top, make in self._placeholders.items() if f"{fullname}.".startswith(f"{top}.")), None)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def member(name: str) -> object:
            """Code may use `package.module` after importing only `package`."""
            if (fullname := f"{module.__name__}.{name}") in self._modules:
                return import_module(fullname)
            if not name.startswith("__") and (placeholder := self._placeholder_for(fullname)):
                return placeholder(fullname)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = member
        for source in self._modules.get(module.__name__, "").split():
            source_name, _, listed = source.partition(":")
            members = vars(load(source_name, self._package))
            exported = members.get("__all__") or [name for name in members if not name.startswith("__")]
            names = listed.split(",") if listed else exported
            for namesake in self._modules.keys() & {f"{module.__name__}.{name}" for name in names}:
                import_module(namesake)  # imported later, it would take the member's place
            vars(module).update({name: members[name] for name in names}, __file__=members["__file__"])
