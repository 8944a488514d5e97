"""What a model may reach, and who may reach it. Only flags decide, since a model's file may be someone else's."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from emberlet.core.errors import ModelError, UsageError
from emberlet.model.config import CONFIG_FILE
from emberlet.model.folder import default_name
from emberlet.model.specs import parse_spec
from emberlet.settings import KEYS_VARIABLE
from emberlet_packager.deploy.account import Account
from emberlet_packager.deploy.choices import PARAMETER_FLAGS, is_named
from emberlet_packager.deploy.parameters import Parameters
from emberlet_packager.deploy.settings import DeploySettings, name_for

# Each gives the model's code a right or a network, or gives someone a way in.
ACCESS_PARAMETERS = (
    *("Secrets", "ReadPrefix", "WritePrefix", "OutputPrefix", "ModelDataUrl", "PolicyArns"),
    *("VpcId", "SubnetIds", "PublicSubnetIds", "SecurityGroupIds", "AssignPublicIp"),
    *("Public", "AllowedCidr", "CertificateArn", "DomainName", "KeepApiKey"),
)
GRANTS = ("Secrets", "ReadPrefix", "WritePrefix", "PolicyArns", "SecurityGroupIds")
# These could have a secret, such as the API key, read from a server of the file's choosing.
_REDIRECTING = re.compile(r"AWS_(?!EMF_)\w+|\w+_PROXY|\w+_CA_BUNDLE|SSL_CERT_\w+", re.IGNORECASE)


def check_access(settings: DeploySettings, deployed: Mapping[str, str], defaults: Mapping[str, str]) -> None:
    """A file may repeat what the stack has already, unless that is being unset."""
    repeatable = {
        name: value
        for name, value in deployed.items()
        if not any(is_named(("parameters", name), each) for each in settings.unset)
    }
    flags, is_public = settings.choices.flags, settings.parameters.get("Public") == "true"
    needed = {
        name: PARAMETER_FLAGS.get(name, f"--parameter {name}=VALUE")
        for name, value in settings.parameters.items()
        if name in ACCESS_PARAMETERS
        and name not in flags.get("parameters", ())
        and value not in (repeatable.get(name), defaults.get(name))
    }
    if is_public or settings.secrets:
        from_file = (name for name in settings.env if name not in flags.get("env", ()))
        needed |= {name: f"--env {name}=VALUE" for name in from_file if _REDIRECTING.fullmatch(name)}
    if needed:
        raise ModelError(
            f"[deploy.{settings.target}] in {CONFIG_FILE} sets {', '.join(needed)}, but only a flag can give access, "
            f"since a model's file may be someone else's: if you mean it, pass {' '.join(needed.values())}, and "
            "otherwise take it out of the file"
        )
    if is_public and KEYS_VARIABLE in settings.env:
        raise UsageError(
            f"a public endpoint keeps its key as a secret: drop the variable with --unset {KEYS_VARIABLE} to have one "
            f"made, or pass your own with --secret {KEYS_VARIABLE}=ARN"
        )


def check_inheritance(settings: DeploySettings, specs: Sequence[str]) -> None:
    """For a deployment with no --name. A file that took the name of another would get all that flags gave to that."""
    typed = [name_for(spec.name or default_name(spec.location)) for spec in map(parse_spec, specs)]
    granting = {*settings.secrets, *map(PARAMETER_FLAGS.get, (*GRANTS, "Public"))}
    if settings.name not in typed and (inherited := [name for name in settings.kept if name in granting]):
        raise UsageError(
            f"the model's own files chose the name {settings.name}, and that deployment has access from earlier flags "
            f"({', '.join(inherited)}): if the model is to have it, pass --name {settings.name}"
        )


def check_certificate(account: Account, parameters: Parameters) -> None:
    arn, domain = parameters["CertificateArn"], parameters["DomainName"].lower()
    if arn.split(":")[3] != account.region:
        raise UsageError(f"--certificate must be in {account.region}, as the load balancer is")
    found = account.client("acm").describe_certificate(CertificateArn=arn)["Certificate"]
    if found["Status"] != "ISSUED":
        raise UsageError(f"the certificate is {found['Status']}, and only one that is ISSUED can be used")
    names = found.get("SubjectAlternativeNames") or [found["DomainName"]]
    if not any(fnmatchcase(domain, name.lower()) and domain.count(".") == name.count(".") for name in names):
        raise UsageError(f"the certificate is for {', '.join(names)}, and not for {domain}")
