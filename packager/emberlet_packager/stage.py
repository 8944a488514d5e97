"""Makes the finished model folder that archives and images are both written from."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from emberlet.core.errors import ModelError, UsageError, listing
from emberlet.core.signature import Signature
from emberlet.model import remote
from emberlet.model.config import Overrides, read_config
from emberlet.model.folder import ModelFolder, open_model
from emberlet.model.manifest import CompiledFrom
from emberlet.model.specs import parse_spec
from emberlet.settings import read_settings
from emberlet_packager import progress
from emberlet_packager.archive.config_edits import store_overrides
from emberlet_packager.archive.files import files_in, link_into, link_or_copy, sha256_of
from emberlet_packager.archive.manifest import included_in, signature_of, write_manifest
from emberlet_packager.archive.needed_files import essential_files, model_and_side_files, unused_files
from emberlet_packager.archive.selection import IGNORE_FILE, UNUSED, Selection
from emberlet_packager.atomic import scratch_in
from emberlet_packager.compiling import compile_in_place
from emberlet_packager.conversion import convert_to_onnx
from emberlet_packager.engines.onnx.graph_cache import prepare_once
from emberlet_packager.engines.onnx.quantize import Errors, quantize
from emberlet_packager.hooks import is_onnx, style_hooks
from emberlet_packager.model_code import engine_file, engine_name
from emberlet_packager.requirements import requirements_of
from emberlet_packager.samples.checking import check_samples
from emberlet_packager.samples.recording import keep_recordings, record_samples
from emberlet_packager.samples.reduced_decoding import reduced_decoding_error


class StagedModel(NamedTuple):
    name: str
    folder: Path
    requirements: tuple[str, ...]
    may_read_images: bool
    int8_errors: Errors | None = None
    compiled_from: CompiledFrom | None = None
    engine: str | None = None
    reduced_decoding_error: float | None = None


def stage_model(
    spec: str,
    into: Path,
    overrides: Overrides,
    *,
    verify: bool,
    compile: bool = False,
    record: bool = False,
    output: Path | None = None,
    to_onnx: bool = False,
    int8_tolerance: float | None = None,
) -> StagedModel:
    """`into` must not exist. Its large files may be hard links to the user's. `output` is never packed."""
    if record and remote.is_remote(parse_spec(spec).location):
        raise UsageError("--record writes into the model's folder, so it needs a copy on this machine")
    into = into.absolute()
    into.parent.mkdir(parents=True, exist_ok=True)  # scratch goes there too: hard links cannot leave a file system
    with (
        open_model(parse_spec(spec), read_settings(), Overrides(task=overrides.task), to_export=to_onnx) as source,
        scratch_in(into.parent) as scratch,
    ):
        overrides.apply(source.config)  # fails early on a sample that is not there
        overrides, to_onnx = overrides._replace(task=source.config.task), to_onnx or source.needs_export
        selection, is_final = _select(source, output, to_convert=to_onnx)
        plain = _gather(source, selection.files, scratch / "model", overrides)
        if to_onnx:
            convert_to_onnx(plain)
            plain = _reopen(plain.path, plain.name)
        if not is_final:
            _remove_unused(plain, selection)
        if record:
            record_samples(plain, source.path)
            plain = _reopen(plain.path, plain.name)
            keep_recordings(plain, source)
        _check_references(plain)
        compiled_from = source.manifest.compiled_from if source.manifest else None
        if compile and (found := compile_in_place(plain, selection.included)):
            compiled_from, plain = found, _reopen(plain.path, plain.name)
            _remove_empty_folders(plain.path)
        requirements = requirements_of(plain)
        shutil.copytree(plain.path, into, copy_function=link_or_copy)
        staged = _reopen(into, source.name)
        optimised = _should_optimise(plain, source)
        signature = prepare_once(staged, optimised, lambda: _prepare(plain, staged, optimised))
        if signature and staged.style == "graph":
            from emberlet.handlers.graph.columns import Columns  # numpy is slow to import

            Columns(signature.inputs, staged.config.features)  # raises if the features do not fit
        if int8_tolerance is None:
            _unpad(staged)
        if verify:
            check_samples(staged, plain.path if optimised else None)
        decoding_error = reduced_decoding_error(staged) if verify else None
        errors = None if int8_tolerance is None else quantize(staged, int8_tolerance, _unpad)
        origin = source.manifest.origin if source.manifest else None
        write_manifest(staged, signature, origin, compiled_from, selection.included)
    may_read_images = staged.has_code or bool(staged.config.task and staged.task.reads_images)
    engine = engine_name(staged)
    return StagedModel(staged.name, into, requirements, may_read_images, errors, compiled_from, engine, decoding_error)


