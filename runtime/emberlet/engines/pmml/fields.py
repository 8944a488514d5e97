"""A PMML model's input fields: their types, and which values it declares valid."""

import math
import operator
from collections import defaultdict
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from emberlet.core.errors import InputError, ModelError, brief, listing
from emberlet.core.signature import Column

NUMBERS = ("double", "float", "integer", "boolean")
_LARGEST_EXACT = 2**53


class Field:
    """Integers and booleans arrive as float64, so that NaN can stand for a missing one, as "" does for a string."""

    def __init__(self, use: Element, declaration: Element) -> None:
        self.name = use.attrib["name"]
        self.type = declaration.get("dataType", "string")
        self.dtype = "float64" if self.type in NUMBERS else "string"
        self._refuses_invalid = use.get("invalidValueTreatment", "returnInvalid") == "returnInvalid"
        self._intervals = declaration.findall("Interval")
        self._listed: dict[str, list[str]] = defaultdict(list)
        for value in declaration.findall("Value"):
            self._listed[value.get("property", "valid")].append(value.get("value", ""))

    def column(self) -> Column:
        valid = self._listed["valid"]
        if self.dtype == "string":
            return Column(self.name, "category", tuple(valid))
        if self.type == "boolean":
            return Column(self.name, "boolean")
        numbers = () if self._intervals else filter(math.isfinite, map(_number, valid))  # a range allows others too
        return Column(self.name, "number", tuple(int(each) if each.is_integer() else each for each in numbers))

    def cells(self, column: np.ndarray) -> list[Any]:
        """As the evaluator takes them. It would read anything else as missing, and answer."""
        if self.dtype == "string":
            return [cell or None for cell in column.tolist()]
        wanted, fits = "a finite number", np.isfinite(column)
        if self.type == "integer":
            wanted, fits = "a whole number", (column == np.trunc(column)) & (abs(column) < _LARGEST_EXACT)
        elif self.type == "boolean":
            wanted, fits = "true or false", (column == 0) | (column == 1)
        if (wrong := ~(fits | np.isnan(column))).any():
            raise InputError(f"instance {wrong.argmax()}, field {self.name!r}: {column[wrong][0]} is not {wanted}")
        if self.type in ("double", "float") and fits.all():
            return list(column.tolist())
        convert = {"integer": int, "boolean": bool}.get(self.type, float)
        return [None if math.isnan(cell) else convert(cell) for cell in column.tolist()]

    def invalid_reason(self, cell: Any) -> str | None:
        """Why the model refuses this value, if it does."""
        if cell is None or not self._refuses_invalid or self._is_listed(cell, "missing"):
            return None
        if self._is_listed(cell, "invalid"):
            return f"the model declares {brief(cell)} invalid"
        if self._is_listed(cell, "valid"):
            return None
        if self._intervals and self.dtype != "string":
            if any(_holds(interval, cell) for interval in self._intervals):
                return None
            ranges = (
                f"{each.get('leftMargin', '-inf')} to {each.get('rightMargin', 'inf')}" for each in self._intervals
            )
            return f"{cell} is outside the model's range, {' or '.join(ranges)}"
        valid = self._listed["valid"]
        return f"{brief(cell)} is not among the model's values, {listing(valid)}" if valid else None

    def _is_listed(self, cell: Any, kind: str) -> bool:
        if type(cell) in (str, bool):
            return (cell if type(cell) is str else str(cell).lower()) in self._listed[kind]
        return any(_number(text) == cell for text in self._listed[kind])


def model_of(root: Element) -> Element:
    """A file may hold several, of which the first that can be scored counts."""
    for element in root:
        if element.find("MiningSchema") is not None and element.get("isScorable") != "false":
            return element
    raise ModelError("it holds no model that can be scored")


def input_fields(root: Element) -> list[Field]:
    declared = {field.get("name"): field for field in root.iterfind("DataDictionary/DataField")}
    uses = [
        use for use in model_of(root).iterfind("MiningSchema/MiningField") if use.get("usageType", "active") == "active"
    ]
    if unknown := [use.get("name") for use in uses if use.get("name") not in declared]:
        raise ModelError(f"its DataDictionary lacks the field {listing(unknown)}")
    if not uses:
        raise ModelError("its model has no input fields")
    return [Field(use, declared[use.get("name")]) for use in uses]


def _holds(interval: Element, number: float) -> bool:
    closure = interval.get("closure", "")
    above = operator.ge if closure.startswith("closed") else operator.gt
    below = operator.le if closure.endswith("Closed") else operator.lt
    left, right = _number(interval.get("leftMargin", "-inf")), _number(interval.get("rightMargin", "inf"))
    return bool(above(number, left) and below(number, right))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
