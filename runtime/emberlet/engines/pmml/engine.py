"""PMML files. A row's outputs are the model's targets, and then the output fields that it declares."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from emberlet.core.errors import InputError, ModelError
from emberlet.core.signature import Port, Signature
from emberlet.engines import Engine, OnCancel, Resources, RowForm
from emberlet.engines.pmml.corrections import needed_by_trees, restate_thresholds
from emberlet.engines.pmml.evaluator import Evaluator, Output
from emberlet.engines.pmml.fields import input_fields
from emberlet.engines.pmml.file import read_pmml

_DTYPES = {"double": "float64", "real": "float64", "float": "float32", "integer": "int64", "boolean": "bool"}


class PmmlEngine(Engine):
    def __init__(self, file: Path, resources: Resources) -> None:
        root = read_pmml(file)
        try:
            self._fields = input_fields(root)
            self._names = [field.name for field in self._fields]
            self._needed = [self._names.index(name) for name in needed_by_trees(root, self._names)]
            restate_thresholds(root)
            self._evaluator = Evaluator(ElementTree.tostring(root, "unicode"))
            self._outputs = _shown_outputs(self._evaluator, root)
        except KeyError as error:
            raise ModelError(f"{file.name}: an element lacks its attribute {error}") from None
        except (ModelError, ValueError) as error:
            raise ModelError(f"{file.name}: {error}") from None
        self._chances = [output.name for output in self._evaluator.outputs if output.feature == "probability"]
        shape = ("n",) if len(self._fields) > 1 else ("n", 1)  # so that an array of rows fits either way
        self.signature = Signature(
            tuple(Port(field.name, field.dtype, shape) for field in self._fields),
            tuple(Port(name, _DTYPES.get(output.type, "string"), ("n",)) for name, output in self._outputs.items()),
        )
        types = {field.name: field.type for field in self._fields}
        self.row_form = RowForm("fields", "pmml", types, columns=tuple(field.column() for field in self._fields))

    def run(self, inputs: Mapping[str, Any], on_cancel: OnCancel) -> dict[str, Any]:
        rows = list(zip(*(field.cells(inputs[field.name].reshape(-1)) for field in self._fields), strict=True))
        scored = self._evaluator.score(self._names, rows)
        for number, (row, *answers) in enumerate(zip(rows, *scored.values(), strict=True)):
            if None in answers:  # all that it says of an invalid value
                self._refuse_invalid(number, row)
            if None in row and self._lacks_prediction(row, [scored[name][number] for name in self._chances]):
                for column in scored.values():
                    column[number] = None
        ports = self.signature.outputs
        return {port.name: _array(scored[self._outputs[port.name].name], port.dtype) for port in ports}

    def _lacks_prediction(self, row: tuple[Any, ...], chances: list[float | None]) -> bool:
        """Whether a row that lacks a value has no prediction, though the evaluator may have given one."""
        is_boolean = next(iter(self._outputs.values())).type == "boolean"  # which it writes as false if missing
        return any(row[place] is None for place in self._needed) or (is_boolean and set(chances) == {None})

    def _refuse_invalid(self, number: int, row: tuple[Any, ...]) -> None:
        for field, cell in zip(self._fields, row, strict=True):
            if invalid_reason := field.invalid_reason(cell):
                raise InputError(f"instance {number}, field {field.name!r}: {invalid_reason}")


load = PmmlEngine


def _shown_outputs(evaluator: Evaluator, root: ElementTree.Element) -> dict[str, Output]:
    """By the names that the file gives them. The evaluator has others of its own."""
    shown = {}
    predictions = [output for output in evaluator.outputs if output.feature == "predictedValue"]
    for target in evaluator.targets:
        own = [output for output in predictions if output.target == target or output.name == f"predicted_{target}"]
        if not (found := own or predictions[: len(evaluator.targets) == 1]):
            raise ModelError(f"the evaluator, PMML4S, gives no value for the target {target!r}")
        shown[target] = found[0]
    declared = {field.get("name") for field in root.iter("OutputField") if field.get("isFinalResult") != "false"}
    shown |= {output.name: output for output in evaluator.outputs if output.name in declared}
    return shown or {output.name: output for output in evaluator.outputs}


def _array(cells: list[Any], dtype: str) -> np.ndarray:
    """A missing number is NaN, and any other missing value None."""
    if dtype == "string":
        return np.array([cell if cell is None else str(cell) for cell in cells], object)
    return np.array(cells, object if None in cells and not dtype.startswith("float") else dtype)
