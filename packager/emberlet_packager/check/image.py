"""Checks a built image: its form, and then its own entry point."""

import platform
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from emberlet.core.errors import EmberletError, UsageError
from emberlet.core.paths import BAKED_MODELS
from emberlet.model.config import CONFIG_FILE, Config, Overrides, Sample, read_config
from emberlet_packager.check import image_form, variables
from emberlet_packager.check.emulator import ServedModel
from emberlet_packager.check.evaluate import evaluate
from emberlet_packager.check.interpreter import run_at_start
from emberlet_packager.check.measure import SampleRun, measure
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding, Report, failure, size, warning
from emberlet_packager.check.rootfs import RootFolder, unpacked_bytes
from emberlet_packager.check.sandbox import Container, require_posix, special_mounts, why_no_sandbox
from emberlet_packager.check.server_emulator import sagemaker_folder
from emberlet_packager.image.base import load_base, locate_base
from emberlet_packager.image.layout import HOME
from emberlet_packager.image.oci import MACHINES, BaseError, Image
from emberlet_packager.image.store import Store
from emberlet_packager.samples import program_watch
from emberlet_packager.stage import StagedModel
from emberlet_packager.system.prefix import DEFAULT_PATH

_REBUILD = "Build it with `emberlet build` or Dockerfile.cpu."


def check_image(
    name: str, mounted: StagedModel | None, samples: Sequence[str], options: CheckOptions, scratch: Path
) -> Report:
    """`mounted` is a model for SageMaker to mount. Without one, `samples` add to those of the image's own model."""
    require_posix()
    store, extra_samples = Store(), Overrides(samples=tuple(samples)).apply(Config()).samples
    try:
        source = locate_base(name)
        image = load_base(source, None, store)
    except (BaseError, UsageError) as error:
        if "has zstd layers" in str(error):
            return Report.unmeasured(name, options, [_zstd(options)])
        raise type(error)(str(error).replace("the base ", "the image ", 1)) from None
    findings = [*image_form.findings(source, options)]
    if reason := why_not_runnable(image):
        message = f"The image was not started, and no sample was tried, because {reason}. Only its form was checked."
        findings += [
            *variables.findings(options, image.environment),
            warning("not-enforced", message, f"Check it on {image.platform} with bubblewrap, or check the MODEL."),
            *static_findings(image, options, store),
        ]
        return Report.unmeasured(name, options, findings)
    report, _ = run_image(image, name, mounted, extra_samples, options, scratch)
    report.findings[:0] = findings
    return report


def run_image(
    image: Image,
    name: str,
    mounted: StagedModel | None,
    samples: Sequence[Sample],
    options: CheckOptions,
    scratch: Path,
) -> tuple[Report, list[SampleRun]]:
    root = RootFolder(scratch / "root")
    findings = [*variables.findings(options, image.environment)]
    findings += [*_size(root.unpack(image.layers, Store()), options), *_settings(image, root, options)]
    environment = {"PATH": DEFAULT_PATH} | image.environment
    if secrets := environment.pop("EMBERLET_SECRETS", None):
        options = replace(options, environment={"EMBERLET_SECRETS": secrets, **options.environment})
    if (environment | options.variables).get("EMBERLET_DEVICE", "").startswith("cuda"):
        options = replace(options, environment={**options.environment, "EMBERLET_DEVICE": "cpu"})
        message = "The sandbox has no GPU, so the image was tried on the CPU."
        findings.append(warning("not-enforced", message, "Try it with `docker run --gpus all` too."))
    pythons = (f"{folder}/python3" for folder in environment["PATH"].split(":"))
    if not (python := next((path for path in pythons if root.find(path).is_file()), None)):
        findings.append(failure("entry-point", "The image has no python3 on its PATH.", _REBUILD))
        return Report.unmeasured(name, options, findings), []

    served, model_mounts = _models(root, mounted, samples, options, scratch)
    folder = image.settings.get("WorkingDir") or "/"
    root.make_folder(folder)
    mounts = [
        *("--ro-bind" if options.rules.unknown_user else "--bind", str(root.path), "/"),
        *special_mounts(options.rules, root.mount_point),
        *model_mounts,
    ]
    for file in map(Path, ("/etc/hosts", "/etc/resolv.conf")):  # as a container engine does
        if file.is_file():
            root.copy_in(file, str(file))
    for version in root.find(f"{HOME}/lib").glob("python3.*"):
        site_packages = root.make_folder(f"{HOME}/lib/{version.name}/site-packages")
        run_at_start(site_packages, Path(program_watch.__file__), ([], [], True))
    if options.rules.unknown_user:
        root.disown()
    entry_point, command = (image.settings.get(key) or () for key in ("Entrypoint", "Cmd"))
    container = Container(python, entry_point, command, environment, folder, mounts)
    measured = measure(container, served, options, scratch)
    return evaluate(name, measured, options, findings), measured.runs


