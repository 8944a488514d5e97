"""`deploy`'s flags for what a model may reach, who may reach it, and how a release comes in."""

import argparse
from typing import Any

from emberlet.core.errors import UsageError
from emberlet.settings import parsers
from emberlet_packager.commands.pairs import read_pairs
from emberlet_packager.deploy.choices import PARAMETER_FLAGS

_LISTS = ("PolicyArns", "SubnetIds", "SecurityGroupIds")
_FLAG_HELP = {
    "ReadPrefix": ("S3_URL", "let the model list and read below s3://BUCKET/PREFIX/"),
    "WritePrefix": ("S3_URL", "let the model write below s3://BUCKET/PREFIX/"),
    "PolicyArns": ("ARN,ARN", "give the model's role these managed policies"),
    "SubnetIds": ("ID,ID", "put the model in these subnets of a VPC"),
    "SecurityGroupIds": ("ID,ID", "its security groups there, on Lambda and SageMaker"),
    "CertificateArn": ("ARN", "on Fargate, serve HTTPS with this ACM certificate"),
    "DomainName": ("HOST", "the name that callers will use, which the certificate covers"),
    "CanaryPercent": ("PERCENT", "give an update this share of the traffic first, while alarms can undo it; 0 is off"),
}


def add_access_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("access and releases").add_argument
    add("--secret", action="append", metavar="NAME=ARN", help="a variable from Secrets Manager or Parameter Store")
    add("--public", action=argparse.BooleanOptionalAction, help="admit anyone who has the API key, which is made")
    for name, (metavar, meaning) in _FLAG_HELP.items():
        add(PARAMETER_FLAGS[name], dest=name, action="append", metavar=metavar, help=meaning)
    add("--unset", action="append", metavar="NAME", help="clear a variable, secret, parameter or flag that was set")


def tables_from(args: argparse.Namespace) -> dict[str, Any]:
    """The variables, secrets and parameters that the flags give."""
    try:
        secrets = parsers.secrets(args.secret or ())
    except ValueError as expected:  # what was typed may be the secret itself
        raise UsageError(f"--secret must be {expected}") from None
    own = {name: _value(name, texts) for name in _FLAG_HELP if (texts := getattr(args, name))}
    if args.public is not None and (args.public or args.target != "sagemaker"):
        own["Public"] = str(args.public).lower()
    parameters = read_pairs("--parameter", args.parameter)
    if both := own.keys() & parameters.keys():
        raise UsageError(f"{PARAMETER_FLAGS[min(both)]} sets the parameter {min(both)}: give only one of them")
    return {"env": read_pairs("--env", args.env), "secrets": secrets, "parameters": parameters | own}


def _value(name: str, texts: list[str]) -> str:
    if name in _LISTS:
        return ",".join(parsers.Several()(texts))
    if len(texts) > 1:
        advice = ": for more prefixes, use --policy" * name.endswith("Prefix")
        raise UsageError(f"{PARAMETER_FLAGS[name]} takes one value{advice}")
    text = texts[0].strip()
    if name == "CanaryPercent":
        return "" if (percent := text.removesuffix("%")) == "0" else percent
    return text.removesuffix("/") + "/" if text and name.endswith("Prefix") else text
