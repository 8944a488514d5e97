from collections.abc import Mapping, Sequence
from typing import Literal

from aws_cdk import (
    Duration,
    Names,
    Token,
    aws_applicationautoscaling,
    aws_cloudwatch,
    aws_iam,
    aws_logs,
    aws_s3,
    aws_sns,
)
from aws_cdk.aws_sagemaker import CfnEndpoint, CfnEndpointConfig, CfnModel
from constructs import Construct

from emberlet_cdk import _access
from emberlet_cdk import _sagemaker_scaling as scaling
from emberlet_cdk._arguments import LISTENER_VARIABLES, check_choice, check_form, check_range, container_variables
from emberlet_cdk._canary import canary_of, shift_instances
from emberlet_cdk._image import pinned_image
from emberlet_cdk._monitoring import Metrics, Monitoring
from emberlet_cdk._storage import allow, arn_of, log_group, private_bucket

_MODES = ("real-time", "serverless", "asynchronous", "multi-model")
_REFUSED_VARIABLES = LISTENER_VARIABLES | {
    "EMBERLET_API_KEYS": "SageMaker forwards no header that could carry a key, and IAM guards the endpoint"
}
# An asynchronous request may take an hour and weigh 1 GB, and two come at once.
_ASYNCHRONOUS_LIMITS = {
    "EMBERLET_TIMEOUT_SECONDS": "3600",
    "EMBERLET_MAX_REQUEST_MB": "1024",
    "EMBERLET_MAX_QUEUE_MB": "2048",
}
_JOINING_A_VPC = (
    *("ec2:CreateNetworkInterface", "ec2:CreateNetworkInterfacePermission", "ec2:DescribeNetworkInterfaces"),
    *("ec2:DeleteNetworkInterface", "ec2:DeleteNetworkInterfacePermission", "ec2:DescribeDhcpOptions"),
    *("ec2:DescribeSecurityGroups", "ec2:DescribeSubnets", "ec2:DescribeVpcEndpoints", "ec2:DescribeVpcs"),
)
_CUDA_13_MACHINE_IMAGE = "al2023-ami-sagemaker-inference-gpu-4-1"
_MEGABYTES_PER_CPU = 1769  # Lambda's rate. AWS says only that serverless CPU is in proportion to memory.


