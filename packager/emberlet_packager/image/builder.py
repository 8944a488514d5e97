"""Builds an image: a base, then layers in the order of how seldom they change."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import msgspec
from packaging.requirements import Requirement

from emberlet_packager import progress
from emberlet_packager.dependencies import chosen_builds, installed_versions
from emberlet_packager.image import wheels
from emberlet_packager.image.base_info import inspect_base
from emberlet_packager.image.bytecode import bytecode_for
from emberlet_packager.image.config import assemble
from emberlet_packager.image.files import File, Files
from emberlet_packager.image.filesystem import Filesystem
from emberlet_packager.image.interpreter import find_interpreter
from emberlet_packager.image.java import check_java
from emberlet_packager.image.layers import Place, fingerprint, make_layer
from emberlet_packager.image.layout import HOME, Python, model_files, runtime_files
from emberlet_packager.image.libraries import check_libraries, needed_libraries
from emberlet_packager.image.mxnet_libraries import lacking_for_mxnet, supply
from emberlet_packager.image.oci import MACHINES, Image, Layer
from emberlet_packager.image.store import Store
from emberlet_packager.stage import StagedModel

_MAX_WEIGHTS_LAYERS = 32  # Docker cannot stack more than about 125 layers
_MAX_PACKAGE_LAYERS = 24
_OWN_LAYER_BYTES = 128 << 20


@dataclass(frozen=True)
class Build:
    image: Image
    added: dict[str, Layer]  # by what each holds
    python: Python
    pins: list[str]
    has_bytecode: bool


class _Dependencies(msgspec.Struct, frozen=True):
    layers: list[tuple[str, Layer]]
    libraries: dict[str, str]


class Builder:
    """Builds on one base. Making one fails at once if the base is unfit."""

    def __init__(self, base: Image, store: Store) -> None:
        self._base, self._store = base, store
        self._base_files = Filesystem(base.layers, store)
        self._info = inspect_base(base, self._base_files, store)
        self._target = wheels.Target(self._info.python, MACHINES[base.platform], self._info.glibc)
        self._interpreter = find_interpreter(self._info.python.version[:2])
        self._compiler = self._interpreter.build if self._interpreter else None

    def build(
        self,
        models: Sequence[StagedModel],
        requirements: Sequence[Requirement],
        allowed_missing: Collection[str],
        settings_files: Files,
        variables: Mapping[str, str],
        *,
        gpu: bool,
    ) -> Build:
        check_java(requirements, self._base.environment, self._base_files.file, allowed_missing)
        if not self._interpreter:
            self._warn_of_missing_bytecode()
        locked = self._lock(requirements)
        dependencies = self._dependencies(locked)
        check_libraries(dependencies.libraries, {*self._info.libraries, *allowed_missing})

        added = {}
        if self._interpreter and self._info.uncompiled:
            key = ("stdlib", self._base.digest, self._compiler)
            added["standard library bytecode"] = self._store.layer(key, self._stdlib_layer)
        added |= dependencies.layers
        added["runtime"] = self._runtime_layer()
        last_layers = _model_layers(models) | {"settings": settings_files}
        added |= {title: self._layer(title, files) for title, files in last_layers.items() if files}
        image = assemble(self._base, added, variables, gpu=gpu)
        return Build(image, added, self._info.python, wheels.pins_in(locked), bool(self._interpreter))

    def _layer(self, title: str, files: Files) -> Layer:
        return make_layer(files | bytecode_for(files, HOME, self._interpreter), self._info.home, title, self._store)

    def _runtime_layer(self) -> Layer:
        files = runtime_files(self._info.python)
        key = ("runtime", fingerprint(files), self._info.home, self._compiler)  # found without compiling it first
        return self._store.layer(key, lambda: self._layer("runtime", files))

    def _lock(self, requirements: Sequence[Requirement]) -> str:
        asked, installed = [str(requirement) for requirement in requirements], installed_versions()
        key = ("lock", asked, installed, chosen_builds(), self._target.uv_options, self._info.packages)
        if known := self._store.load_record(key, str):
            return known
        with progress.step(f"Resolving requirements for {self._target}"):
            locked = wheels.lock_wheels(requirements, self._target, self._info.packages)
        # No new release can change a version that was asked for or is installed here, so the index need not be asked.
        if all(pin in installed or ("==" in pin and pin in asked) for pin in wheels.pins_in(locked)):
            self._store.save_record(key, locked)
        return locked

    def _dependencies(self, locked: str) -> _Dependencies:
        supplied = lacking_for_mxnet(wheels.pins_in(locked), self._target.machine, self._info.libraries.__contains__)
        key = ("dependencies", locked, supplied, self._target.uv_options, self._info.home, self._compiler)
        known = self._store.load_record(key, _Dependencies)
        if known and all(self._store.has(layer) for _, layer in known.layers):
            return known
        with self._store.scratch() as scratch:
            with progress.step(f"Installing {len(wheels.pins_in(locked))} packages"):
                files = wheels.install(locked, self._info.python, scratch, self._target.uv_options)
            files |= supply(supplied, self._info.python, scratch)
            parts = _dependency_layers(files, self._info.python)
            with progress.step("Compiling dependencies"):
                parts = {title: part | bytecode_for(part, HOME, self._interpreter) for title, part in parts.items()}
            layers = [(title, make_layer(part, self._info.home, title, self._store)) for title, part in parts.items()]
            return self._store.save_record(key, _Dependencies(layers, needed_libraries(files)))

    def _stdlib_layer(self) -> Layer:
        stdlib = self._info.stdlib
        content = self._base_files.read(f"{stdlib}/{name}" for name in self._info.uncompiled)
        sources: Files = {name: File(content[f"{stdlib}/{name}"]) for name in self._info.uncompiled}
        with progress.step("Compiling the standard library"):
            compiled = bytecode_for(sources, stdlib, self._interpreter)
        return make_layer(compiled, Place(stdlib, existing=stdlib), "standard library bytecode", self._store)

    def _warn_of_missing_bytecode(self) -> None:
        version = self._info.python.short_version
        progress.warn(
            f"no Python {version} was found or could be fetched, so the image gets no bytecode, and every cold start "
            f"will take a second or two longer. Put python{version} on PATH and build again."
        )


def _dependency_layers(files: Files, python: Python) -> dict[str, Files]:
    """A large package gets its own layer, which can be sent beside the others, retried alone and shared."""
    packages = wheels.by_package(files, python)
    sizes = {name: sum(file.size for file in own.values()) for name, own in packages.items()}
    largest = sorted(sizes, key=lambda name: (-sizes[name], name))[:_MAX_PACKAGE_LAYERS]
    layers: dict[str, Files] = {
        f"package {name}": dict(packages[name]) for name in sorted(largest) if sizes[name] >= _OWN_LAYER_BYTES
    }
    taken = {path for layer in layers.values() for path in layer}
    return layers | {"dependencies": {path: entry for path, entry in files.items() if path not in taken}}


def _model_layers(models: Sequence[StagedModel]) -> dict[str, Files]:
    layers: dict[str, Files] = {}
    all_code: Files = {}
    for model in sorted(models, key=lambda model: model.name):
        weights, code = model_files(model.name, model.folder)
        title = f"weights of {model.name}" if len(models) <= _MAX_WEIGHTS_LAYERS else "weights"
        layers.setdefault(title, {}).update(weights)
        all_code |= code
    return layers | {"code": all_code}
