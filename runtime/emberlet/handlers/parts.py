"""One request in another server's protocol, which its handler sees as several of the usual kind."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from emberlet.core.errors import CallerLeft
from emberlet.core.messages import Failure, Reply, Request
from emberlet.handlers.batching import Batching


class Parts(NamedTuple):
    """What a translator's `preprocess` may return. Its `postprocess` then finds their replies in `call.value`."""

    requests: Iterable[Request]
    noun: str | None = None  # what a message calls one of them, where there are several

    def answer(
        self, run: Callable[[Sequence[Request]], list[Reply]], batching: Batching | None, whole: Reply
    ) -> list[Reply]:
        """The first to fail fails `whole`. Unless the handler batches, each goes through every step before the next."""
        replies: list[Reply] = []
        waiting, seconds = iter(self.requests), [0.0, 0.0, 0.0]
        while batch := list(islice(waiting, batching.max_size if batching else 1)):
            if batch[0].cancellation.cancelled:
                whole.fail(CallerLeft("nobody waits for it"))
                return []
            answers = run(batch)
            for reply in answers:
                if reply.failure or reply.status >= 400:
                    words = f"the handler answered {reply.status}: {reply.body[:1000].decode(errors='replace')}"
                    failure = reply.failure or Failure("PredictionError", words)
                    place = f"{self.noun} {len(replies)}: " if self.noun else ""
                    whole.status, whole.failure = reply.status, failure._replace(message=place + failure.message)
                    return []
                replies.append(reply)
            seconds[0] += sum(reply.step_seconds[0] for reply in answers if reply.step_seconds)
            seconds[1] += max((reply.step_seconds[1] for reply in answers if reply.step_seconds), default=0)
            seconds[2] += sum(reply.step_seconds[2] for reply in answers if reply.step_seconds)
        whole.step_seconds = seconds
        return replies
