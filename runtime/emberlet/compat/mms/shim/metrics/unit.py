"""`mms.metrics.unit`."""

TIME_UNITS = {"ms": "Milliseconds", "s": "Seconds"}
SIZE_UNITS = {"B": "Bytes", "kB": "Kilobytes", "MB": "Megabytes", "GB": "Gigabytes"}
UNITS: dict[str | None, str] = {None: "unit", "percent": "Percent", "count": "Count"}
UNITS.update([*TIME_UNITS.items(), *SIZE_UNITS.items()])


class Units:
    def __init__(self) -> None:
        self.units = dict(UNITS)
