from collections.abc import Mapping, Sequence
from typing import Literal, cast

from aws_cdk import (
    Duration,
    RemovalPolicy,
    aws_apigatewayv2,
    aws_apigatewayv2_authorizers,
    aws_apigatewayv2_integrations,
    aws_cloudwatch,
    aws_iam,
    aws_lambda,
    aws_logs,
    aws_s3,
    aws_secretsmanager,
    aws_sns,
    aws_sqs,
)
from constructs import Construct

from emberlet_cdk import _access, _triggers
from emberlet_cdk._arguments import check_choice, check_range, container_variables
from emberlet_cdk._canary import canary_of, shift_alias
from emberlet_cdk._image import pinned_image
from emberlet_cdk._monitoring import Metrics, Monitoring
from emberlet_cdk._storage import allow, arn_of, check_prefix, log_group

_HANDLER = "emberlet.aws_lambda.handler"  # Lambda does not need it, but `sam local` can fail with no command
_REFUSED_VARIABLES = {
    "EMBERLET_IAM_ONLY": "the argument public decides that",
    "EMBERLET_OUTPUT_PREFIX": "the function could not write there; output_prefix grants that too",
}
_JOINING_A_VPC = (
    *("ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface", "ec2:DescribeNetworkInterfaces"),
    *("ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses", "ec2:DescribeSubnets"),
)


