"""Finds the plugin classes that are installed, or that `plugins_path` names."""

import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from traceback import format_exc
from types import ModuleType
from typing import Any, NamedTuple

from emberlet.core.errors import UsageError, brief
from emberlet.core.logs import log
from emberlet.handlers.importing import run_file

GROUP = "emberlet.plugins"
METHODS = ("get", "post", "put", "delete", "patch")
_SHIPPED = {"ping": "ping", "execution-parameters": "execution_parameters"}
_APIS = ("inference", "management")


class Plugin(NamedTuple):
    origin: str
    api: str
    path: str
    instance: Any


@cache  # both listeners ask
def find_plugins(plugins_path: str) -> list[Plugin]:
    """A plugin that cannot be used stops the start: its route would otherwise be missing, or be the built-in one."""
    plugins: dict[tuple[str, str], Plugin] = {}
    for origin, load in _sources(plugins_path):
        try:
            found = [_checked(f"{each.__name__} in {origin}", each()) for each in _classes(origin, load())]
        except UsageError:
            raise
        except Exception as error:
            failure = UsageError(f"the plugin {origin} failed to load: {type(error).__name__}: {error}")
            raise failure.with_details(format_exc()) from None
        for plugin in found:
            if (other := plugins.setdefault((plugin.api, plugin.path), plugin)) is not plugin:
                raise UsageError(f"two plugins serve {plugin.path}: {other.origin}, and {plugin.origin}")
    return list(plugins.values())


def _sources(plugins_path: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    for point in entry_points(group=GROUP):
        yield point.value, point.load
    for item in filter(None, map(str.strip, plugins_path.split(","))):
        place = Path(item).expanduser()
        if item in _SHIPPED:
            yield item, partial(import_module, f"{__package__}.{_SHIPPED[item]}")
        elif not place.exists():
            log.warning("plugins_path names %s, which does not exist", item)
        else:
            for file in sorted(place.iterdir()) if place.is_dir() else [place]:
                if file.suffix == ".py" and not file.name.startswith(("_", ".")):
                    yield str(file), partial(_import_file, file)
                elif file.suffix == ".jar":
                    log.warning(
                        "%s is a Java plugin, so its routes are not served: write it in Python "
                        "(docs/migration/mms-plugins.md). "
                        "For Multi Model Server's own two, set plugins_path=ping,execution-parameters",
                        file,
                    )
                elif file == place:
                    raise UsageError(f"plugins_path takes folders, .py files, ping and execution-parameters: {item}")


def _import_file(file: Path) -> ModuleType:
    if (folder := str(file.absolute().parent)) not in sys.path:
        sys.path.append(folder)  # for its helpers, and last, so that it hides no module of the server's or a model's
    return run_file(file, f"emberlet_plugin_{file.stem}")


def _classes(origin: str, loaded: Any) -> list[type]:
    if isinstance(loaded, type):
        return [loaded]
    own = (each for each in vars(loaded).values() if isinstance(each, type) and each.__module__ == loaded.__name__)
    if not (classes := [each for each in dict.fromkeys(own) if hasattr(each, "path")]):
        raise UsageError(f"the plugin {origin} has no class with a `path`; begin a helper file's name with _")
    return classes


def _checked(origin: str, instance: Any) -> Plugin:
    path, api = getattr(instance, "path", None), getattr(instance, "api", "inference")
    if not (isinstance(path, str) and re.fullmatch(r"(/[\w.~-]+)+", path)):
        raise UsageError(f"the plugin {origin} needs a path such as '/version', not {brief(path)}")
    if api not in _APIS:
        raise UsageError(f"the plugin {origin} needs an api of 'inference' or 'management', not {brief(api)}")
    if not any(callable(getattr(instance, method, None)) for method in METHODS):
        raise UsageError(f"the plugin {origin} has none of the methods {', '.join(METHODS)}")
    return Plugin(origin, api, path, instance)
