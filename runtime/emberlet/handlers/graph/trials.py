"""The trials of a graph with no task: whether its rows are independent, and whether it ignores padding."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from emberlet.core.errors import InputError, PredictionError
from emberlet.engines import Engine
from emberlet.handlers.base import Call
from emberlet.handlers.graph.batching import Feeds, RowBatcher, check_rows
from emberlet.handlers.graph.independence import Answer, are_independent, run_for
from emberlet.handlers.graph.trial_rows import lengthened, outliers, some_rows


def try_rows(engine: Engine, calls: Sequence[Call], names: Collection[str], size: int = 0) -> bool | None:
    """`names` are the inputs that have rows. Any others keep the values that the first call gave them.

    `size` is the most rows that will share a run.
    """

    def run(rows: Sequence[Feeds]) -> list[Answer]:
        joined = {name: np.concatenate([row[name] for row in rows]) for name in names}
        outputs = run_for(calls, partial(engine.run, calls[0].value | joined))
        check_rows(outputs, len(rows))
        return [[output[index] for output in outputs.values()] for index in range(len(rows))]

    rows = some_rows([call.value for call in calls], names)
    size = 0 if engine.keeps_rows_apart(calls[0].value, names) else size
    # Where a value can set the amount of work, a large one could take all the memory.
    return are_independent(run, rows, outliers(rows[0], 1000 if engine.cost_follows_size() else 4), size)


def try_padding(engine: Engine, calls: Sequence[Call], batcher: RowBatcher) -> bool | None:
    def run(rows: Sequence[Feeds]) -> list[Answer]:
        joined = batcher.join(rows, fill=False)
        results = batcher.split(run_for(calls, partial(engine.run, joined)), joined, rows)
        return [list(result.values()) for result in results]

    rows = some_rows([call.value for call in calls], calls[0].value.keys())
    longer = lengthened(rows[0], engine.signature)
    try:
        run([longer])
    except (InputError, PredictionError):  # without it, nothing would be padded
        return None
    return are_independent(run, [*rows, longer])