class SageMakerEndpoint(Construct):
    """A model on SageMaker. Each argument but `endpoint_name` is the parameter of that name in the SAM template."""

    endpoint_name: str
    endpoint: CfnEndpoint
    endpoint_config: CfnEndpointConfig
    model: CfnModel
    role: aws_iam.Role
    """What SageMaker and the model's own code run as."""
    bucket: aws_s3.Bucket | None
    """Asynchronous requests go under inputs/."""
    scalable_target: aws_applicationautoscaling.ScalableTarget | None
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
        mode: Literal["real-time", "serverless", "asynchronous", "multi-model"] = "real-time",
        instance_type: str = "ml.m5.large",
        min_instances: int = 1,
        max_instances: int = 2,
        target_invocations_per_minute: float = 600,
        memory_mb: int = 2048,
        max_concurrency: int = 5,
        model_data_url: str | None = None,
        endpoint_name: str | None = None,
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
        canary_percent: int | None = None,
        canary_minutes: int = 10,
    ) -> None:
        super().__init__(scope, id)
        check_choice("mode", mode, _MODES)
        self._is_asynchronous = mode == "asynchronous"
        has_gpu = mode != "serverless" and instance_type.startswith(("ml.g", "ml.p"))
        if mode == "multi-model" and has_gpu:
            raise ValueError(f"SageMaker runs this image multi-model only on CPUs, and {instance_type} has a GPU")
        if (mode == "multi-model") != (model_data_url or "").endswith("/"):
            raise ValueError(
                "model_data_url must be an archive or, for a multi-model endpoint, a prefix that ends in a slash. "
                "SageMaker refuses one that holds no archive yet."
            )
        scales = mode != "serverless" and min_instances != max_instances
        if mode == "serverless":
            check_choice("memory_mb", memory_mb, range(1024, 6145, 1024))
            check_range("max_concurrency", max_concurrency, 1, 200)
            own_variables = {"EMBERLET_CPUS": f"{memory_mb / _MEGABYTES_PER_CPU:.2f}"}
        else:
            self._check_instances(instance_type, min_instances, max_instances)
            own_variables = dict(_ASYNCHRONOUS_LIMITS) if self._is_asynchronous else {}
        if has_gpu:
            own_variables["EMBERLET_DEVICE"] = "cuda"  # a GPU that is paid for and cannot be used is an error
        canary, is_in_vpc = canary_of(canary_percent, canary_minutes), _access.is_in_vpc(subnet_ids, security_group_ids)
        if mode == "serverless" and (canary or is_in_vpc):
            raise ValueError("a serverless endpoint has no instances, so it can have neither a canary nor a VPC")
        if canary:
            check_range("a canary is at most half of the instances, so min_instances", min_instances, 2)
            if instance_type.startswith("ml.inf1"):
                raise ValueError(f"SageMaker has no canary for {instance_type}")

        # SageMaker names the log group after the endpoint, so the name must be known before either exists.
        endpoint_name = endpoint_name or Names.unique_resource_name(self, max_length=63, separator="-")
        check_form(
            "endpoint_name",
            endpoint_name,
            r"(?!-)[A-Za-z0-9-]{1,63}(?<!-)",
            "up to 63 letters, digits and inner hyphens",
        )
        self.log_group = log_group(self, log_retention, f"/aws/sagemaker/Endpoints/{endpoint_name}")
        self.bucket = private_bucket(self) if self._is_asynchronous else None
        self._add_role(image_uri, model_data_url)
        _access.grant(self.role, read_prefix, write_prefix, policy_arns)
        own_variables |= _access.Secrets(self, self.role, secrets, _REFUSED_VARIABLES).variables
        variables = container_variables(name, own_variables, environment, _REFUSED_VARIABLES)

        # SageMaker ignores the host's name, but refuses to update an endpoint without a new configuration. A new name
        # makes one, so it holds all that the endpoint's own properties depend on.
        rollout = f"canary-{canary.percent}-{canary.minutes}" if canary else "at-once"
        container = CfnModel.ContainerDefinitionProperty(
            container_hostname=f"{'scaling' if scales else 'fixed'}-{rollout}",
            image=image_uri,
            mode="MultiModel" if mode == "multi-model" else "SingleModel",
            model_data_url=model_data_url,
            environment=variables,
        )
        # Any change replaces the model and the configuration, so neither may have a fixed name.
        self.model = CfnModel(self, "Model", execution_role_arn=self.role.role_arn, primary_container=container)
        self.model.node.add_dependency(self.role)  # and so its policy, which SageMaker tries at once
        if is_in_vpc:
            self.model.vpc_config = CfnModel.VpcConfigProperty(
                subnets=subnet_ids, security_group_ids=security_group_ids
            )
            allow(self.role, _JOINING_A_VPC, "*")

        serverless = CfnEndpointConfig.ServerlessConfigProperty(
            memory_size_in_mb=memory_mb, max_concurrency=max_concurrency
        )
        variant = CfnEndpointConfig.ProductionVariantProperty(
            variant_name=scaling.VARIANT,
            model_name=self.model.attr_model_name,
            initial_variant_weight=1,
            instance_type=None if mode == "serverless" else instance_type,
            initial_instance_count=None if mode == "serverless" else min_instances or 1,
            inference_ami_version=_CUDA_13_MACHINE_IMAGE if has_gpu else None,
            serverless_config=serverless if mode == "serverless" else None,
        )
        self.endpoint_config = CfnEndpointConfig(
            self, "EndpointConfig", production_variants=[variant], async_inference_config=self._asynchronous_config()
        )
        self.endpoint = CfnEndpoint(
            self,
            "Endpoint",
            endpoint_name=endpoint_name,
            endpoint_config_name=self.endpoint_config.attr_endpoint_config_name,
            retain_all_variant_properties=scales,  # an update keeps the instances that scaling added
        )
        self.endpoint_name = self.endpoint.attr_endpoint_name

        self.scalable_target = None
        if scales:
            self.scalable_target = scaling.scalable_target(self, self.endpoint_name, min_instances, max_instances)
            if self._is_asynchronous:
                scaling.scale_on_backlog(self.scalable_target, self.endpoint_name, from_zero=min_instances == 0)
            else:
                scaling.scale_on_invocations(self.scalable_target, target_invocations_per_minute)
        # By the plain name, since the endpoint refers to the alarms for its canary.
        self._add_monitoring(name, endpoint_name, alarm_topic, latency_alarm_ms)
        if canary:
            shift_instances(canary, self.alarms, self.endpoint, self.role)

    def grant_invoke(self, grantee: aws_iam.IGrantable) -> None:
        """Lets `grantee` call the endpoint and, if that is asynchronous, write requests and read their results."""
        if self.bucket:
            allow(grantee, ["sagemaker:InvokeEndpointAsync"], self.endpoint.ref)
            allow(grantee, ["s3:AbortMultipartUpload", "s3:PutObject"], self.bucket.arn_for_objects("inputs/*"))
            allow(grantee, ["s3:GetObject"], *map(self.bucket.arn_for_objects, ("outputs/*", "failures/*")))
            # Without this, S3 answers 403 and not 404 to a caller that polls for a result.
            allow(grantee, ["s3:ListBucket"], self.bucket.bucket_arn)
        else:
            allow(grantee, ["sagemaker:InvokeEndpoint"], self.endpoint.ref)

    def _check_instances(self, instance_type: str, least: int, most: int) -> None:
        if Token.is_unresolved(instance_type):
            raise ValueError("instance_type cannot be a token: whether it has a GPU must be known at synthesis")
        check_form("instance_type", instance_type, r"ml\.[a-z0-9-]+\.[a-z0-9]+", "a type such as ml.m5.large")
        if least == 0 and not self._is_asynchronous:
            raise ValueError("min_instances can be 0 only for an asynchronous endpoint")
        check_range("min_instances", least, 0)
        check_range("max_instances", most, max(least, 1))
        if instance_type.startswith("ml.t") and instance_type[4].isdigit() and least != most:
            raise ValueError(f"{instance_type} is burstable and cannot autoscale: set max_instances to min_instances")

    def _add_role(self, image_uri: str, model_data_url: str | None) -> None:
        self.role = role = aws_iam.Role(self, "Role", assumed_by=aws_iam.ServicePrincipal("sagemaker.amazonaws.com"))
        pinned_image(self, image_uri).repository.grant_pull(role)
        logging = ["logs:CreateLogGroup", "logs:CreateLogStream", "logs:DescribeLogStreams", "logs:PutLogEvents"]
        allow(role, logging, self.log_group.log_group_arn)
        # SageMaker reports the instances' metrics as this role, and the `cloudwatch` sink Emberlet's.
        namespaces = ["/aws/sagemaker/*", "AWS/SageMaker", "Emberlet"]
        allow(role, ["cloudwatch:PutMetricData"], "*", StringLike={"cloudwatch:namespace": namespaces})
        if model_data_url:
            check_form("model_data_url", model_data_url, r"s3://[a-z0-9][a-z0-9.-]+/[^*?$]*", "s3://BUCKET/KEY")
            is_prefix = model_data_url.endswith("/")
            allow(role, ["s3:GetObject"], arn_of(model_data_url + "*" * is_prefix))
            if is_prefix:
                allow(role, ["s3:ListBucket"], arn_of("s3://" + model_data_url.split("/")[2]))
        if bucket := self.bucket:
            allow(role, ["s3:ListBucket"], bucket.bucket_arn)
            allow(role, ["s3:GetObject"], bucket.arn_for_objects("inputs/*"))
            results = map(bucket.arn_for_objects, ("outputs/*", "failures/*"))
            allow(role, ["s3:AbortMultipartUpload", "s3:PutObject"], *results)

    def _asynchronous_config(self) -> CfnEndpointConfig.AsyncInferenceConfigProperty | None:
        if not self.bucket:
            return None
        return CfnEndpointConfig.AsyncInferenceConfigProperty(
            client_config=CfnEndpointConfig.AsyncInferenceClientConfigProperty(
                max_concurrent_invocations_per_instance=2
            ),
            output_config=CfnEndpointConfig.AsyncInferenceOutputConfigProperty(
                s3_output_path=self.bucket.s3_url_for_object("outputs/"),
                s3_failure_path=self.bucket.s3_url_for_object("failures/"),
            ),
        )

    def _add_monitoring(
        self, name: str, endpoint_name: str, topic: aws_sns.ITopic | None, latency_alarm_ms: float
    ) -> None:
        # AWS does not say whether it extracts Emberlet's metrics from SageMaker's logs, so errors and latency are both
        # watched through SageMaker's own.
        platform = Metrics("AWS/SageMaker", EndpointName=endpoint_name, VariantName=scaling.VARIANT)
        if self._is_asynchronous:  # it has metrics of its own, no `Invocations`, and no percentiles
            queue = Metrics("AWS/SageMaker", EndpointName=endpoint_name)
            errors, description = platform("InvocationFailures"), "Invocations are failing."
            latency, in_milliseconds = platform("TotalProcessingTime", "Maximum"), "latency"
            graphs = {
                "SageMaker": [errors, platform("ExpiredRequests"), queue("ApproximateBacklogSize", "Maximum")],
                "SageMaker latency": [platform("TotalProcessingTime", "Average"), latency],
            }
        else:
            errors, description = platform("Invocation5XXErrors"), "Invocations are failing with 5XX."
            latency, in_milliseconds = platform("ModelLatency", "p99"), "latency / 1000"
            graphs = {
                "SageMaker": [platform("Invocations"), platform("Invocation4XXErrors"), errors],
                "SageMaker latency": [platform("ModelLatency", "p50"), latency],
            }
        monitoring = Monitoring(self, name, topic, graphs)
        monitoring.alarm_on_any("PlatformErrorAlarm", description, errors)
        milliseconds = aws_cloudwatch.MathExpression(
            expression=in_milliseconds, using_metrics={"latency": latency}, period=Duration.minutes(1)
        )
        monitoring.alarm_on_latency(latency_alarm_ms, milliseconds)
        self.alarms, self.dashboard = monitoring.alarms, monitoring.dashboard
