"""The metrics that a handler records."""

import math
import re

from emberlet.core.errors import unknown_name
from emberlet.core.messages import Measurement
from emberlet.metrics.report import BUILT_IN_NAMES, COUNT

_SIZES = [prefix + unit for unit in ("bytes", "bits") for prefix in ("Kilo", "Mega", "Giga", "Tera")]
_AMOUNTS = (COUNT, "Bytes", "Bits", *_SIZES)
_UNITS = ("None", "Seconds", "Milliseconds", "Microseconds", "Percent", *_AMOUNTS, *(f"{u}/Second" for u in _AMOUNTS))
_NAME = re.compile(r"[A-Za-z0-9][ !#-\[\]-~]{0,254}")
_RESERVED = BUILT_IN_NAMES | {"service", "model", "host"}
_LARGEST = 2.0**360  # CloudWatch's


class CustomMetrics:
    """`context.metrics`. What it records is returned with the current reply."""

    def __init__(self) -> None:
        self._measurements: list[Measurement] = []

    def count(self, name: str, value: float = 1) -> None:
        """Adds to a total."""
        self._add(name, value, COUNT, is_counter=True)

    def record(self, name: str, value: float, unit: str = "None") -> None:
        """Keeps one value of a distribution, in one of CloudWatch's units."""
        if unit not in _UNITS:
            raise ValueError(unknown_name("unit", unit, _UNITS))
        self._add(name, value, unit, is_counter=False)

    def _add(self, name: str, value: float, unit: str, *, is_counter: bool) -> None:
        if name in _RESERVED:
            raise ValueError(f"{name!r} is one of Emberlet's own metrics or dimensions")
        if not _NAME.fullmatch(name):
            raise ValueError(f"a metric's name is up to 255 plain ASCII characters, not {name!r}")
        number = float(value)
        # CloudWatch would drop the whole line, and a NaN score is no reason to fail the request.
        if math.isfinite(number) and abs(number) < _LARGEST / 2**32:
            # Plain strings, since the server cannot unpickle a handler's own enum.
            self._measurements.append(Measurement(str.__str__(name), number, str.__str__(unit), is_counter))

    def _take(self) -> list[Measurement]:
        taken, self._measurements = self._measurements, []
        return taken