def static_findings(image: Image, options: CheckOptions, store: Store) -> list[Finding]:
    """For an image that is not unpacked."""
    return [*_settings(image, None, options), *_size(unpacked_bytes(image.layers, store), options)]


def _zstd(options: CheckOptions) -> Finding:
    if options.target == "fargate":
        return warning("not-enforced", "The image has zstd layers, which `check` cannot read.", image_form.FIX)
    return failure("image-form", f"The image has zstd layers, and {options.rules.title} takes gzip.", image_form.FIX)


def why_not_runnable(image: Image) -> str | None:
    if MACHINES[image.platform] != platform.machine().replace("arm64", "aarch64"):
        return f"it is for {image.platform} and this machine is {platform.machine()}"
    return (reason := why_no_sandbox()) and f"there is no sandbox: {reason}"


def _size(size_bytes: int, options: CheckOptions) -> Iterator[Finding]:
    if (most := options.rules.image_bytes) and size_bytes > most:
        message = f"The image unpacks to {size(size_bytes)}, and {options.rules.title} takes at most {size(most)}."
        yield failure("image-size", message, "Use a smaller base or fewer requirements, or another target.")


def _settings(image: Image, root: RootFolder | None, options: CheckOptions) -> Iterator[Finding]:
    entry_point = image.settings.get("Entrypoint") or ()
    user = str(image.settings.get("User") or "root").partition(":")[0]
    if not entry_point and (options.target == "sagemaker" or not image.settings.get("Cmd")):
        yield failure("entry-point", "The image has no entry point.", _REBUILD)
    elif options.target == "lambda" and entry_point:
        program = entry_point[0]
        folder, _, file = program.rpartition("/")
        if not program.startswith("/") or (root and (root.find(folder) / file).is_symlink()):
            message = f"Lambda asks for an entry point that is an absolute path and no link, unlike {program}."
            yield warning("entry-point", message, "Give ENTRYPOINT the program's real path.")
    if user not in ("root", "0") and not options.rules.unknown_user:
        message = f"The image asks for the user {user}, but was tried as root."
        advice = "SageMaker expects root: remove USER." if options.mode else "Make sure that user can read the model."
        yield warning("not-enforced", message, advice)


def _models(
    root: RootFolder, mounted: StagedModel | None, extra: Sequence[Sample], options: CheckOptions, scratch: Path
) -> tuple[list[ServedModel], list[str]]:
    """The models that the image will serve, and the mounts that they need."""
    if mounted:
        inside = str(sagemaker_folder(mounted.name, options))
        served = ServedModel(mounted.name, inside, read_config(mounted.folder).samples)
        return [served], ["--ro-bind", str(mounted.folder), root.mount_point(inside)]

    baked = root.find(str(BAKED_MODELS))
    names = sorted(entry.name for entry in baked.iterdir()) if baked.is_dir() else []
    if extra and len(names) > 1:
        raise UsageError(f"--sample needs an image with one model, and this has {len(names)}")
    if not names and options.mode == "multi-model":
        raise UsageError("the image holds no model, so give a MODEL for the endpoint to load")
    models, mounts = [], []
    for name in names:
        inside = str(BAKED_MODELS / name)
        samples = [*_copy_samples(root, inside, scratch / "samples" / name), *extra]
        if options.mode == "multi-model":
            folder, inside = root.find(inside), str(sagemaker_folder(name, options))
            mounts += ["--ro-bind", str(folder), root.mount_point(inside)]
        models.append(ServedModel(name, inside, samples))
    return models or [ServedModel("model", "", extra)], mounts  # a variable may name one


def _copy_samples(root: RootFolder, model: str, into: Path) -> Sequence[Sample]:
    """Read in place, a link among them would lead to this machine's files."""

    def copy(relative: Path) -> bool:
        if found := (source := root.find(f"{model}/{relative}")).is_file():
            (into / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, into / relative)
        return found

    copy(Path(CONFIG_FILE))
    samples = read_config(into).samples
    for file in (file.relative_to(into) for sample in samples for file in (sample.input, sample.expect) if file):
        if not copy(file):
            raise EmberletError(f"the image lacks the sample file {model}/{file}")
    return samples
