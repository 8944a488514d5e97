"""Comparisons of running servers, which take turns while the others are paused."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from contenders import ASGI, DRAFTING, FASTAPIS, FRAMEWORKS, OURS, OURS_REDUCED, Contender
from results import Results
from schedule import FEWEST_ROUNDS, lineup, rounds
from servers import Load, Server
from workloads import Workload, workload

CONNECTIONS = 32

_CLOSE_RIVALS = 3
_MARGIN = 1.15  # a trial is one short turn, so it rules out only what is this far behind


class Traffic(NamedTuple):
    name: str
    work: Workload
    connections: int
    seconds: int = 0  # of wrk
    requests: int = 0  # or else so many
    judged_by: tuple[str, ...] = ("throughput",)
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = (OURS_REDUCED, DRAFTING)
    alone: bool = False  # only each contender's first set-up, which is made for one request at a time

    def takes(self, server: Server) -> bool:
        contender = server.contender
        wanted = contender.name in (self.only or [contender.name]) and contender.name not in self.without
        return wanted and (not self.alone or server.setup == contender.setups(self.work.kind)[0])

    def turn(self, server: Server) -> Load:
        with server.resumed():
            if self.requests:
                return server.send(self.work, self.connections, self.requests)
            return server.load(self.work, self.connections, self.seconds)


def traffic_of(kind: str) -> list[Traffic]:
    lone = {"connections": 1, "judged_by": ("latency",), "alone": True}
    if kind == "tiny":
        return [
            Traffic("tiny", workload("tiny"), CONNECTIONS, seconds=1, judged_by=("throughput", "cpu")),
            Traffic("tiny-alone", workload("tiny"), seconds=1, without=(ASGI, FASTAPIS[1]), **lone),
        ]
    if kind == "text":
        return [
            Traffic("mixed", workload("mixed"), CONNECTIONS, seconds=2),
            Traffic("equal", workload("equal"), CONNECTIONS, seconds=1, only=(OURS, FASTAPIS[0])),
            Traffic("mixed-alone", workload("mixed"), requests=48, without=(FASTAPIS[1],), **lone),
        ]
    if kind == "rerank":
        return [Traffic("rerank", workload("rerank"), 4, requests=8)]
    return [
        Traffic("resnet", workload("resnet"), 16, requests=128),
        Traffic(
            "photos", workload("photos"), 4, requests=8, only=(OURS, OURS_REDUCED, DRAFTING, *FASTAPIS), without=()
        ),
        Traffic("resnet-alone", workload("resnet"), requests=12, without=(OURS_REDUCED, DRAFTING, FASTAPIS[1]), **lone),
    ]


def under_load(results: Results, deadline: float, traffic: Sequence[Traffic], contenders: Sequence[Contender]) -> None:
    first, kind = traffic[0], traffic[0].work.kind
    with ExitStack() as stack:
        servers = []
        for contender in contenders:
            for setup in contender.setups(kind):
                with results.attempt(f"{contender.name} ({setup.name})"):
                    server = stack.enter_context(Server(contender, setup, kind))
                    with server.resumed():
                        server.first_answer(first.work)
                    warm_seconds = contender.warm_seconds if kind == "tiny" else 1
                    first._replace(seconds=warm_seconds, requests=first.requests and first.connections).turn(server)
                    servers.append(server)
        fields = [(each, *_trial(results, each, [*filter(each.takes, servers)])) for each in traffic]
        for turn in rounds(deadline):
            for each, close, far in fields:
                for server in lineup(turn, close, far):
                    if not results.failed(what := f"{server.name}, {each.name}"):
                        with results.attempt(what):
                            figures = each.turn(server)._asdict()
                            if turn < FEWEST_ROUNDS and each is first:  # it is slow to read, and hardly changes
                                figures["held"] = server.memory_mb()
                            for measure, value in figures.items():
                                results.add(
                                    f"{measure} {each.name}", server.contender.name, server.setup.name, turn, value
                                )


def _trial(results: Results, traffic: Traffic, servers: list[Server]) -> tuple[list[Server], list[Server]]:
    """One uncounted turn each. Keeps a contender's one or two best set-ups, and parts the close from the far."""
    loads = {}
    for server in servers:
        with results.attempt(f"{server.name}, {traffic.name}"):
            loads[server] = traffic._replace(seconds=1, requests=min(traffic.requests, 64)).turn(server)

    def cost(server: Server, measure: str) -> float:
        return getattr(loads[server], measure) ** (-1 if measure == "throughput" else 1)

    def near(server: Server, rivals: list[Server], places: int) -> bool:
        rankings = {by: sorted(cost(each, by) for each in rivals)[:places] for by in traffic.judged_by}
        return any(cost(server, by) <= min(_MARGIN * costs[0], costs[-1]) for by, costs in rankings.items())

    def leads(server: Server, places: int) -> bool:
        return near(server, [each for each in loads if each.contender is server.contender], places)

    kept = [server for server in loads if leads(server, 2)]
    peers = [server for server in kept if server.contender.name in (*FASTAPIS, *FRAMEWORKS, "MLflow")]
    # One target names the best framework, where the rest name the best peer.
    rivals = [server for server in peers if traffic.name != "tiny" or server.contender.name in FRAMEWORKS]
    close = [server for server in rivals if near(server, rivals, _CLOSE_RIVALS)]
    rest = [server for server in kept if server not in close and leads(server, 1)]
    far = [server for server in rest if server in peers and server.contender.name != FASTAPIS[0]]
    return [server for server in kept if server in close or (server in rest and server not in far)], far
