"""Builds an image: a base, then layers in the order of how seldom they change."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from packaging.requirements import Requirement

from emberlet.model.mlflow import check_python
from emberlet_packager import progress
from emberlet_packager.dependencies import chosen_builds, installed_versions
from emberlet_packager.image import wheels
from emberlet_packager.image.base import load_base
from emberlet_packager.image.base_info import inspect_base
from emberlet_packager.image.bytecode import bytecode_for
from emberlet_packager.image.config import assemble
from emberlet_packager.image.files import File, Files
from emberlet_packager.image.filesystem import Filesystem
from emberlet_packager.image.gcc_libraries import lacking, supply
from emberlet_packager.image.interpreter import find_interpreter
from emberlet_packager.image.layers import Place, fingerprint, make_layer
from emberlet_packager.image.layout import HOME, Python, model_files, runtime_files
from emberlet_packager.image.libraries import bundled_libraries, check_java, check_libraries, needed_libraries
from emberlet_packager.image.oci import MACHINES, Image, Layer
from emberlet_packager.image.options import ImageOptions
from emberlet_packager.image.requirements import image_requirements
from emberlet_packager.image.store import Store
from emberlet_packager.image.system import brings_java, libraries_in, system_files, system_packages_of
from emberlet_packager.image.trimming import Uses, trim, uses_of
from emberlet_packager.requirements import refuse_credentials
from emberlet_packager.stage import StagedModel
from emberlet_packager.system.conda import LINUX_SUBDIRS, Solution, solve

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
    system_pins: list[str]


class _Dependencies(msgspec.Struct, frozen=True):
    layers: list[tuple[str, Layer]]
    libraries: dict[str, str]  # that they need
    bundled: list[str]


class _System(msgspec.Struct, frozen=True):
    layer: Layer | None = None
    libraries: list[str] = []


def make_image(
    models: Sequence[StagedModel],
    store: Store,
    options: ImageOptions,
    extra_requirements: Sequence[str] = (),
    aws_session: Any = None,
    *,
    mounted: Sequence[StagedModel] = (),
    system_packages: Sequence[str] = (),
    base: Image | None = None,
) -> Build:
    """The image's layers are left in `store`. `aws_session` is a boto3 session, for a base that is in ECR.

    The image gets the packages of the `mounted` models, and not their files. `base` is the options', if it is loaded.
    """
    for model in models:
        refuse_credentials(model.requirements)
    files, variables, more = options.server_config.image_contents()
    extra = [*extra_requirements, *more, *(line for model in mounted for line in model.requirements)]
    requirements = image_requirements(models, extra, gpu=options.gpu)
    base = base or load_base(options.base, options.platform, store, aws_session)
    builder = _Builder(base, store)
    for model in models:
        check_python(
            model.folder, builder.info.python.version, "Build with --base public.ecr.aws/docker/library/python:{}-slim"
        )
    specs = [*system_packages, *system_packages_of([*models, *mounted])]
    system = solve(specs, LINUX_SUBDIRS[MACHINES[base.platform]], builder.info.glibc) if specs else None
    uses = uses_of(models, extra, builder.info.programs, system, more_code=bool(files))
    added, pins = builder.package_layers(requirements, system, uses, options.allowed_missing_libraries)
    last_layers = _model_layers(models) | {"settings": files}
    added |= {title: builder.layer(title, own) for title, own in last_layers.items() if own}
    image = assemble(base, added, variables, gpu=options.gpu)
    return Build(image, added, builder.info.python, pins, bool(builder.interpreter), system.pins if system else [])


class _Builder:
    """Builds on one base. Making one fails at once if the base is unfit."""

    def __init__(self, base: Image, store: Store) -> None:
        self._base, self._store = base, store
        self._base_files = Filesystem(base.layers, store)
        self.info = inspect_base(base, self._base_files, store)
        self._target = wheels.Target(self.info.python, MACHINES[base.platform], self.info.glibc)
        self.interpreter = find_interpreter(self.info.python.version[:2])
        self._compiler = self.interpreter.build if self.interpreter else None

    def package_layers(
        self, requirements: Sequence[Requirement], system: Solution | None, uses: Uses, allowed_missing: Collection[str]
    ) -> tuple[dict[str, Layer], list[str]]:
        """The layers below the models', and the pins of the packages in them."""
        if not brings_java(system):
            check_java(requirements, self._base.environment, self._base_files.file, allowed_missing)
        if not self.interpreter:
            version = self.info.python.short_version
            progress.warn(
                f"no Python {version} was found or could be fetched, so the image gets no bytecode, and every cold "
                f"start will take a second or two longer. Put python{version} on PATH and build again."
            )
        locked = self._lock(requirements)
        dependencies = self._dependencies(locked, uses)
        installed = self._system(system, dependencies.bundled) if system else _System()
        check_libraries(dependencies.libraries, {*self.info.libraries, *installed.libraries, *allowed_missing})

        added = {}
        if self.interpreter and self.info.uncompiled:
            key = ("stdlib", self._base.digest, self._compiler)
            added["standard library bytecode"] = self._store.layer(key, self._stdlib_layer)
        if installed.layer:
            added["system packages"] = installed.layer
        return added | dict(dependencies.layers) | {"runtime": self._runtime_layer()}, wheels.pins_in(locked)

    def layer(self, title: str, files: Files) -> Layer:
        return make_layer(files | bytecode_for(files, HOME, self.interpreter), self.info.home, title, self._store)

    def _runtime_layer(self) -> Layer:
        files = runtime_files(self.info.python)
        key = ("runtime", fingerprint(files), self.info.home, self._compiler)  # found without compiling it first
        return self._store.layer(key, lambda: self.layer("runtime", files))

    def _lock(self, requirements: Sequence[Requirement]) -> str:
        asked, installed = [str(requirement) for requirement in requirements], installed_versions()
        key = ("lock", asked, installed, chosen_builds(), self._target.uv_options, self.info.packages)
        if known := self._store.load_record(key, str):
            return known
        with progress.step(f"Resolving requirements for {self._target}"):
            locked = wheels.lock_wheels(requirements, self._target, self.info.packages)
        # No new release can change a version that was asked for or is installed here, so the index need not be asked.
        if all(pin in installed or ("==" in pin and pin in asked) for pin in wheels.pins_in(locked)):
            self._store.save_record(key, locked)
        return locked

    def _system(self, solution: Solution, bundled: Sequence[str]) -> _System:
        others = {name: name for name in bundled} | self.info.libraries
        key = ("system", solution.subdir, solution.named, solution.pins, others, self.info.home)
        known = self._store.load_record(key, _System)
        if known and known.layer and self._store.has(known.layer):
            return known
        with self._store.scratch() as scratch:
            files = system_files(solution, others, scratch)
            layer = make_layer(files, self.info.home, "system packages", self._store)
            return self._store.save_record(key, _System(layer, libraries_in(files)))

    def _dependencies(self, locked: str, uses: Uses) -> _Dependencies:
        supplied = lacking(wheels.pins_in(locked), self._target.machine, self.info.libraries.__contains__)
        key = ("dependencies", locked, supplied, uses, self._target.uv_options, self.info.home, self._compiler)
        known = self._store.load_record(key, _Dependencies)
        if known and all(self._store.has(layer) for _, layer in known.layers):
            return known
        with self._store.scratch() as scratch:
            with progress.step(f"Installing {len(wheels.pins_in(locked))} packages"):
                files = wheels.install(locked, self.info.python, scratch, self._target.uv_options)
            files = trim(files, self.info.python, uses)
            files |= supply(supplied, files, self.info.python, scratch)
            parts = _dependency_layers(files, self.info.python)
            with progress.step("Compiling dependencies"):
                parts = {title: part | bytecode_for(part, HOME, self.interpreter) for title, part in parts.items()}
            layers = [(title, make_layer(part, self.info.home, title, self._store)) for title, part in parts.items()]
            return self._store.save_record(
                key, _Dependencies(layers, needed_libraries(files), bundled_libraries(files))
            )

    def _stdlib_layer(self) -> Layer:
        stdlib = self.info.stdlib
        content = self._base_files.read(f"{stdlib}/{name}" for name in self.info.uncompiled)
        sources: Files = {name: File(content[f"{stdlib}/{name}"]) for name in self.info.uncompiled}
        with progress.step("Compiling the standard library"):
            compiled = bytecode_for(sources, stdlib, self.interpreter)
        return make_layer(compiled, Place(stdlib, existing=stdlib), "standard library bytecode", self._store)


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
