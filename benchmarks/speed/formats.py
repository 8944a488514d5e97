"""The CPU that Emberlet takes for the same 10,000 rows in each format. The model is too small to matter."""

import json
from collections.abc import Callable

import numpy as np
from contenders import CONTENDERS, DEFAULTS, Ask
from results import Results
from schedule import lineup, rounds
from servers import Server
from workloads import FEATURES, NOISE, largest_error, numbers, workload

JSON_ROWS = "JSON rows"
FORMATS = ("CSV", "records", "JSON Lines", "`/v1`", "`/v2`")

_REPEATS = 4


def formats(results: Results, deadline: float) -> None:
    work = workload("narrow")
    asks = _asks(work.inputs[0])
    with Server(CONTENDERS[0], DEFAULTS, work.kind) as server:
        server.first_answer(work)
        for turn in rounds(deadline, warm_up=True):
            for name in lineup(turn, [name for name in asks if not results.failed(name)]):
                with results.attempt(name):
                    ask, read = asks[name]
                    before = server.cpu_seconds()
                    replies = {server.post(ask)[1] for _ in range(_REPEATS)}
                    milliseconds = (server.cpu_seconds() - before) / _REPEATS * 1000
                    for reply in replies:
                        largest_error(np.array(numbers(read(reply))), work.expected[0], NOISE, name)
                    results.add("format narrow", name, "", turn, milliseconds)


def _asks(rows: list[list[float]]) -> dict[str, tuple[Ask, Callable[[bytes], object]]]:
    """Each format's request, and how to read its reply."""

    def in_json(path: str, body: object) -> tuple[Ask, Callable[[bytes], object]]:
        return Ask(path, "application/json", json.dumps(body).encode()), json.loads

    def in_lines(media_type: str, lines: list[str], form: bytes) -> tuple[Ask, Callable[[bytes], object]]:
        ask = Ask("/invocations", media_type, "".join(f"{line}\n" for line in lines).encode())
        return ask, lambda reply: [json.loads(form % line) for line in reply.splitlines()]

    tensor = {"name": "x", "shape": np.shape(rows), "datatype": "FP32", "data": np.ravel(rows).tolist()}
    asks = (
        in_json("/invocations", rows),
        in_lines("text/csv", [",".join(map(str, row)) for row in (FEATURES, *rows)], b"[%s]"),
        in_json("/invocations", [dict(zip(FEATURES, row, strict=True)) for row in rows]),
        in_lines("application/jsonlines", [json.dumps(row) for row in rows], b"%s"),
        in_json("/v1/models/model:predict", {"instances": rows}),
        in_json("/v2/models/model/infer", {"inputs": [tensor]}),
    )
    return dict(zip((JSON_ROWS, *FORMATS), asks, strict=True))
