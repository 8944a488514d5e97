"""Holds a compiled graph to its library, on the samples and on rows that are made from the model itself."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from emberlet.codecs.body import Body
from emberlet.core.errors import EmberletError, InputError, brief
from emberlet.engines import Engine
from emberlet.engines.tables.refusals import Cells
from emberlet.handlers.graph.inputs import Feeds, InputReader
from emberlet.model.config import Config
from emberlet.serving.samples import sample_request
from emberlet.settings import Settings
from emberlet_packager.engines.tables.features import Features
from emberlet_packager.engines.tables.proof_rows import Rows
from emberlet_packager.hooks import CannotCompile

TOLERANCE = 1e-5

_BLOCK_CELLS = 1 << 22


def sample_rows(library: Engine, config: Config) -> list[Feeds]:
    reader, found = InputReader(library.signature.inputs, config, Settings()), []
    for sample in config.samples:
        with suppress(EmberletError):  # running the samples reports it
            request = sample_request(sample)
            found.append(reader.read(Body(request.body, request.headers.get("content-type", ""), Settings()))[0])
    return found


def prove(library: Engine, compiled: Engine, features: Features, rows: Rows, samples: list[Feeds]) -> int:
    """Returns how many rows it compared."""

    def numbers(cells: Cells) -> np.ndarray:
        if isinstance(found := _answers(compiled, features.feeds(cells)), InputError):
            raise CannotCompile(f"the graph refuses a row at a threshold: {found}")
        last = list(found.values())[-1]
        return last.reshape(len(last), -1)

    count, size = 0, max(1, _BLOCK_CELLS // features.count)
    for cells in (*map(features.cells, samples), *rows.accepted(numbers)):
        count += (length := len(next(iter(cells.values()))))
        for start in range(0, length, size):
            _compare(library, compiled, features.feeds({key: own[start : start + size] for key, own in cells.items()}))
    for cells in rows.refused():
        if features.accepts(cells) or not isinstance(_answers(compiled, features.feeds(cells)), InputError):
            raise CannotCompile(f"the graph and the library do not refuse the same rows, such as {_shown(cells, 0)}")
        count += 1
    return count


def _compare(library: Engine, compiled: Engine, feeds: Feeds) -> None:
    expected, found = _answers(library, feeds), _answers(compiled, feeds)
    if isinstance(expected, InputError) or isinstance(found, InputError):
        if str(expected) != str(found):
            side, error = ("library", expected) if isinstance(expected, InputError) else ("graph", found)
            raise CannotCompile(f"only the {side} refuses a row: {error}")
        return
    for name, theirs in expected.items():
        if (ours := found[name]).shape != theirs.shape or ours.dtype != theirs.dtype:
            raise CannotCompile(f"the library's {name} is {theirs.dtype} of shape {list(theirs.shape[1:])} for a row")
        agrees = ours == theirs
        if name != "label":
            agrees |= (abs(ours - theirs) <= TOLERANCE * np.maximum(1, abs(theirs))) & np.isfinite(theirs)
            agrees |= np.isnan(ours) & np.isnan(theirs)
        if not agrees.all():
            row = int(np.argwhere(~agrees)[0, 0])
            both = f"{brief(ours[row : row + 1].tolist()[0])}, not {brief(theirs[row : row + 1].tolist()[0])}"
            raise CannotCompile(f"the proof failed: for {_shown(feeds, row)} the graph gives the {name} {both}")


def _answers(engine: Engine, feeds: Feeds) -> dict[str, np.ndarray] | InputError:
    try:
        outputs = engine.run(feeds, lambda _: None)
    except InputError as error:
        return error
    return {
        name: output if isinstance(output, np.ndarray) else np.array([list(row.values()) for row in output])
        for name, output in outputs.items()
    }


def _shown(cells: Mapping[Any, np.ndarray], row: int) -> str:
    return brief({key: own[row : row + 1].tolist()[0] for key, own in cells.items()}, 200)
