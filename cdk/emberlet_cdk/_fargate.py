from collections.abc import Mapping, Sequence
from typing import Literal

from aws_cdk import Duration, aws_cloudwatch, aws_ec2, aws_ecs, aws_iam, aws_logs, aws_secretsmanager, aws_sns
from aws_cdk import aws_elasticloadbalancingv2 as balancing
from constructs import Construct

from emberlet_cdk import _access
from emberlet_cdk._arguments import LISTENER_VARIABLES, check_choice, check_range, container_variables
from emberlet_cdk._canary import MINUTES, canary_of, shift_tasks
from emberlet_cdk._image import pinned_image
from emberlet_cdk._monitoring import Metrics, Monitoring
from emberlet_cdk._storage import log_group

_PORT = 8080
_GIGABYTES_FOR_CPU: Mapping[int, Sequence[float]] = {
    256: (0.5, 1, 2),
    512: range(1, 5),
    1024: range(2, 9),
    2048: range(4, 17),
    4096: range(8, 31),
    8192: range(16, 61, 4),
    16_384: range(32, 121, 8),
}
# Each must outlast the one before, or the load balancer reports stray 504s and 502s.
_LONGEST_REQUEST_SECONDS, _IDLE_SECONDS, _KEEP_ALIVE_SECONDS = 300, 310, 320


