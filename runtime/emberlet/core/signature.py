"""The names, types and shapes that a model file takes and gives."""

from typing import Any, Literal, NamedTuple

Shape = tuple[int | str | None, ...]  # an axis is a fixed size, the name of a free one, or None

ColumnKind = Literal[
    "number",
    "integer",  # kept exact, such as an id
    "boolean",
    "category",  # a string
    "text",  # a string that is never a gap
    "datetime",
    "date text",  # the model parses it for itself
    "unknown",  # only the user's own code reads it
    "unused",
]


class Column(NamedTuple):
    """What a model learned of one column of the table that it was fitted on. All of it can be written as JSON."""

    name: str
    kind: ColumnKind
    values: tuple[Any, ...] = ()  # its categories, as far as they are known. A datetime is ISO text, in UTC if zoned
    has_gaps: bool = False  # it learned what to do with a missing value. A model may take one without that
    time_zone: str | None = None  # such as Europe/Oslo or UTC+02:00
    is_placed: bool = True  # otherwise its place among the fitted columns is not known, so it must come by name


class Port(NamedTuple):
    """One input or output."""

    name: str
    dtype: str  # NumPy's name, `string`, or a container such as `sequence<map<int64,float32>>`
    shape: Shape | None  # None where the rank is unknown
    # For a table model, all of its columns. Each that it uses is an input of that name, or one input is their matrix.
    table: tuple[Column, ...] = ()

    @property
    def is_tensor(self) -> bool:
        return "<" not in self.dtype

    def __str__(self) -> str:
        if self.shape is None:
            return self.dtype
        return f"{self.dtype} [{', '.join('n' if size is None else str(size) for size in self.shape)}]"


class Signature(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def as_json(self) -> dict[str, Any]:
        return {
            side: [{"name": port.name, "dtype": port.dtype, "shape": port.shape} for port in ports]
            for side, ports in self._asdict().items()
        }
