"""Checks staged models, laid out as their image would have them."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from emberlet.core.errors import EmberletError
from emberlet.core.paths import BAKED_MODELS
from emberlet.model.config import read_config
from emberlet_packager.archive.files import link_or_copy
from emberlet_packager.check import compatibility, decoding, variables
from emberlet_packager.check.emulator import ServedModel
from emberlet_packager.check.evaluate import evaluate
from emberlet_packager.check.interpreter import Interpreter, make_interpreter, run_at_start
from emberlet_packager.check.measure import measure
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding, Report, failure, warning
from emberlet_packager.check.sandbox import INSIDE, Container, require_posix, special_mounts, why_no_sandbox
from emberlet_packager.check.server_emulator import sagemaker_folder
from emberlet_packager.image.system import system_packages_of
from emberlet_packager.samples import program_watch
from emberlet_packager.samples.programs import USUAL_PROGRAMS, programs_for
from emberlet_packager.stage import StagedModel
from emberlet_packager.targets import Rules

# No home folder is among these, so a file that the model reads from outside its own folder is missed here first.
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store")
_SYSTEM_SETTINGS = (
    "alternatives ca-certificates fonts hosts ld.so.cache ld.so.conf ld.so.conf.d localtime mime.types nsswitch.conf "
    "os-release pki protocols resolv.conf services ssl"
)
_ENTRY_POINT = "from emberlet.container import main; raise SystemExit(main())"


def check_model(model: StagedModel, options: CheckOptions, scratch: Path) -> Report:
    return check_models([model], options, scratch)


def check_models(
    models: Sequence[StagedModel], options: CheckOptions, scratch: Path, in_base: Collection[str] = USUAL_PROGRAMS
) -> Report:
    """In one server. It runs the samples itself, so they need not be verified. Their folders are left as they were.

    Of this machine's programs, they get only those `in_base`.
    """
    require_posix()
    subject, findings = ", ".join(model.name for model in models), [*variables.findings(options)]
    for model in models if options.default_base else ():
        findings += compatibility.findings(model)
    try:
        requirements = dict.fromkeys(line for model in models for line in model.requirements)
        interpreter = make_interpreter(scratch / "python", tuple(requirements))
    except EmberletError as error:
        if not any(finding.level == "failure" and "No solution" in finding.message for finding in findings):
            cause = str(error).partition("\n")[2]
            message = f"The requirements cannot be installed on this machine:\n{cause}"
            findings.append(failure("requirements", message, "Correct them, or check a built image with --image."))
        return Report.unmeasured(subject, options, findings)

    entry_point = [str(interpreter.python), "-Ps", "-c", _ENTRY_POINT]
    if options.target == "lambda" and not (interpreter.site_packages / "awslambdaric").exists():
        entry_point[2:] = [shutil.copy(INSIDE / "runtime_client.py", str(interpreter.python.parent))]
        message = "awslambdaric runs only on Linux, so a simpler client fed the handler."
        findings.append(warning("not-enforced", message, "Run the check on Linux too."))

    own = interpreter.environment._replace(python=interpreter.python, entries=None)
    programs = programs_for(system_packages_of(models), in_base, own, {}, scratch / "python")
    interpreter.folders.extend(filter(None, [programs.prefix]))
    if programs.watch:
        run_at_start(interpreter.site_packages, Path(program_watch.__file__), programs.watch)
    environment = programs.variables | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    environment |= options.server_config.write_for_samples(interpreter.python.parent)  # the sandbox can see it there
    is_mounted = options.target == "sagemaker" and len(models) == 1
    places = {sagemaker_folder(each.name, options) if is_mounted else BAKED_MODELS / each.name: each for each in models}
    mounts, working_folder = None, scratch / "python"
    if reason := why_no_sandbox():
        places = {scratch / "root" / inside.relative_to("/"): model for inside, model in places.items()}
        environment |= _guard(places, interpreter, options, scratch)
        if not is_mounted:
            environment["EMBERLET_MODELS"] = ",".join(f"{model.name}={inside}" for inside, model in places.items())
        findings.append(_not_enforced(reason, options.rules))
    else:
        mounts = _mounts(places, interpreter, options.rules, scratch)
    container = Container(str(interpreter.python), entry_point, (), environment, str(working_folder), mounts)
    served = [
        ServedModel(model.name, str(inside), read_config(model.folder).samples) for inside, model in places.items()
    ]
    measured = measure(container, served, options, scratch)
    report = evaluate(subject, measured, options, findings)
    report.findings += (found for model in models for found in decoding.findings(model, measured.runs, report.samples))
    return report


def _mounts(places: Mapping[Path, StagedModel], interpreter: Interpreter, rules: Rules, scratch: Path) -> list[str]:
    mounts = special_mounts(rules)
    wanted = {*map(Path, _SYSTEM), *(Path("/etc", name) for name in _SYSTEM_SETTINGS.split())}
    wanted |= {form for folder in interpreter.folders for form in (folder, folder.resolve())}
    for path in sorted(wanted):
        if wanted.isdisjoint(path.parents):
            mounts += ["--ro-bind-try", str(path), str(path)]
    (scratch / "passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    mounts += ["--ro-bind", str(scratch / "passwd"), "/etc/passwd", "--dir", "/root"]
    # One mount for the whole of the image's folder, or the server would take the model for a volume, and copy it.
    first = next(iter(places))
    top = BAKED_MODELS.parent if first.is_relative_to(BAKED_MODELS) else first
    # The staged files may be links to the user's own, so what can be written to is a copy.
    bind, copy = ("--ro-bind", link_or_copy) if rules.read_only_model else ("--bind", shutil.copy2)
    for inside, model in places.items():
        shutil.copytree(model.folder, scratch / "mounted" / inside.relative_to(top), copy_function=copy)
    mounts += [bind, str(scratch / "mounted"), str(top)]
    return mounts + ["--remount-ro", "/"] * rules.unknown_user


def _guard(
    places: Mapping[Path, StagedModel], interpreter: Interpreter, options: CheckOptions, scratch: Path
) -> dict[str, str]:
    """Copies each model to its place, installs the guard, and gives the variables that stand in for mounts."""
    rules, temp, home = options.rules, scratch / "tmp", scratch / "home"
    for inside, model in places.items():
        shutil.copytree(model.folder, inside)
    temp.mkdir()
    home.mkdir()
    writable = [os.path.realpath(folder) + os.sep for folder in (temp, "/tmp", "/dev")] if rules.unknown_user else None
    read_only = [*places] * rules.read_only_model + [home, scratch / "python"] * rules.unknown_user
    arguments = (writable, [f"{path}{os.sep}" for path in read_only], rules.network, rules.shared_memory)
    run_at_start(interpreter.site_packages, INSIDE / "guard.py", (*arguments, not rules.unknown_user))
    return {"TMPDIR": str(temp), "HOME": str(home), "SAGEMAKER_BASE_DIR": str(scratch / "root/opt/ml")}


def _not_enforced(reason: str, rules: Rules) -> Finding:
    in_python = {
        "the read-only root": rules.unknown_user,
        "the read-only model folder": rules.read_only_model,
        "the unknown user": rules.unknown_user,
        "no shared memory": not rules.shared_memory,
        "no network": not rules.network,
    }
    message = f"There is no sandbox, because {reason}."
    if partly := ", ".join(rule for rule, applies in in_python.items() if applies):
        message += f" Enforced for Python code only, not for native code or other programs: {partly}."
    message += " Not enforced: that this machine's own files are out of reach"
    message += ", and the size of /tmp." if rules.temp_bytes else "."
    return warning("not-enforced", message, "Run the check on Linux, with bubblewrap and user namespaces.")