class LambdaEndpoint(Construct):
    """A model on Lambda, behind IAM or an API key. Each argument is the parameter of that name in the SAM template."""

    url: str
    """It ends with a slash."""
    function: aws_lambda.Function
    alias: aws_lambda.Alias
    """What callers invoke: SnapStart and provisioned concurrency work only on a published version."""
    role: aws_iam.Role
    """What the model's own code runs as."""
    api: aws_apigatewayv2.HttpApi | None
    queue: aws_sqs.Queue | None
    dead_letter_queue: aws_sqs.Queue | None
    bucket: aws_s3.Bucket | None
    """Do not call its `add_event_notification`, which would replace the trigger."""
    api_key: aws_secretsmanager.Secret | None
    """The key that was made for a public endpoint."""
    log_group: aws_logs.LogGroup
    alarms: Mapping[str, aws_cloudwatch.Alarm]
    dashboard: aws_cloudwatch.Dashboard

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        name: str,
        image_uri: str,
        memory_mb: int = 1769,
        timeout_seconds: int = 30,
        architecture: Literal["x86_64", "arm64"] = "x86_64",
        endpoint: Literal["function-url", "http-api"] = "function-url",
        snap_start: bool = False,
        provisioned_concurrency: int = 0,
        queue_trigger: bool = False,
        bucket_trigger: bool = False,
        queue_batch_size: int = 1,
        queue_visibility_seconds: int = 900,
        queue_max_concurrency: int = 5,
        output_prefix: str | None = None,
        environment: Mapping[str, str] | None = None,
        log_retention: aws_logs.RetentionDays = aws_logs.RetentionDays.ONE_MONTH,
        alarm_topic: aws_sns.ITopic | None = None,
        latency_alarm_ms: float = 1000,
        secrets: Mapping[str, str] | None = None,
        read_prefix: str | None = None,
        write_prefix: str | None = None,
        policy_arns: Sequence[str] = (),
        subnet_ids: Sequence[str] = (),
        security_group_ids: Sequence[str] = (),
        public: bool = False,
        keep_api_key: bool = False,
        canary_percent: int | None = None,
        canary_minutes: int = 10,
    ) -> None:
        super().__init__(scope, id)
        check_range("memory_mb", memory_mb, 128, 10_240)
        check_range("timeout_seconds", timeout_seconds, 1, 900)
        check_choice("architecture", architecture, ("x86_64", "arm64"))
        check_choice("endpoint", endpoint, ("function-url", "http-api"))
        check_range("provisioned_concurrency", provisioned_concurrency, 0)
        if snap_start and provisioned_concurrency:
            raise ValueError("Lambda cannot combine snap_start with provisioned_concurrency. Choose one.")
        if output_prefix:
            check_prefix("output_prefix", output_prefix)
        if public and endpoint != "function-url":
            raise ValueError("public needs endpoint to be 'function-url'")
        canary = canary_of(canary_percent, canary_minutes)
        image = pinned_image(self, image_uri)

        self.log_group = log_group(self, log_retention)
        self.role = aws_iam.Role(self, "Role", assumed_by=aws_iam.ServicePrincipal("lambda.amazonaws.com"))
        self.log_group.grant_write(self.role)
        _access.allow_metrics(self.role)
        _access.grant(self.role, read_prefix, write_prefix, policy_arns)
        readable = _access.Secrets(
            self, self.role, secrets, _REFUSED_VARIABLES, name=name, public=public, keep_api_key=keep_api_key
        )
        self.api_key = readable.api_key
        # When `public` is turned off, the alias moves to a version with no key before the URL closes.
        own_variables = readable.variables | ({} if public else {"EMBERLET_IAM_ONLY": "true"})
        variables = container_variables(name, own_variables, environment, _REFUSED_VARIABLES)
        self.function = aws_lambda.Function(
            self,
            "Function",
            code=aws_lambda.Code.from_ecr_image(image.repository, tag_or_digest=image.digest, cmd=[_HANDLER]),
            handler=aws_lambda.Handler.FROM_IMAGE,
            runtime=aws_lambda.Runtime.FROM_IMAGE,
            architecture=aws_lambda.Architecture.ARM_64 if architecture == "arm64" else aws_lambda.Architecture.X86_64,
            memory_size=memory_mb,
            timeout=Duration.seconds(timeout_seconds),
            role=self.role,
            log_group=self.log_group,
            environment=variables,
            current_version_options=aws_lambda.VersionOptions(
                description=image.digest,  # publishes a version for a new digest, even one that comes as a parameter
                removal_policy=RemovalPolicy.DESTROY,  # an old version's snapshot would go on being billed
            ),
        )
        resource = cast(aws_lambda.CfnFunction, self.function.node.default_child)
        if _access.is_in_vpc(subnet_ids, security_group_ids):
            resource.vpc_config = aws_lambda.CfnFunction.VpcConfigProperty(
                subnet_ids=subnet_ids, security_group_ids=security_group_ids
            )
            # For Lambda itself. Calls from the function's code have a source function.
            allow(self.role, _JOINING_A_VPC, "*", Null={"lambda:SourceFunctionArn": "true"})
        if snap_start:
            resource.snap_start = aws_lambda.CfnFunction.SnapStartProperty(apply_on="PublishedVersions")
        self.alias = self.function.add_alias("live", provisioned_concurrent_executions=provisioned_concurrency or None)

        self._is_public = public
        self._add_http(endpoint, name)
        self.queue = self.dead_letter_queue = self.bucket = None
        if queue_trigger or bucket_trigger:
            check_range("queue_visibility_seconds", queue_visibility_seconds, timeout_seconds, 43_200)
            check_range("queue_batch_size", queue_batch_size, 1, 10)
            check_range("queue_max_concurrency", queue_max_concurrency, 2, 1000)
            self._add_triggers(queue_batch_size, queue_visibility_seconds, queue_max_concurrency, bucket_trigger)
        if output_prefix:
            self._write_to(output_prefix, arn_of(output_prefix))
        elif self.bucket:
            self._write_to(self.bucket.s3_url_for_object("outputs/"), self.bucket.arn_for_objects("outputs/"))
        self._add_monitoring(name, alarm_topic, latency_alarm_ms)
        if canary:
            shift_alias(self, canary, self.alarms, self.alias, self.function.function_arn)

    def grant_invoke(self, grantee: aws_iam.IGrantable) -> None:
        """Lets `grantee` call `url`, with signed requests or, if it is public, by reading `api_key`."""
        if self.api_key:
            self.api_key.grant_read(grantee)
        elif self.api:
            allow(grantee, ["execute-api:Invoke"], self.api.arn_for_execute_api())
        else:
            self.alias.grant_invoke_url(grantee)

    def _add_http(self, endpoint: str, name: str) -> None:
        if endpoint == "function-url":
            self.api = None
            guard = aws_lambda.FunctionUrlAuthType.NONE if self._is_public else aws_lambda.FunctionUrlAuthType.AWS_IAM
            self.url = self.alias.add_function_url(auth_type=guard).url
            return
        self.api = aws_apigatewayv2.HttpApi(
            self,
            "Api",
            api_name=name,
            default_authorizer=aws_apigatewayv2_authorizers.HttpIamAuthorizer(),
            default_integration=aws_apigatewayv2_integrations.HttpLambdaIntegration("Function", self.alias),
        )
        self.url = f"{self.api.api_endpoint}/"

    def _add_triggers(self, batch_size: int, visibility_seconds: int, max_concurrency: int, with_bucket: bool) -> None:
        self.queue, self.dead_letter_queue = _triggers.queues(self, self.role, visibility_seconds)
        aws_lambda.EventSourceMapping(
            self,
            "QueueMapping",
            target=self.alias,
            event_source_arn=self.queue.queue_arn,
            batch_size=batch_size,
            max_concurrency=max_concurrency,
            report_batch_item_failures=True,  # without it, failed messages would be deleted
        )
        if with_bucket:
            self.bucket = _triggers.notifying_bucket(self, self.role, self.queue)

    def _write_to(self, prefix_url: str, prefix_arn: str) -> None:
        self.function.add_environment("EMBERLET_OUTPUT_PREFIX", prefix_url)
        # An oversized reply is a redirect to a URL that this role signs, so it reads its output too.
        allow(self.role, ["s3:GetObject", "s3:PutObject"], f"{prefix_arn}*")

    def _add_monitoring(self, name: str, topic: aws_sns.ITopic | None, latency_alarm_ms: float) -> None:
        platform = Metrics("AWS/Lambda", FunctionName=self.function.function_name)
        graph = [*map(platform, ("Invocations", "Errors", "Throttles")), platform("ConcurrentExecutions", "Maximum")]
        monitoring = Monitoring(self, name, topic, {"Lambda": graph})
        monitoring.alarm_on_any(
            "PlatformErrorAlarm", "Invocations are failing, crashing or timing out.", platform("Errors")
        )
        monitoring.alarm_on_latency(latency_alarm_ms)
        if self.dead_letter_queue:
            waiting = self.dead_letter_queue.metric_approximate_number_of_messages_visible()
            monitoring.alarm_on_any("DeadLetterAlarm", "Messages are waiting in the dead-letter queue.", waiting)
        self.alarms, self.dashboard = monitoring.alarms, monitoring.dashboard
