"""`emberlet status`: what is deployed, and how one deployment is doing."""

import argparse
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from emberlet_packager.commands.account_options import add_deployment_options, named_deployment

if TYPE_CHECKING:
    from emberlet_packager.deploy.lookup import Deployment
    from emberlet_packager.deploy.releases import Release

HELP = "List what is deployed, or show one deployment's address, releases, alarms and last hour"

_RELEASES_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    add_deployment_options(parser, nargs="?")


def run(args: argparse.Namespace) -> int:
    from emberlet.core.logs import escape_controls

    report, lines = _one(args) if args.name is not None else _all(args)
    print(json.dumps(report, indent=2) if args.json else "\n".join(map(escape_controls, lines)))
    return 0


def _all(args: argparse.Namespace) -> tuple[dict[str, Any], Iterable[str]]:
    from emberlet_packager.deploy.account import Account, explaining_aws
    from emberlet_packager.deploy.lookup import list_deployments

    with explaining_aws():
        account = Account(args.profile, args.region)
        found = [row for row in list_deployments(account) if args.target in (None, row["target"])]
    rows = [[row["name"], row["target"], row["status"], _local(row["updated"]), row["address"]] for row in found]
    nothing = f"Nothing is deployed in account {account.number}, {account.region}."
    lines = _columns([["NAME", "TARGET", "STATUS", "UPDATED", "ADDRESS"], *rows]) if rows else [nothing]
    return {"account": account.number, "region": account.region, "deployments": found}, lines


def _one(args: argparse.Namespace) -> tuple[dict[str, Any], Iterable[str]]:
    from emberlet_packager.deploy.api_key import ApiKey, reading_command
    from emberlet_packager.deploy.health import last_hour, read_alarms
    from emberlet_packager.deploy.lookup import address_of

    with named_deployment(args) as deployment:
        stack, alarms, key = deployment.stack, read_alarms(deployment), ApiKey(deployment)
        report = {
            "name": deployment.name,
            "target": deployment.target,
            "stack": stack.name,
            "region": deployment.account.region,
            "status": stack.status,
            "address": address_of(stack.outputs),
            "public": stack.parameters.get("Public") == "true",
            "api_key_arn": key.arn,
            "outputs": stack.outputs,
            "parameters": stack.parameters,
            "releases": _releases(deployment),
            "alarms": [{"name": each.name, "state": each.state, "description": each.description} for each in alarms],
            "last_hour": last_hour(deployment, alarms),
        }
        return report, _describe(report, reading_command(deployment))


def _releases(deployment: "Deployment") -> list[dict[str, Any]]:
    from emberlet_packager.deploy.releases import Releases

    def row(release: "Release") -> dict[str, Any]:
        return {
            "number": release.number,
            "live": release.number == live.number,
            "state": release.state,
            "created": release.created,
            "by": release.by,
            "image": release.parameters["ImageUri"],
            "models": [model.target_model or model.name for model in release.models if model.name],
        }

    releases = Releases(deployment)
    live, newest = releases.live(), list(releases.newest(_RELEASES_SHOWN))
    if all(release.number != live.number for release in newest):
        newest.insert(len(newest) if live.number else 0, live)
    return list(map(row, newest))


def _describe(report: dict[str, Any], key_command: str | None) -> Iterator[str]:
    yield "{stack} in {region} is {status}".format(**report)
    yield f"  {report['address'] or 'It has no address yet'} ({'public' if report['public'] else 'private'})"
    yield from filter(None, [report["outputs"].get("DashboardUrl") and f"  {report['outputs']['DashboardUrl']}"])
    yield from [f"  {key_command}"] * bool(key_command)
    releases = [
        [
            each["number"] or "unrecorded",
            "live" * each["live"],
            each["state"],
            _local(each["created"]),
            each["image"].partition("@")[2][:19],
            (each["by"] or "").rpartition(":")[2],
        ]
        for each in report["releases"]
    ]
    alarms = [[each["name"], each["state"], each["description"]] for each in report["alarms"]]
    hour = report["last_hour"]
    counts = {name: value or 0 for name, value in hour.items()}
    errors = "{client_errors} of callers, {server_errors} of the model, {platform_errors} seen by AWS".format(**counts)
    latency = "p50 {latency_p50_ms:.1f} ms, p99 {latency_p99_ms:.1f} ms".format(**counts)
    figures: list[list[Any]] = [
        ["Requests", counts["requests"]],
        ["Errors", errors],
        ["Latency", "not reported" if hour["latency_p99_ms"] is None else latency],
        ["Cold starts", "none reported" if hour["cold_starts"] is None else hour["cold_starts"]],
    ]
    for heading, rows in (("Releases", releases), ("Alarms", alarms), ("Last hour", figures)):
        yield from ("", heading, *(f"  {line}" for line in _columns(rows)))


def _columns(rows: list[list[Any]]) -> list[str]:
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _local(stamp: str | None) -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M") if stamp else ""
