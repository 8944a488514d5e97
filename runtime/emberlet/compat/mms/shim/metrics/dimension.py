"""`mms.metrics.dimension`."""

from dataclasses import dataclass


@dataclass(eq=False)
class Dimension:
    name: str
    value: object

    def __str__(self) -> str:
        return f"{self.name}:{self.value}"

    def to_dict(self) -> dict[str, object]:
        return {"Name": self.name, "Value": self.value}
