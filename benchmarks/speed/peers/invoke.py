"""Stands in for Lambda's runtime client: `invoke.py MODULE EVENTS_FILE RESULTS_DESCRIPTOR WARM_CALLS`."""

import json
import os
import sys
import time
from importlib import import_module


class Context:
    aws_request_id = "8476a536-e9f4-11e8-9739-2dfe598c3fcd"

    def get_remaining_time_in_millis(self):
        return 30_000


handler = import_module(sys.argv[1]).handler
with open(sys.argv[2]) as file:
    events = json.load(file)
with os.fdopen(int(sys.argv[3]), "w", buffering=1) as results:
    print(json.dumps(handler(events[0], Context())), file=results)
    if calls := int(sys.argv[4]):
        for event in events[:32] * (1 + calls // 400):
            handler(event, Context())
        started = time.process_time()
        replies = [handler(events[number % len(events)], Context()) for number in range(calls)]
        print(json.dumps({"cpu_seconds": (time.process_time() - started) / calls, "replies": replies}), file=results)
