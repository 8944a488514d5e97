"""Works out all that a deployment would be, and changes nothing in the account."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from emberlet.core.errors import EmberletError, UsageError
from emberlet_packager import progress
from emberlet_packager.archive.files import sha256_of
from emberlet_packager.archive.formats import write_archive
from emberlet_packager.check.built import check_built
from emberlet_packager.check.model import check_models
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Report, warning
from emberlet_packager.check.sandbox import sandbox_folder
from emberlet_packager.deploy.access import GRANTS, check_access, check_certificate
from emberlet_packager.deploy.bucket import OWN_FOLDER, ArchiveBucket, Bucket
from emberlet_packager.deploy.constraints import check_rules
from emberlet_packager.deploy.images import OwnRepository, pin_existing, warn_of_expiry
from emberlet_packager.deploy.limits import Limits
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.deploy.network import network_parameters
from emberlet_packager.deploy.parameters import (
    Parameters,
    chosen_parameters,
    defaults_of,
    image_parameters,
    keeping_key,
    size_parameters,
)
from emberlet_packager.deploy.settings import DeploySettings
from emberlet_packager.deploy.updates import check_canary, check_closing, check_update
from emberlet_packager.image.builder import make_image
from emberlet_packager.image.oci import Image
from emberlet_packager.image.options import DEFAULT_BASE, ImageOptions
from emberlet_packager.image.store import Store
from emberlet_packager.stage import StagedModel
from emberlet_packager.templates import check_variables, load_template, with_environment


@dataclass(frozen=True)
class Archive:
    """A model for a multi-model endpoint. SageMaker never reads a name twice, so the name follows the content."""

    file: Path
    target_model: str
    bucket: Bucket
    prefix: str

    @property
    def is_uploaded(self) -> bool:
        exists = not isinstance(self.bucket, ArchiveBucket) or self.bucket.is_ours()
        return exists and self.bucket.has(self.prefix + self.target_model)

    def upload(self) -> None:
        if isinstance(self.bucket, ArchiveBucket):
            self.bucket.create()
        self.bucket.upload(self.file, self.prefix + self.target_model)


@dataclass(frozen=True)
class Plan:
    settings: DeploySettings
    deployment: Deployment
    template: dict[str, Any]
    parameters: Parameters
    repository: OwnRepository
    image: Image | None  # to push
    archives: list[Archive]  # one for each model, on a multi-model endpoint
    limits: Limits


def make_plan(
    deployment: Deployment,
    settings: DeploySettings,
    models: Sequence[StagedModel],
    options: ImageOptions,
    store: Store,
    scratch: Path,
    *,
    check: bool,
    stand_ins: Mapping[str, str],
    limits: Limits,
) -> Plan:
    """What is quick to refuse comes first: the settings, then the account, then the models."""
    account, stack = deployment.account, deployment.stack
    target, is_multi_model = settings.target, settings.sagemaker_mode == "multi-model"
    if options.gpu and not settings.has_gpu:
        raise UsageError("--gpu needs --target sagemaker, with an --instance-type that begins ml.g or ml.p")
    options.server_config.check_variables({**dict.fromkeys(settings.secrets, ""), **settings.env})
    check_variables(target, settings.secrets)
    variables = dict(settings.env)
    if target == "sagemaker" and settings.timeout_seconds:  # its template has no parameter for that
        variables.setdefault("EMBERLET_TIMEOUT_SECONDS", str(settings.timeout_seconds))
    template = with_environment(load_template(target), target, variables)
    check_access(settings, stack.parameters, defaults_of(template))
    parameters = chosen_parameters(settings, template)
    if "KeepApiKey" not in settings.choices.flags.get("parameters", ()):
        parameters = keeping_key(stack, parameters)
    check_options = CheckOptions(
        target=target,
        sagemaker_mode=settings.sagemaker_mode,
        memory_mb=settings.memory_mb,
        timeout_seconds=settings.timeout_seconds,
        environment=settings.env,
        secrets=list(settings.secrets),
        stand_ins=stand_ins,
        server_config=options.server_config,
        default_base=str(options.base) == DEFAULT_BASE,
        start_seconds=int(parameters["HealthGraceSeconds"]) if target == "fargate" else None,
        starts_ahead=parameters.get("SnapStart") == "true" or parameters.get("ProvisionedConcurrency", "0") != "0",
    )
    if is_multi_model:
        own = ArchiveBucket(account, settings.name)
        parameters["ModelDataUrl"] = parameters["ModelDataUrl"] or (own.url if models or stack.is_deployed else "")
        if not parameters["ModelDataUrl"].endswith("/"):
            raise UsageError("a multi-model endpoint needs a MODEL, or --parameter ModelDataUrl=s3://BUCKET/PREFIX/")
    check_rules(parameters, template)

    check_update(settings, stack.parameters, parameters)
    check_canary(deployment, parameters)
    if target == "fargate":
        parameters |= network_parameters(account, settings.parameters)
    if parameters.get("CertificateArn"):
        check_certificate(account, parameters)
    limits.check(parameters | (size_parameters(settings, settings.memory_mb) if settings.memory_mb else {}))

    image, repository = None, OwnRepository(account, stack.name)
    if settings.image:
        uri, architecture = pin_existing(settings.image, target, account)
        warn_of_expiry(uri, account)
    else:
        baked, mounted = ([], models) if is_multi_model else (models, [])
        options = replace(options, gpu=settings.has_gpu, platform=settings.instance_platform or settings.platform)
        image = make_image(baked, store, options, aws_session=account.session, mounted=mounted).image
        uri, architecture = repository.pinned(image)
    parameters |= image_parameters(settings, uri, architecture)
    check_closing(settings, stack.parameters, parameters)
    suggested_mb = None
    if models and check:
        for together in [[model] for model in models] if is_multi_model else [models]:
            suggested_mb = _checked(image, together, check_options, parameters).suggested_memory_mb
    # A measurement varies, so the same image keeps its size, unless the flag for that has just been cleared.
    had = {} if "memory-mb" in settings.unset else stack.parameters
    if suggested_mb is None or had.get("ImageUri") == uri:
        suggested_mb = int(had.get("MemoryMb") or parameters["MemoryMb"])
    parameters |= size_parameters(settings, suggested_mb)
    archives = []
    if is_multi_model:
        name, prefix = parameters["ModelDataUrl"].split("/", 3)[2:]
        bucket = own if name == own.name else Bucket(account, name)
        archives = [Archive(*_packed(model, scratch), bucket, prefix) for model in models]
    return Plan(settings, deployment, template, parameters, repository, image, archives, limits)


def _checked(
    image: Image | None, models: Sequence[StagedModel], options: CheckOptions, parameters: Parameters
) -> Report:
    with sandbox_folder() as scratch:
        report = check_built(image, models, options, scratch) if image else check_models(models, options, scratch)
    if not image:
        message = "The model ran on this machine, and not in the --image, which may lack its packages."
        report.findings.append(warning("not-enforced", message, "Run `emberlet check --image` on that image."))
    if parameters.get("OutputPrefix") or parameters.get("BucketTrigger") == "true":  # which a check cannot reach
        fix = "None is needed: such a reply goes to S3, and its caller is sent there."
        report.findings = [
            replace(each, level="warning", fix=fix) if each.code == "reply-size" else each for each in report.findings
        ]
    progress.say(f"\n{report.as_text()}\n")
    if report.failed:
        who = f"{models[0].name} failed its" if len(models) == 1 else "the models failed their"
        why = "The check has none of the deployment's access. " * any(map(parameters.get, GRANTS))
        raise EmberletError(
            f"{who} check, so nothing was deployed. {why}--no-check skips it, and still sends the sample"
        )
    return report


def _packed(model: StagedModel, scratch: Path) -> tuple[Path, str]:
    file = scratch / f"{model.name}.tar.gz"
    with progress.step(f"Packing {model.name}"):
        write_archive(model.folder, model.name, "sagemaker", file, lambda _: None)
    return file, f"{OWN_FOLDER}{model.name}-{sha256_of(file)[:12]}.tar.gz"
