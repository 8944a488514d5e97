"""What the model may reach: secrets, prefixes, policies and a VPC. And the key that lets callers reach it."""

from collections.abc import Mapping, Sequence

from aws_cdk import Aws, RemovalPolicy, aws_iam, aws_secretsmanager
from constructs import Construct

from emberlet_cdk._arguments import KEYS_VARIABLE, check_form, check_variables
from emberlet_cdk._storage import allow, arn_of, check_prefix

_SECRET_ARN = (
    r"arn:[a-z-]+:(secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[\w/+=.@!-]+-[A-Za-z0-9]{6}"
    r"|ssm:[a-z0-9-]+:[0-9]{12}:parameter/[\w/.-]+)"
)
_POLICY_ARN = r"arn:[a-z-]+:iam::(aws|[0-9]{12}):policy/[\w/+=.@-]+"


class Secrets:
    """Lets `role` read `arns`. A `public` endpoint gets an API key, described by `name`, if they have none."""

    def __init__(
        self,
        scope: Construct,
        role: aws_iam.Role,
        arns: Mapping[str, str] | None,
        refused: Mapping[str, str],
        *,
        name: str = "",
        public: bool = False,
        keep_api_key: bool = False,
    ) -> None:
        arns = dict(arns or {})
        check_variables(arns, refused)
        for variable, arn in arns.items():
            check_form("a secret's name", variable, r"[A-Za-z][A-Za-z0-9_]+", "a variable's name")
            whole = "the whole ARN of a secret or parameter"
            check_form(f"the secret {variable}", arn, _SECRET_ARN, whole, quote=False)
        if arns:
            _allow_reading(role, list(arns.values()))
        self.api_key, uses_key = None, public and KEYS_VARIABLE not in arns
        if uses_key or keep_api_key:
            key = _new_key(scope, name)
            # A kept key too: the release before needs it until the traffic has moved.
            allow(role, ["secretsmanager:GetSecretValue"], key.secret_arn)
            if uses_key:
                self.api_key, arns[KEYS_VARIABLE] = key, key.secret_arn
        self.variables = {"EMBERLET_SECRETS": ",".join(map("=".join, arns.items()))} if arns else {}
        if KEYS_VARIABLE in arns:
            # An image too old to read secrets takes this for a misspelling, so it refuses to start too.
            self.variables["EMBERLET_NEED_API_KEYS"] = "true"


def grant(role: aws_iam.Role, read_prefix: str | None, write_prefix: str | None, policy_arns: Sequence[str]) -> None:
    if read_prefix:
        check_prefix("read_prefix", read_prefix)
        if not (read_prefix.startswith("s3://") and read_prefix.endswith("/")):
            raise ValueError("read_prefix may hold tokens, but must be written as s3://BUCKET/PREFIX/")
        bucket, _, folder = read_prefix.removeprefix("s3://").partition("/")
        allow(role, ["s3:GetObject", "s3:GetObjectVersion"], arn_of(read_prefix + "*"))
        allow(role, ["s3:ListBucket"], arn_of(f"s3://{bucket}"), StringLike={"s3:prefix": folder + "*"})
    if write_prefix:
        check_prefix("write_prefix", write_prefix)
        allow(role, ["s3:AbortMultipartUpload", "s3:PutObject"], arn_of(write_prefix + "*"))
    for number, arn in enumerate(policy_arns):
        check_form("each of policy_arns", arn, _POLICY_ARN, "the ARN of a managed policy")
        role.add_managed_policy(aws_iam.ManagedPolicy.from_managed_policy_arn(role, f"Policy{number}", arn))
    if policy_arns:  # however wide they are: releases' records hold variables, and templates that a rollback runs
        records = f"arn:{Aws.PARTITION}:s3:::emberlet-releases-{Aws.ACCOUNT_ID}-*"
        role.add_to_policy(aws_iam.PolicyStatement(effect=aws_iam.Effect.DENY, actions=["s3:*"], resources=[records]))


def allow_metrics(role: aws_iam.Role) -> None:
    """For the `cloudwatch` sink."""
    allow(role, ["cloudwatch:PutMetricData"], "*", StringEquals={"cloudwatch:namespace": "Emberlet"})


def is_in_vpc(subnet_ids: Sequence[str], security_group_ids: Sequence[str]) -> bool:
    if bool(subnet_ids) != bool(security_group_ids):
        raise ValueError("give both subnet_ids and security_group_ids, or neither")
    return bool(subnet_ids)


def _allow_reading(role: aws_iam.Role, arns: list[str]) -> None:
    allow(role, ["secretsmanager:GetSecretValue", "ssm:GetParameter"], *arns)
    # Whichever key of the user's encrypts them, and only to read them.
    for service, context in (("secretsmanager", "SecretARN"), ("ssm", "PARAMETER_ARN")):
        through = {"kms:ViaService": f"{service}.*.amazonaws.com"}
        allow(role, ["kms:Decrypt"], "*", StringLike=through, StringEquals={f"kms:EncryptionContext:{context}": arns})


def _new_key(scope: Construct, name: str) -> aws_secretsmanager.Secret:
    return aws_secretsmanager.Secret(
        scope,
        "ApiKey",
        description=f"The API key of {name}",
        generate_secret_string=aws_secretsmanager.SecretStringGenerator(password_length=40, exclude_punctuation=True),
        removal_policy=RemovalPolicy.DESTROY,
    )
