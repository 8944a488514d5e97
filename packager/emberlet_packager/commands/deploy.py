"""`emberlet deploy`: models to a private, monitored endpoint."""

import argparse
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emberlet.cli.model_options import add_model_options, overrides_from
from emberlet.core.errors import UsageError
from emberlet.model.config import Config, Sample, read_config
from emberlet.settings import flag_of
from emberlet_packager import progress
from emberlet_packager.commands.compile_option import add_compile_option
from emberlet_packager.commands.pairs import read_pairs
from emberlet_packager.image.options import ImageOptions, add_image_options, image_options, server_config_setting
from emberlet_packager.targets import SAGEMAKER_MODES, TARGETS

if TYPE_CHECKING:
    from emberlet_packager.image.store import Store
    from emberlet_packager.stage import StagedModel

HELP = "Check, build, push and deploy a model to Lambda, SageMaker or Fargate"

_SAMPLE_WORDS = {
    "matches": "The sample got the expected answer.",
    "answered": "The sample was answered; it has no expected answer to compare.",
}
_SEVERAL_SAMPLE_WORDS = {"matches": "The samples got the expected answers.", "answered": "The samples were answered."}


def add_account_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", required=True, choices=TARGETS, help="the service that runs it")
    add("--region", help="default: that of your AWS settings")
    add("--profile", help="a profile of your AWS settings")
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--dry-run", action="store_true", help="show what would change, and stop")
    add("--json", action="store_true", help="report as JSON")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Settings can also stand under [deploy.TARGET] in emberlet.toml. Flags win."
    add = parser.add_argument
    add("models", nargs="*", metavar="[NAME=]MODEL", help="model files, folders or archives, for one endpoint")
    add_account_options(parser)
    add("--name", help="the stack is emberlet-NAME-TARGET (default: the name of its one model)")
    add("--memory-mb", type=int, metavar="N", help="default: what `check` suggests")
    add("--timeout-seconds", type=int, metavar="N", help="how long a call may take (Lambda 30, others 60)")
    add("--instance-type", metavar="TYPE", help="for SageMaker; ml.g and ml.p types get a GPU image")
    add("--sagemaker-mode", choices=SAGEMAKER_MODES, help="the kind of endpoint (real-time)")
    add("--env", action="append", metavar="NAME=VALUE", help="a variable to set; may be repeated")
    add("--parameter", action="append", metavar="NAME=VALUE", help="a parameter of the template; may be repeated")
    add("--image", metavar="REF", help="deploy this image from ECR, and build none")
    add("--no-verify", dest="verify", action="store_false", help="do not check the model or send its sample")
    add_image_options(parser)
    add_compile_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from emberlet_packager.deploy.account import explaining_aws
    from emberlet_packager.image.store import Store
    from emberlet_packager.stage import stage_models

    setting = server_config_setting(args)
    if not (args.models or args.image or setting):
        raise UsageError("give a MODEL, or --image")
    if args.image and setting:
        raise UsageError(f"{flag_of(setting)} goes into an image as it is built, so give it to `build` for an --image")
    options, store = image_options(args), Store()
    with store.scratch() as scratch, explaining_aws():
        specs, args.timeout_seconds = options.server_config.prepare_deployment(
            args.models, args.target, args.timeout_seconds, scratch
        )
        should_compile = args.compile and args.verify
        models = (
            stage_models(specs, scratch, overrides_from(args), verify=False, compile=should_compile) if specs else []
        )
        report, text = _deploy(args, models, options, store, scratch)
    print(json.dumps(report, indent=2) if args.json else text)
    return 0


def _deploy(
    args: argparse.Namespace, models: "list[StagedModel]", options: ImageOptions, store: "Store", scratch: Path
) -> tuple[dict[str, Any], str]:
    from emberlet_packager.deploy.endpoint import endpoint_of
    from emberlet_packager.deploy.plan import make_plan
    from emberlet_packager.deploy.rollout import roll_out, try_sample
    from emberlet_packager.deploy.settings import read_deploy_settings

    configs = [read_config(model.folder) for model in models] or [overrides_from(args).apply(Config())]
    flags = vars(args) | {"env": read_pairs("--env", args.env), "parameters": read_pairs("--parameter", args.parameter)}
    tables = {model.name: config.deploy for model, config in zip(models, configs, strict=False)}
    settings = read_deploy_settings(args.target, flags, tables)
    plan = make_plan(settings, models, options, store, scratch, verify=args.verify)
    outcome = roll_out(plan, store, ask=not args.yes, dry_run=args.dry_run)
    report: dict[str, Any] = {
        "status": outcome.status,
        "stack": plan.stack.name,
        "region": plan.account.region,
        "parameters": plan.parameters,
        "changes": [change._asdict() for change in outcome.changes],
    }
    if outcome.status == "dry-run":
        return report, outcome.description

    outputs, results, commands = plan.stack.outputs, [], []
    for number, config in enumerate(configs):
        model = models[number] if models else None
        name = model.name if model and len(models) > 1 else None
        target_model = plan.archives[number].target_model if plan.archives else None
        endpoint = endpoint_of(settings, plan.account, outputs, name, target_model, scratch)
        sample = next(iter(config.samples), None)
        if args.verify and sample:  # with no change too, or a failed deployment would pass when it is run again
            results.append(try_sample(plan, endpoint, sample, f"{name}/" * bool(name) + sample.input.name))
        elif args.verify:
            advice = "add [[samples]] to its emberlet.toml" if name else "add one with --sample FILE"
            progress.warn(f"there was no sample to send, so {name or 'the endpoint'} has not been tried: {advice}")
        spec = args.models[number] if args.models else None
        commands.append(endpoint.command(*_example(args, spec, model, sample)))
    tried = min(results, key=["out-of-reach", "answered", "matches"].index, default=None)
    command, words = "\n".join(commands), _SAMPLE_WORDS if len(results) < 2 else _SEVERAL_SAMPLE_WORDS
    destroy = shlex.join(["emberlet", "destroy", settings.name, "--target", settings.target, *plan.account.flags])
    lines = [f"{outcome.description} {words.get(tried or '', '')}".rstrip()]
    lines += [f"  {name:20}{value}" for name, value in outputs.items()]
    lines += ["", "Call it:", command, "", "Remove it:", destroy]
    return report | {"outputs": outputs, "sample": tried, "command": command}, "\n".join(lines)


def _example(
    args: argparse.Namespace, spec: str | None, model: "StagedModel | None", sample: Sample | None
) -> tuple[str, str]:
    """A content type and a file for the command that is printed: the user's own copy of the sample, if there is one."""
    from emberlet.codecs import BYTES, JSON
    from emberlet.model.specs import parse_spec
    from emberlet.serving.samples import sample_request

    if sample is None:
        return JSON, "request.json"
    places = []
    if model and spec:
        places.append(Path(parse_spec(spec).location, sample.input.relative_to(model.folder)))
    file = next((place for place in [*places, *map(Path, args.sample or ())] if place.is_file()), sample.input.name)
    return sample_request(sample).headers.get("content-type", BYTES), str(file)
