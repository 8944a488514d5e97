"""One Lambda environment: its models, loaded once, and the dispatch of each event."""

import asyncio
import os
from typing import Any

import orjson

from emberlet.aws_lambda import events
from emberlet.aws_lambda.gateways import Gateways
from emberlet.aws_lambda.invocation import Invocation, InvocationOptions, bare_result, invocation_error, trace_headers
from emberlet.aws_lambda.loading import Loading
from emberlet.aws_lambda.storage import Storage
from emberlet.core.errors import UsageError
from emberlet.core.messages import Request
from emberlet.serving.snapshot_restore import reseed_after_restore
from emberlet.serving.startup import prepare
from emberlet.serving.workers import WorkerPool

_LONGEST_SECONDS = 900  # of any invocation


class Function:
    def __init__(self) -> None:
        start = os.environ.get("AWS_LAMBDA_INITIALIZATION_TYPE", "on-demand")
        # On demand, a caller is already waiting, and their request is the warm-up.
        self._service, specs = prepare([], {}, warm_up=start != "on-demand")
        if self._service.settings.management_address:
            self._service.close()
            raise UsageError(
                "EMBERLET_MANAGEMENT_ADDRESS cannot work on Lambda, where each call may reach another process"
            )
        self._storage = Storage(self._service.settings.output_prefix)
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self._gateways = Gateways(self._service)
        self._timed_out: list[WorkerPool] = []
        if start == "snap-start":
            self._register_snapshot_hooks()
        else:
            self._service.recorder.count("ColdStart")
        self.loading = Loading(self._service, specs)
        if start == "on-demand":
            self.loading.wait_in_init()
        else:
            self.loading.wait(None)

    def invoke(self, event: Any, context: Any) -> Any:
        try:
            invocation = Invocation(context, self._storage, self._timed_out)
            # If the time runs out first, the caller is told so, and the load goes on in the next call.
            ready = self._service.manager.ready or self.loading.wait(min(invocation.seconds_left(), _LONGEST_SECONDS))
            invocation.replace_timed_out()
            if events.is_schedule(event):
                return {"warm": ready}
            asyncio.set_event_loop(self._loop)  # Mangum looks for it, and any asyncio.run() unsets it
            if gateway := events.gateway_of(event):
                return self._gateways.answer(event, context, gateway, invocation)
            if events.may_be_notification(event):
                from emberlet.aws_lambda.notifications import objects_in_event
                from emberlet.aws_lambda.records import Records

                records = Records(self._service, invocation)
                if events.source_of_records(event) == "aws:sqs":
                    return self._loop.run_until_complete(records.answer_queue(event["Records"]))
                if (objects := objects_in_event(event)) is not None:
                    return self._loop.run_until_complete(records.answer_bucket(objects))
            return self._predict(event, context, invocation)
        finally:
            self._service.recorder.flush()  # Lambda freezes the process as soon as this returns

    def _predict(self, event: Any, context: Any, invocation: Invocation) -> Any:
        body, headers = _as_body(event)
        request = Request(body, headers | trace_headers(), id=invocation.id)
        custom = getattr(getattr(context, "client_context", None), "custom", None)
        model = custom.get("model_name") if isinstance(custom, dict) else None
        name, options = str(model) if model else None, InvocationOptions(invocation, None)
        reply = self._loop.run_until_complete(self._service.predict(request, name, options=options, tasks=()))
        if reply.status >= 400:
            raise invocation_error(reply)
        return bare_result(reply)

    def _register_snapshot_hooks(self) -> None:
        """Registered before any model's own hooks, so the flush comes last."""
        from snapshot_restore_py import register_after_restore, register_before_snapshot

        register_before_snapshot(self._service.recorder.flush)  # or every restored copy would report the same load
        register_after_restore(self._restore)

    def _restore(self) -> None:
        reseed_after_restore()
        if (settings := self._service.settings).secrets:  # the snapshot's may have been rotated or revoked since
            from emberlet.settings.secrets import refresh_secrets

            self._service.settings = refresh_secrets(settings)
        self._storage = Storage(self._service.settings.output_prefix)
        self._service.recorder.reopen()
        self._service.recorder.count("ColdStart")


def _as_body(event: Any) -> tuple[bytes, dict[str, str]]:
    if isinstance(event, bytes):  # awslambdaric leaves a payload unparsed unless it is labelled JSON
        return event, {}
    try:
        body = orjson.dumps(event)
    except TypeError:  # an integer beyond 64 bits, which the model's own checks should judge
        body = b"null"
    if b"null" in body:  # orjson writes NaN and the infinities as null too
        import json

        body = json.dumps(event).encode()
    return body, {"content-type": "application/json"}
