"""`emberlet check`: hear on this machine of what would fail in the cloud."""

import argparse
import json
from pathlib import Path

from emberlet.cli.model_options import add_model_options, overrides_from
from emberlet.core.errors import ModelError, UsageError
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Report
from emberlet_packager.commands.compile_option import add_compile_option
from emberlet_packager.commands.pairs import read_pairs
from emberlet_packager.commands.stand_in_option import add_stand_in_option, stand_ins_from
from emberlet_packager.targets import SAGEMAKER_MODES, TARGETS

HELP = "Try a model or an image under the rules of Lambda, SageMaker or Fargate"
_PRICES = ("price_per_gb_second", "price_per_million_requests")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="[NAME=]MODEL", help="a model file, folder or archive")
    add("--image", metavar="REF_OR_TAR", help="check this image instead; for SageMaker, a MODEL is mounted into it")
    add("--target", required=True, choices=TARGETS, help="whose rules to apply")
    add("--sagemaker-mode", choices=SAGEMAKER_MODES, help="the kind of endpoint (real-time)")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="a variable to set; may be repeated")
    add("--memory-mb", type=int, metavar="N", help="the size to check against (the suggested one)")
    add("--timeout-seconds", type=float, metavar="N", help="how long a call may take (Lambda 30; most others 60)")
    for name in _PRICES:
        default = f"{getattr(CheckOptions, name):.10f}".rstrip("0")
        add(f"--{name.replace('_', '-')}", type=float, metavar="USD", help=f"Lambda's price ({default})")
    add("--json", action="store_true", help="report as JSON")
    add_compile_option(parser)
    add_stand_in_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from emberlet_packager.check.sandbox import sandbox_folder

    options = _options(args)
    if not (args.model or args.image):
        raise UsageError("give a MODEL, or --image REF_OR_TAR")
    if args.model and args.image and args.target != "sagemaker":
        raise UsageError("give a MODEL or --image, not both: only SageMaker mounts a model into an image")
    if args.image and (args.requirement or overrides_from(args).system_packages):
        flag = "--requirement" if args.requirement else "--system-package"
        raise UsageError(f"{flag} cannot add to a built image: pass it to `emberlet build`")
    with sandbox_folder() as scratch:
        report = _check(args, options, scratch)
    print(json.dumps(report.as_json(), indent=2) if args.json else report.as_text())
    return int(report.failed)


def _options(args: argparse.Namespace) -> CheckOptions:
    prices = {name: getattr(args, name) for name in _PRICES if getattr(args, name) is not None}
    if prices and args.target != "lambda":
        raise UsageError("the price flags are for --target lambda; the other targets get no estimate of cost")
    if args.sagemaker_mode and args.target != "sagemaker":
        raise UsageError("--sagemaker-mode is for --target sagemaker")
    return CheckOptions(
        target=args.target,
        sagemaker_mode=args.sagemaker_mode,
        memory_mb=args.memory_mb,
        timeout_seconds=args.timeout_seconds,
        environment=read_pairs("--env", args.env),
        stand_ins=stand_ins_from(args),
        **prices,
    )


def _check(args: argparse.Namespace, options: CheckOptions, scratch: Path) -> Report:
    from emberlet_packager.check.diagnosis import diagnose
    from emberlet_packager.check.image import check_image
    from emberlet_packager.check.model import check_model
    from emberlet_packager.stage import stage_model

    if not args.model:
        return check_image(args.image, None, args.sample or (), options, scratch)
    try:
        model = stage_model(args.model, scratch / "model", overrides_from(args), verify=False, compile=args.compile)
    except ModelError as error:
        # Staging opens the graph, so it is the first to meet one that is too new.
        finding = diagnose("It does not load", str(error), options)
        if finding.code != "too-new":
            raise
        return Report.unmeasured(args.model, options, [finding])
    report = (
        check_image(args.image, model, (), options, scratch) if args.image else check_model(model, options, scratch)
    )
    if not args.image:
        report.engine, report.compiled_from = model.engine, model.compiled_from and model.compiled_from.file
    return report
