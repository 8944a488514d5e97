"""Where an endpoint keeps data, and its role's rights there."""

from collections.abc import Mapping, Sequence

from aws_cdk import Aws, Fn, RemovalPolicy, aws_iam, aws_logs, aws_s3
from constructs import Construct

from emberlet_cdk._arguments import check_form


def private_bucket(scope: Construct) -> aws_s3.Bucket:
    return aws_s3.Bucket(
        scope,
        "Bucket",
        block_public_access=aws_s3.BlockPublicAccess.BLOCK_ALL,
        encryption=aws_s3.BucketEncryption.S3_MANAGED,
        enforce_ssl=True,
        removal_policy=RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,  # it holds the user's data, unless creation failed
    )


def log_group(scope: Construct, retention: aws_logs.RetentionDays, name: str | None = None) -> aws_logs.LogGroup:
    return aws_logs.LogGroup(
        scope, "LogGroup", log_group_name=name, retention=retention, removal_policy=RemovalPolicy.DESTROY
    )


def check_prefix(argument: str, url: str) -> None:
    check_form(
        argument, url, r"s3://[a-z0-9][a-z0-9.-]+/([A-Za-z0-9_.=-]+/)*", "s3://BUCKET/PREFIX/, with the last slash"
    )


def arn_of(s3_url: str) -> str:
    return f"arn:{Aws.PARTITION}:s3:::{Fn.join('', Fn.split('s3://', s3_url))}"


def allow(
    grantee: aws_iam.IGrantable, actions: Sequence[str], *resources: str, **conditions: Mapping[str, object]
) -> None:
    """Exactly these actions. The CDK's own grants add more, such as listing and tagging."""
    statement = aws_iam.PolicyStatement(actions=list(actions), resources=list(resources), conditions=conditions or None)
    grantee.grant_principal.add_to_principal_policy(statement)
