"""A script's estimator gets its rows as it would from its own file, with no script."""

from typing import TYPE_CHECKING, Any

from emberlet.codecs.body import Body
from emberlet.core.errors import InputError, ModelError
from emberlet.engines.tables.table import EstimatorTable
from emberlet.handlers.graph.cell_reader import CellReader
from emberlet.handlers.graph.inputs import Feeds, InputReader
from emberlet.model.config import Config
from emberlet.settings import Settings

if TYPE_CHECKING:
    from emberlet.codecs.table import Table


class TableInput:
    def __init__(self, estimator: Any, table: EstimatorTable, config: Config, settings: Settings) -> None:
        self._estimator = estimator
        self._table = table
        self._reader = InputReader(self._table.ports, config, settings)
        self._columns = {column.name: CellReader(column) for column in self._table.ports[0].table}
        self.has_gaps = any(reader.column.has_gaps for reader in self._columns.values())

    def read(self, body: Body) -> Feeds:
        return self._reader.read(body)[0]

    def predict(self, feeds: Feeds) -> Any:
        return self._table.run(self._estimator.predict, feeds, self._reader.features)

    def read_column(self, table: "Table", index: int, *, allow_missing: bool) -> Any:
        """For a script's own predict_fn. It may recode a column, so only one with a learned category counts."""
        name = table.names[index] if table.names and index < len(table.names) else f"x{index}"
        reader = self._columns.get(name)
        if not (allow_missing or (reader and reader.column.has_gaps)) and "" in (cells := table.cells(index)):
            raise InputError(f"{table.place(cells.index(''), index)} is empty, and the model needs a value")
        if reader and reader.column.kind == "category" and reader.knows_any(table.cells(index)):
            return reader.read_csv(table, index).tolist()
        return table.inferred(index)


def table_input(estimator: Any, config: Config, settings: Settings) -> TableInput | None:
    """None for an estimator that does not show what its columns hold."""
    try:
        table = EstimatorTable(estimator, "the model")
    except ModelError:
        return None
    return None if table.is_guess else TableInput(estimator, table, config, settings)
