"""The account's limits, which AWS would report only after the push and minutes of waiting."""

from collections.abc import Iterator
from functools import cached_property

from botocore.exceptions import ClientError

from emberlet.core.errors import EmberletError
from emberlet_packager import progress
from emberlet_packager.deploy.lookup import Deployment
from emberlet_packager.deploy.parameters import Parameters

_NEW_ACCOUNT_MB = 3008
_NEW_ACCOUNT_CONCURRENCY = 10  # no API gives the memory limit, so this is the sign of it
_USUAL_CONCURRENCY, _USUALLY_UNRESERVED = 1000, 100
_FARGATE_CPUS = "Fargate On-Demand vCPU resource count"
_SERVERLESS = {
    "MemoryMb": "Memory size in MB per serverless endpoint",
    "MaxConcurrency": "Maximum total concurrency that can be allocated across all serverless endpoints",
}


class Limits:
    """What other deployments use of a quota is not counted."""

    def __init__(self, deployment: Deployment, *, ignore: bool) -> None:
        self._account, self._stack, self._target = deployment.account, deployment.stack, deployment.target
        self._ignore = ignore

    def check(self, parameters: Parameters, *, two_fleets: bool = False) -> None:
        """`two_fleets`: the instances or tasks that run now go on until their replacements are ready."""
        if self._ignore:
            return
        rule = {"lambda": self._lambda, "sagemaker": self._sagemaker, "fargate": self._fargate}[self._target]
        try:
            problems = list(rule(parameters, two_fleets))
        except ClientError as error:
            progress.warn(f"the account's limits were not checked: {error}")
            self._ignore = True
            return
        if problems:
            raise EmberletError(
                f"{'; '.join(problems)}.\nNothing was pushed or changed. Ask for more in Service Quotas, or from AWS "
                "Support. If the limit has been raised, pass --ignore-limits."
            )

    def _lambda(self, parameters: Parameters, _: bool) -> Iterator[str]:
        memory_mb, provisioned = int(parameters["MemoryMb"]), int(parameters["ProvisionedConcurrency"])
        had_mb, had = (int(self._stack.parameters.get(name, 0)) for name in ("MemoryMb", "ProvisionedConcurrency"))
        is_large = had_mb <= _NEW_ACCOUNT_MB < memory_mb
        if not is_large and provisioned <= had:
            return
        limits = self._account.client("lambda").get_account_settings()["AccountLimit"]
        total = limits["ConcurrentExecutions"]
        if is_large and total <= _NEW_ACCOUNT_CONCURRENCY:
            yield (
                f"the function needs {memory_mb} MB, but this account has a new account's Lambda concurrency of "
                f"{total}, and new accounts stop at {_NEW_ACCOUNT_MB} MB"
            )
        must_stay = _USUALLY_UNRESERVED if total >= _USUAL_CONCURRENCY else _NEW_ACCOUNT_CONCURRENCY
        if provisioned > (most := had + max(0, limits["UnreservedConcurrentExecutions"] - must_stay)):
            yield (
                f"ProvisionedConcurrency is {provisioned}, but this account can provision {most}: its Lambda "
                f"concurrency is {total}, and {must_stay} must stay unreserved"
            )

    def _sagemaker(self, parameters: Parameters, two_fleets: bool) -> Iterator[str]:
        if parameters["Mode"] == "serverless":
            for name, quota in _SERVERLESS.items():
                yield from self._over(quota, int(parameters[name]), f"{name} is {parameters[name]}")
            return
        kind, count = parameters["InstanceType"], max(1, int(parameters["MinInstances"]))
        need = f"the endpoint needs {count} {kind}"
        if two_fleets and self._stack.parameters["InstanceType"] == kind:
            endpoint = self._account.client("sagemaker").describe_endpoint(EndpointName=self._stack.name)
            running = sum(variant.get("CurrentInstanceCount", 0) for variant in endpoint["ProductionVariants"])
            scales = parameters["MinInstances"] != parameters["MaxInstances"]
            count = running + (max(running, count) if scales else count)
            need = f"an update runs the old and the new instances together, so it needs {count} {kind}"
        yield from self._over(f"{kind} for endpoint usage", count, need)

    def _fargate(self, parameters: Parameters, two_fleets: bool) -> Iterator[str]:
        fleets = [parameters, self._stack.parameters] if two_fleets else [parameters]
        cpus = sum(int(fleet["MinTasks"]) * int(fleet["Cpu"]) / 1024 for fleet in fleets)
        who = "an update runs the old and the new tasks together, so it needs" if two_fleets else "the tasks need"
        yield from self._over(_FARGATE_CPUS, cpus, f"{who} {cpus:g} vCPUs")

    def _over(self, quota: str, amount: float, need: str) -> Iterator[str]:
        if amount > self._quotas.get(quota, amount):
            yield f'{need}, but the quota "{quota}" is {self._quotas[quota]:g} in {self._account.region}'

    @cached_property
    def _quotas(self) -> dict[str, float]:
        """By name, since a quota's code cannot be worked out."""
        with progress.step("Reading the account's quotas"):
            found = self._account.items(
                "service-quotas", "list_service_quotas", "Quotas", ServiceCode=self._target, MaxResults=100
            )
            return {quota["QuotaName"]: quota["Value"] for quota in found if "Value" in quota}