class FargateEndpoint(Construct):
    """A model on Fargate, behind a load balancer that admits only `allowed_cidr` and those granted.

    Each argument but `vpc` and the subnets is the parameter of that name in the SAM template. If `public`, then by
    default the load balancer is in the VPC's public subnets and admits any address.
    """

    url: str
    """It ends with a slash."""
    service: aws_ecs.FargateService
    load_balancer: balancing.ApplicationLoadBalancer
    target_group: balancing.ApplicationTargetGroup
    role: aws_iam.Role
    """What the model's own code runs as."""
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
        vpc: aws_ec2.IVpc,
        subnets: aws_ec2.SubnetSelection | None = None,
        allowed_cidr: str | None = None,
        assign_public_ip: bool = False,
        cpu: int = 1024,
        memory_mb: int = 2048,
        architecture: Literal["x86_64", "arm64"] = "x86_64",
        min_tasks: int = 1,
        max_tasks: int = 4,
        health_grace_seconds: int = 120,
        timeout_seconds: int = 60,
        environment: Mapping[str, str] | None = None,
        log_retention: aws_logs.RetentionDays = aws_logs.RetentionDays.ONE_MONTH,
        alarm_topic: aws_sns.ITopic | None = None,
        latency_alarm_ms: float = 1000,
        secrets: Mapping[str, str] | None = None,
        read_prefix: str | None = None,
        write_prefix: str | None = None,
        policy_arns: Sequence[str] = (),
        public: bool = False,
        keep_api_key: bool = False,
        public_subnets: aws_ec2.SubnetSelection | None = None,
        certificate_arn: str | None = None,
        domain_name: str | None = None,
        canary_percent: int | None = None,
        canary_minutes: int = 10,
    ) -> None:
        super().__init__(scope, id)
        check_choice("cpu", cpu, _GIGABYTES_FOR_CPU)
        check_choice(f"with cpu={cpu}, memory_mb", memory_mb, [int(size * 1024) for size in _GIGABYTES_FOR_CPU[cpu]])
        check_choice("architecture", architecture, ("x86_64", "arm64"))
        check_range("min_tasks", min_tasks, 1)
        check_range("max_tasks", max_tasks, min_tasks)
        check_range("timeout_seconds", timeout_seconds, 1, _LONGEST_REQUEST_SECONDS)
        if public and not certificate_arn:
            raise ValueError("public needs certificate_arn, or the API key would cross the internet in the clear")
        if bool(certificate_arn) != bool(domain_name):
            raise ValueError("give both certificate_arn and domain_name, or neither")
        canary = canary_of(canary_percent, canary_minutes, (0, *MINUTES))

        self.role = aws_iam.Role(self, "TaskRole", assumed_by=aws_iam.ServicePrincipal("ecs-tasks.amazonaws.com"))
        _access.allow_metrics(self.role)
        _access.grant(self.role, read_prefix, write_prefix, policy_arns)
        readable = _access.Secrets(
            self, self.role, secrets, LISTENER_VARIABLES, name=name, public=public, keep_api_key=keep_api_key
        )
        self.api_key = readable.api_key
        own_variables = readable.variables | {
            "EMBERLET_CPUS": f"{cpu / 1024:g}",  # the quota belongs to the task, and the container cannot see it
            "EMBERLET_TIMEOUT_SECONDS": str(timeout_seconds),
            "EMBERLET_KEEP_ALIVE_SECONDS": str(_KEEP_ALIVE_SECONDS),
        }
        variables = container_variables(name, own_variables, environment, LISTENER_VARIABLES)

        self.log_group = log_group(self, log_retention)
        tasks = self._security_group("TaskSecurityGroup", "Emberlet tasks", vpc)
        tasks.add_egress_rule(aws_ec2.Peer.any_ipv4(), aws_ec2.Port.HTTPS, "Images and logs")
        # It has no desired count, so that an update keeps the tasks that scaling added.
        self.service = aws_ecs.FargateService(
            self,
            "Service",
            cluster=aws_ecs.Cluster(self, "Cluster", vpc=vpc),
            task_definition=self._task_definition(image_uri, cpu, memory_mb, architecture, variables),
            vpc_subnets=subnets,
            assign_public_ip=assign_public_ip,
            security_groups=[tasks],
            health_check_grace_period=Duration.seconds(health_grace_seconds),
            min_healthy_percent=100,
            max_healthy_percent=200,
            circuit_breaker=aws_ecs.DeploymentCircuitBreaker(enable=True, rollback=True),
            deployment_strategy=aws_ecs.DeploymentStrategy.ROLLING,  # left out, ECS would keep a canary that it had
        )
        self.service.auto_scale_task_count(min_capacity=min_tasks, max_capacity=max_tasks).scale_on_cpu_utilization(
            "CpuScaling", policy_name="Cpu", target_utilization_percent=60, scale_out_cooldown=Duration.minutes(1)
        )

        self.target_group = self._target_group("TargetGroup", vpc, timeout_seconds, public=public)
        self.target_group.add_target(self.service)
        self._port = 443 if certificate_arn else 80
        listener = self._add_load_balancer(vpc, public_subnets if public else subnets, certificate_arn, public=public)
        self.url = f"https://{domain_name}/" if domain_name else f"http://{self.load_balancer.load_balancer_dns_name}/"
        if allowed_cidr or public:
            self.grant_invoke(aws_ec2.Peer.ipv4(allowed_cidr or "0.0.0.0/0"))
        self._add_monitoring(name, alarm_topic, latency_alarm_ms)
        if canary:
            idle = self._target_group("CanaryTargetGroup", vpc, timeout_seconds, public=public)
            shift_tasks(self, canary, self.alarms, self.service, listener, (self.target_group, idle))

    def grant_invoke(self, peer: aws_ec2.IConnectable) -> None:
        """Lets `peer`, such as a function, a service or a range of addresses, reach `url`. IAM plays no part."""
        # From the peer's side, so that the rules go in its stack, which may also depend on `url`.
        peer.connections.allow_to(self.load_balancer, aws_ec2.Port.tcp(self._port), "Callers")

    def _security_group(self, id: str, description: str, vpc: aws_ec2.IVpc) -> aws_ec2.SecurityGroup:
        return aws_ec2.SecurityGroup(self, id, vpc=vpc, description=description, allow_all_outbound=False)

    def _task_definition(
        self, image_uri: str, cpu: int, memory_mb: int, architecture: str, variables: Mapping[str, str]
    ) -> aws_ecs.FargateTaskDefinition:
        processor = aws_ecs.CpuArchitecture.ARM64 if architecture == "arm64" else aws_ecs.CpuArchitecture.X86_64
        definition = aws_ecs.FargateTaskDefinition(
            self,
            "TaskDefinition",
            cpu=cpu,
            memory_limit_mib=memory_mb,
            task_role=self.role,
            runtime_platform=aws_ecs.RuntimePlatform(
                operating_system_family=aws_ecs.OperatingSystemFamily.LINUX, cpu_architecture=processor
            ),
        )
        image = pinned_image(self, image_uri)
        definition.add_container(
            "model",
            image=aws_ecs.ContainerImage.from_ecr_repository(image.repository, image.digest),
            environment=variables,
            port_mappings=[aws_ecs.PortMapping(container_port=_PORT)],
            logging=aws_ecs.LogDrivers.aws_logs(
                log_group=self.log_group, stream_prefix="emberlet", mode=aws_ecs.AwsLogDriverMode.NON_BLOCKING
            ),
        )
        return definition

    def _add_load_balancer(
        self, vpc: aws_ec2.IVpc, subnets: aws_ec2.SubnetSelection | None, certificate_arn: str | None, *, public: bool
    ) -> balancing.ApplicationListener:
        self.load_balancer = balancing.ApplicationLoadBalancer(
            self,
            "LoadBalancer",
            vpc=vpc,
            vpc_subnets=subnets,
            internet_facing=public,
            security_group=self._security_group("LoadBalancerSecurityGroup", "Emberlet load balancer", vpc),
            idle_timeout=Duration.seconds(_IDLE_SECONDS),
        )
        return self.load_balancer.add_listener(
            "Listener",
            port=self._port,
            open=False,
            certificates=[balancing.ListenerCertificate.from_arn(certificate_arn)] if certificate_arn else None,
            ssl_policy=balancing.SslPolicy.RECOMMENDED_TLS if certificate_arn else None,
            default_target_groups=[self.target_group],
        )

    def _target_group(
        self, id: str, vpc: aws_ec2.IVpc, timeout_seconds: int, *, public: bool
    ) -> balancing.ApplicationTargetGroup:
        return balancing.ApplicationTargetGroup(
            self,
            id,
            vpc=vpc,
            protocol=balancing.ApplicationProtocol.HTTP,
            # Tasks register their own port. A change here makes a new group, as a new load balancer needs, so the
            # public one never reaches tasks that have no key.
            port=80 if public else _PORT,
            target_type=balancing.TargetType.IP,
            health_check=balancing.HealthCheck(
                path="/ping", interval=Duration.seconds(10), healthy_threshold_count=2, unhealthy_threshold_count=3
            ),
            deregistration_delay=Duration.seconds(timeout_seconds),  # requests in flight can finish
            load_balancing_algorithm_type=balancing.TargetGroupLoadBalancingAlgorithmType.LEAST_OUTSTANDING_REQUESTS,
        )

    def _add_monitoring(self, name: str, topic: aws_sns.ITopic | None, latency_alarm_ms: float) -> None:
        platform = Metrics("AWS/ApplicationELB", LoadBalancer=self.load_balancer.load_balancer_full_name)
        unanswered = platform("HTTPCode_ELB_5XX_Count")
        monitoring = Monitoring(self, name, topic, {"Load balancer": [platform("RequestCount"), unanswered]})
        monitoring.alarm_on_any(
            "PlatformErrorAlarm", "The load balancer is getting no answer from the tasks.", unanswered
        )
        monitoring.alarm_on_latency(latency_alarm_ms)
        self.alarms, self.dashboard = monitoring.alarms, monitoring.dashboard
