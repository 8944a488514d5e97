"""Where a Fargate service goes: the subnets that were named, or else the default VPC."""

from collections.abc import Mapping

from emberlet.core.errors import UsageError
from emberlet_packager.deploy.account import Account, AwsError

EVERYONE = "0.0.0.0/0"

_MOST_ZONES = 3
_WITHOUT_ARM_TASKS = "use1-az3"


def network_parameters(account: Account, given: Mapping[str, str]) -> dict[str, str]:
    """Fills in Fargate's network from the named subnets or the default VPC. Unless public, only that VPC may call."""
    ec2 = account.client("ec2")
    if "SubnetIds" in given:
        subnets = ec2.describe_subnets(SubnetIds=given["SubnetIds"].replace(" ", "").split(","))["Subnets"]
        found = {}
    elif "VpcId" in given:
        raise UsageError("VpcId needs its subnets too: --subnets ID,ID")
    else:
        subnets = ec2.describe_subnets(Filters=[{"Name": "default-for-az", "Values": ["true"]}])["Subnets"]
        subnets = [subnet for subnet in subnets if subnet.get("AvailabilityZoneId") != _WITHOUT_ARM_TASKS]
        subnets = sorted(subnets, key=lambda subnet: subnet["AvailabilityZone"])[:_MOST_ZONES]
        if len(subnets) < 2:
            raise AwsError(f"{account.region} has no default VPC to use: name subnets with --subnets ID,ID")
        # It has no NAT gateway, so a task needs an address of its own to pull its image.
        found = {"SubnetIds": ",".join(subnet["SubnetId"] for subnet in subnets), "AssignPublicIp": "ENABLED"}
    zones, vpcs = ({subnet[key] for subnet in subnets} for key in ("AvailabilityZone", "VpcId"))
    if len(vpcs) > 1 or not 2 <= len(zones) == len(subnets):
        raise UsageError("SubnetIds must be two or more subnets of one VPC, each in a different Availability Zone")
    [vpc] = ec2.describe_vpcs(VpcIds=list(vpcs))["Vpcs"]
    found |= {"VpcId": vpc["VpcId"], "AllowedCidr": EVERYONE if given.get("Public") == "true" else vpc["CidrBlock"]}
    return {name: value for name, value in found.items() if name not in given}
