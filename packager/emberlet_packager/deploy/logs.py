"""A deployment's log in CloudWatch, without its metrics."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from emberlet.core.logs import escape_controls
from emberlet_packager.deploy.account import Account

_POLL_SECONDS = 2
_LATE_MS = 30_000  # a stream's lines can arrive after newer ones of another
_ROUTINE = re.compile(r"(START|END) RequestId: |REPORT RequestId: (?!.*(Status: |Error Type: ))", re.DOTALL)
_LEVELS = {"WARNING": "warning: ", "ERROR": "error: ", "CRITICAL": "error: "}
_NOT_DETAILS = ("timestamp", "stream", "level", "logger", "message", "traceback")


class LogLine(NamedTuple):
    at: datetime
    stream: str
    fields: dict[str, Any]  # `message`, and the others of a line that is JSON

    @property
    def text(self) -> str:
        """Safe for a terminal: a line may quote a caller."""
        fields = self.fields
        words = [_LEVELS.get(str(fields.get("level")), "") + str(fields["message"])]
        words += [f"{name}={_shown(value)}" for name, value in fields.items() if name not in _NOT_DETAILS]
        traceback = f"\n{fields['traceback']}" if fields.get("traceback") else ""
        return escape_controls(("  ".join(words) + traceback).rstrip())

    def as_json(self) -> dict[str, Any]:
        stamp = self.at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return self.fields | {"timestamp": stamp, "stream": self.stream}


def read_event(event: Mapping[str, Any]) -> LogLine | None:
    """None for metrics, and for Lambda's own lines about a call that ended well."""
    message, parsed = event["message"].rstrip(), None
    with suppress(orjson.JSONDecodeError):
        parsed = orjson.loads(message)
    fields = parsed if isinstance(parsed, dict) else {}
    if "_aws" in fields or _ROUTINE.match(message):
        return None
    at = datetime.fromtimestamp(event["timestamp"] / 1000, UTC)
    return LogLine(at, event.get("logStreamName", ""), fields if "message" in fields else {"message": message})


def read_log(account: Account, group: str, since: datetime, *, follow: bool) -> Iterator[LogLine]:
    start_ms = max(0, int(since.timestamp() * 1000))
    seen: set[str] = set()
    while True:
        next_start_ms, recent = max(start_ms, int(time.time() * 1000) - _LATE_MS), set()
        for event in account.items("logs", "filter_log_events", "events", logGroupName=group, startTime=start_ms):
            if event["timestamp"] >= next_start_ms:
                recent.add(event["eventId"])
            if event["eventId"] not in seen and (line := read_event(event)):
                yield line
        if not follow:
            return
        start_ms, seen = next_start_ms, recent
        time.sleep(_POLL_SECONDS)


def _shown(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
