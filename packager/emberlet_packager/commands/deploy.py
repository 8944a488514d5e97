"""`emberlet deploy`: models to a private, monitored endpoint."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emberlet.cli.model_options import add_model_options, overrides_from
from emberlet.core.errors import UsageError
from emberlet.model.config import Config, Sample, read_config
from emberlet.settings import flag_of
from emberlet_packager.commands.access_options import add_access_options, tables_from
from emberlet_packager.commands.account_options import add_account_options, add_change_options, add_limits_option
from emberlet_packager.commands.compile_option import add_compile_option
from emberlet_packager.commands.stand_in_option import add_stand_in_option, stand_ins_from
from emberlet_packager.image.options import ImageOptions, add_image_options, image_options, server_config_setting
from emberlet_packager.targets import SAGEMAKER_MODES, TARGETS

if TYPE_CHECKING:
    from emberlet_packager.deploy.lookup import Deployment
    from emberlet_packager.deploy.releases import ReleasedModel
    from emberlet_packager.image.store import Store
    from emberlet_packager.stage import StagedModel

HELP = "Check, build, push and deploy a model to Lambda, SageMaker or Fargate"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A setting stays from one release to the next, until a flag changes it or --unset clears it. "
        "Sizes, variables and most parameters can also stand under [deploy.TARGET] in emberlet.toml. Flags win."
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="[NAME=]MODEL", help="model files, folders or archives, for one endpoint")
    add("--target", required=True, choices=TARGETS, help="the service that runs it")
    add_account_options(parser)
    add_change_options(parser)
    add("--name", help="the stack is emberlet-NAME-TARGET (default: the name of its one model)")
    add("--memory-mb", type=int, metavar="N", help="default: what `check` suggests")
    add("--timeout-seconds", type=int, metavar="N", help="how long a call may take (Lambda 30, others 60)")
    add("--instance-type", metavar="TYPE", help="for SageMaker; ml.g and ml.p types get a GPU image")
    add("--sagemaker-mode", choices=SAGEMAKER_MODES, help="the kind of endpoint (real-time)")
    add("--env", action="append", metavar="NAME=VALUE", help="a variable to set; may be repeated")
    add("--parameter", action="append", metavar="NAME=VALUE", help="a parameter of the template; may be repeated")
    add("--image", metavar="REF", help="deploy this image from ECR, and build none")
    add("--no-check", dest="check", action="store_false", help="do not run the model here, but still send its sample")
    add("--no-verify", dest="verify", action="store_false", help="do not check the model or send its sample")
    add_limits_option(parser)
    add_access_options(parser)
    add_stand_in_option(parser)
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
    flags = vars(args) | tables_from(args) | {"stand_ins": stand_ins_from(args)}
    options, store = image_options(args), Store()
    with store.scratch() as scratch, explaining_aws():
        specs, timeout = options.server_config.prepare_deployment(
            args.models, args.target, args.timeout_seconds, scratch
        )
        overrides = overrides_from(args)
        if not specs and (overrides.requirements or overrides.system_packages or overrides.task):
            raise UsageError("--requirement, --system-package and --task describe a MODEL, and there is none")
        should_compile = args.compile and args.verify
        models = stage_models(specs, scratch, overrides, verify=False, compile=should_compile) if specs else []
        implied = {"timeout_seconds": timeout} if timeout != args.timeout_seconds else {}
        report, text = _deploy(args, flags, implied, models, options, store, scratch)
    print(json.dumps(report, indent=2) if args.json else text)
    return 0


def _deploy(
    args: argparse.Namespace,
    flags: dict[str, Any],
    implied: dict[str, Any],
    models: "list[StagedModel]",
    options: ImageOptions,
    store: "Store",
    scratch: Path,
) -> tuple[dict[str, Any], str]:
    from emberlet_packager.deploy.access import check_inheritance
    from emberlet_packager.deploy.account import Account
    from emberlet_packager.deploy.limits import Limits
    from emberlet_packager.deploy.lookup import open_deployment
    from emberlet_packager.deploy.plan import make_plan
    from emberlet_packager.deploy.releases import Releases
    from emberlet_packager.deploy.rollout import models_of, roll_out
    from emberlet_packager.deploy.settings import read_deploy_settings, read_place
    from emberlet_packager.deploy.verdict import accept_or_restore

    configs = [read_config(model.folder) for model in models] or [overrides_from(args).apply(Config())]
    tables = {model.name: config.deploy for model, config in zip(models, configs, strict=False)}
    place = read_place(args.target, flags, tables)
    deployment = open_deployment(Account(place.profile, place.region), place.name, args.target)
    deployment.stack.check_updatable()
    releases, limits = Releases(deployment), Limits(deployment, ignore=args.ignore_limits)
    live = releases.live() if deployment.stack.is_deployed else None
    settings = read_deploy_settings(args.target, flags, tables, live.choices if live else None, implied)
    if not args.name:
        check_inheritance(settings, args.models)
    plan = make_plan(
        deployment,
        settings,
        models,
        options,
        store,
        scratch,
        check=args.check and args.verify,
        stand_ins=flags["stand_ins"],
        limits=limits,
    )
    own_samples = [next(iter(config.samples), None) for config in configs]
    served, samples = models_of(plan, releases, [model.name for model in models], own_samples, scratch)
    outcome = roll_out(plan, releases, live, served, samples, store, ask=not args.yes, dry_run=args.dry_run)
    report = outcome.report(deployment) | {"parameters": plan.parameters}
    if outcome.status == "dry-run":
        return report, outcome.description

    # With no change too, or a failed deployment would pass when it is run again.
    trial = accept_or_restore(
        deployment, releases, outcome, served, samples, scratch, verify=args.verify, dry_run=args.dry_run
    )
    examples = [
        _example(args, args.models[number] if args.models else None, models[number] if models else None, sample)
        for number, sample in enumerate(samples)
    ]
    command, text = _next_steps(deployment, served, examples)
    report |= {"outputs": deployment.stack.outputs, "sample": trial and trial.result, "command": command}
    return report, f"{outcome.description} {trial.words if trial else ''}".rstrip() + f"\n{text}"


def _next_steps(
    deployment: "Deployment", served: "list[ReleasedModel]", examples: list[tuple[str, str]]
) -> tuple[str, str]:
    """The commands that call it, and all that is printed after the result."""
    from emberlet_packager.deploy.api_key import reading_command
    from emberlet_packager.deploy.trial import endpoint_for

    calls = [
        endpoint_for(deployment, served, model).command(*example)
        for model, example in zip(served, examples, strict=True)
    ]
    command, outputs = "\n".join(filter(None, [reading_command(deployment), *calls])), deployment.stack.outputs
    lines = [f"  {name:22}{value}" for name, value in outputs.items()]
    if domain := deployment.stack.parameters.get("DomainName"):
        lines += ["", f"In your DNS, point {domain} at {outputs['LoadBalancerDnsName']}."]
    choice = ["--model", str(served[0].name)] if len(served) > 1 else []
    if absent := [file for _, file in examples if not Path(file).is_file()]:  # an archive's sample, or none
        lines += ["", f"Save a request as {', '.join(dict.fromkeys(absent))}."]
    lines += ["", "Call it:", command, "", "Or:", deployment.command("invoke", examples[0][1], *choice)]
    lines += ["", "Watch it:", deployment.command("status"), "", "Remove it:", deployment.command("destroy")]
    return command, "\n".join(lines)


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
