"""Reads what the model's process printed."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from emberlet.model.system_packages import NOT_IN_IMAGE
from emberlet_packager.samples.program_watch import NOTICE

_TAIL_LINES = 8


class Log:
    def __init__(self, file: Path) -> None:
        self._file = file

    def mark(self) -> int:
        return self._file.stat().st_size

    def phases_ms(self) -> dict[str, int]:
        """From the runtime's "Ready" line, which comes when the load ends."""
        found = (record.get("phases_ms") for record in self._read(0)[0])
        return next((phases for phases in found if isinstance(phases, dict)), {})

    def absent_programs(self) -> list[str]:
        return sorted({found[1] for line in self._read(0)[1] if (found := re.search(f"{NOTICE}([^,]+),", line))})

    def absent_packages(self) -> list[tuple[str, str]]:
        """What the runtime said of each model whose system packages the image lacks, and its advice."""
        messages = {str(record.get("message")) for record in self._read(0)[0]}
        parts = (message.partition(NOT_IN_IMAGE) for message in sorted(messages))
        return [(model + problem, advice.strip()) for model, problem, advice in parts if problem]

    def tail(self, mark: int) -> str:
        """The last lines since `mark` that are not the runtime's records."""
        return "\n".join(self._read(mark)[1][-_TAIL_LINES:])

    def last_error(self, mark: int) -> tuple[str, str]:
        """The runtime's last error since `mark`, and its traceback. Either may be empty."""
        errors = [record for record in self._read(mark)[0] if record.get("level") == "ERROR" or "traceback" in record]
        if not errors:
            return "", ""
        error = next((record for record in reversed(errors) if record.get("traceback")), errors[-1])
        return str(error.get("message", "")), str(error.get("traceback", ""))

    def _read(self, mark: int) -> tuple[list[dict[str, Any]], list[str]]:
        records: list[dict[str, Any]] = []
        lines: list[str] = []
        with self._file.open("rb") as file:
            file.seek(mark)
            for line in file:
                with suppress(ValueError):
                    if line.startswith(b"{"):
                        records.append(json.loads(line))
                        continue
                lines += filter(str.strip, line.decode(errors="replace").splitlines())
        return records, lines
