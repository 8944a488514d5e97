"""Converts a table model to a graph, and proves that it gives the library's answers."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from emberlet.core.errors import EmberletError
from emberlet.engines import Resources, load_engine
from emberlet.engines.tables.compiled import METADATA_KEY, CompiledEngine
from emberlet.engines.tables.engine import LibraryEngine
from emberlet.engines.tables.table import first_line
from emberlet.handlers.graph.inputs import InputReader
from emberlet.model.config import read_config
from emberlet.settings import Settings
from emberlet_packager.engines.tables import smooth, trees
from emberlet_packager.engines.tables.ensembles import read_ensemble
from emberlet_packager.engines.tables.features import Features
from emberlet_packager.engines.tables.graph import Graph
from emberlet_packager.engines.tables.proof import prove, sample_rows
from emberlet_packager.engines.tables.proof_rows import Rows
from emberlet_packager.engines.tables.steps import name_of, split
from emberlet_packager.hooks import CannotCompile

_WITNESS_ROWS = 8


def main(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    model, output = Path(job["model"]), Path(job["output"])
    library = load_engine(model / job["file"], Resources())
    assert isinstance(library, LibraryEngine)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return {"rows": _compile(library, model, output)}
    except CannotCompile as error:
        obstacle = str(error)
    except MemoryError:
        raise EmberletError("there is too little memory to compile it") from None
    except Exception as error:  # another release of the library may keep its parts elsewhere
        obstacle = f"converting {name_of(library.estimator)} failed with {type(error).__name__}: {first_line(error)}"
    output.unlink(missing_ok=True)
    return {"obstacle": obstacle}


def _compile(library: LibraryEngine, model: Path, output: Path) -> int:
    by_column, mixing, final = split(library.estimator)
    if (ensemble := read_ensemble(final)) and mixing:
        raise CannotCompile(f"{name_of(mixing[0])} comes before trees, and rounding it otherwise could change a branch")
    if not ensemble:
        smooth.check(mixing, final)
    config = read_config(model)
    narrow = InputReader(library.signature.inputs, config, Settings()).float32_inputs
    features = Features(library, by_column, ensemble, narrow)
    answer, *_ = library.run(features.feeds(features.rows(1)), lambda _: None).values()
    graph = Graph(len(features.slots), is_flat=answer.ndim == 1)
    landmarks = trees.convert(graph, features, ensemble) if ensemble else smooth.convert(graph, features, mixing, final)
    is_classifier = library.signature.outputs[0].name == "label"
    classes = np.asarray(library.estimator.classes_ if is_classifier else ())
    if classes.ndim > 1 or (is_classifier and len(classes) != graph.values):
        raise CannotCompile(f"{name_of(final)} has several targets")
    about = {
        "table": library.signature.inputs[0].table,
        "inputs": [port[:3] for port in library.signature.inputs],
        "outputs": [port[:2] for port in library.signature.outputs],
        "slots": features.stored_slots(),
        "labels": classes.tolist(),
        "classes": list(map(str, classes)) if library.signature.outputs[1:] else [],
        "block_rows": max(16, graph.block_cells // graph.widest),
        "values": graph.values,
        "may_overflow": bool(mixing),
    }

    def saved(**more: Any) -> CompiledEngine:
        text = orjson.dumps(about | more, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY).decode()
        graph.save(output, {METADATA_KEY: text})
        return CompiledEngine(output, Resources())

    rows = Rows(features, landmarks, has_trees=bool(ensemble))
    compiled = saved(witness=saved().witness(rows.with_gaps(_WITNESS_ROWS)))
    return prove(library, compiled, features, rows, sample_rows(library, config))


def _plain(value: Any) -> list[Any]:
    return value.tolist() if isinstance(value, np.ndarray) else list(value)