def _select(source: ModelFolder, output: Path | None, *, to_convert: bool) -> tuple[Selection, bool]:
    """Also says whether the files that the model does not use are gone."""
    selection, is_final = Selection(source.path, included_in(source.manifest)), False
    if source.is_bare_file:
        selection.files = {file.relative_to(source.path).as_posix(): file for file in model_and_side_files(source)}
    else:
        selection.add_folder(output)
    _check_weights(source, selection.files)
    with suppress(ModelError):  # reported once the files are gathered, when fewer may be left
        if not to_convert:
            selection.leave_out([] if source.is_bare_file else unused_files(source, selection.files), UNUSED)
            is_final = True
    selection.leave_out_credentials(essential_files(source))
    selection.report()
    return selection, is_final


def _gather(source: ModelFolder, files: dict[str, Path], folder: Path, overrides: Overrides) -> ModelFolder:
    """The model as it was given, less what is left out, plus the overrides."""
    files = files | style_hooks(source.config.style).added_files(source)
    if not source.is_bare_file and (outside := _links_out(source, files)):
        progress.say(f"Following links out of {source.name}'s folder: {listing(outside)}")
    link_into(folder, files)
    store_overrides(folder, overrides, source)
    return _reopen(folder, source.name)._replace(location=source.location)


def _remove_unused(model: ModelFolder, selection: Selection) -> None:
    """For a model whose file could not be told before it was gathered or converted."""
    selection.files = files_in(model.path)
    unused = unused_files(model, selection.files)
    selection.leave_out(unused, UNUSED)
    selection.report()
    for path in set(unused) - selection.files.keys():
        (model.path / path).unlink()
    _remove_empty_folders(model.path)


def _remove_empty_folders(root: Path) -> None:
    for folder in sorted(filter(Path.is_dir, root.rglob("*")), reverse=True):
        if not any(folder.iterdir()):
            folder.rmdir()


def _check_weights(source: ModelFolder, files: dict[str, Path]) -> None:
    """A graph may not take its weights through a link that leaves its folder, nor a bare one from a hidden file."""
    if source.is_bare_file or _links_out(source, files):
        for graph in filter(is_onnx, files.values()):
            from emberlet_packager.engines.onnx.weights import own_data_files  # `onnx` is slow to import

            own_data_files(graph)


def _links_out(source: ModelFolder, files: dict[str, Path]) -> list[str]:
    root = source.path.resolve()
    return [path for path, file in files.items() if not file.resolve().is_relative_to(root)]


def _prepare(plain: ModelFolder, staged: ModelFolder, optimised: bool) -> Signature | None:
    if optimised:
        from emberlet_packager.engines.onnx.optimise import optimise  # `onnx` takes a second to import

        optimise(plain, staged)
    return signature_of(staged)


def _unpad(model: ModelFolder) -> None:
    if model.style == "task" and not model.task.reads_images and is_onnx(model.model_file()):
        from emberlet_packager.engines.onnx.unpadded_file import write_unpadded  # `onnx` is slow to import

        write_unpadded(model)


def _reopen(folder: Path, name: str) -> ModelFolder:
    return ModelFolder(name, folder, read_config(folder))


def _check_references(model: ModelFolder) -> None:
    for sample in model.config.samples:
        for file, advice in ((sample.input, ""), (sample.expect, "; --record writes it")):
            if file and not file.is_file():
                relative = file.relative_to(model.path).as_posix()
                raise ModelError(f"the sample file {relative} is missing, or left out by {IGNORE_FILE}{advice}")


def _should_optimise(model: ModelFolder, source: ModelFolder) -> bool:
    """Only a file that Emberlet itself will open: a handler's own `predict` may need it exactly as it is."""
    if not (file := engine_file(model)):
        return False
    packed_as = source.manifest and source.manifest.checksums.get(file.relative_to(model.path).as_posix())
    return is_onnx(file) and not (packed_as and packed_as == sha256_of(file))


def stage_models(
    specs: Sequence[str],
    scratch: Path,
    overrides: Overrides,
    *,
    verify: bool,
    compile: bool = False,
    output: Path | None = None,
) -> list[StagedModel]:
    """`output` is left out of a model's folder that holds it."""
    if overrides.samples and len(specs) != 1:
        raise UsageError("--sample needs exactly one MODEL")
    models: dict[str, StagedModel] = {}
    for number, spec in enumerate(specs):
        model = stage_model(spec, scratch / f"model-{number}", overrides, verify=verify, compile=compile, output=output)
        if model.name in models:
            raise UsageError(f"two models are named {model.name!r}; give one another name with NAME={spec}")
        models[model.name] = model
    return list(models.values())
