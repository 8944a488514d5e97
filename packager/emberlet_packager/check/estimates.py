"""Carries times from this machine over to a Lambda function's share of a CPU, and prices them."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from emberlet_packager.check.emulator import Span
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.targets import LAMBDA_MB_PER_CPU

_HEADROOM = 1.3
_TOLERABLE_THROTTLING_SECONDS = 3


def typical(spans: Sequence[Span]) -> Span:
    cpu = [span.cpu_seconds for span in spans if span.cpu_seconds is not None]
    return Span(median(span.seconds for span in spans), median(cpu) if cpu else None)


def on_lambda(span: Span, memory_mb: int) -> float:
    """Waiting takes as long as it did here. Computing takes longer where the share is less than it used here."""
    cpu_seconds = span.seconds if span.cpu_seconds is None else span.cpu_seconds
    computing = min(span.seconds, cpu_seconds)
    return span.seconds - computing + max(computing, cpu_seconds * LAMBDA_MB_PER_CPU / memory_mb)


def cost_per_million(seconds: Sequence[float], memory_mb: int, options: CheckOptions) -> float:
    """For an even mix of calls that take these times. Lambda bills whole milliseconds."""
    billed_seconds = fmean(math.ceil(round(each * 1000, 2)) / 1000 for each in seconds)
    return 1e6 * billed_seconds * memory_mb / 1024 * options.price_per_gb_second + options.price_per_million_requests


def suggest_memory_mb(peak_mb: int, cold_start: Sequence[Span], calls: Sequence[Span], options: CheckOptions) -> int:
    """The sizes are far apart, so that one model gets the same answer from run to run."""

    def is_quick_enough(memory_mb: int) -> bool:
        if options.target != "lambda" or memory_mb >= LAMBDA_MB_PER_CPU:  # beyond that, one thread gains nothing
            return True
        delays = (
            sum(on_lambda(span, memory_mb) - span.seconds for span in spans)
            for spans in (cold_start, *([call] for call in calls))
        )
        return max(delays) <= _TOLERABLE_THROTTLING_SECONDS

    sizes = options.rules.suggested_sizes_mb
    return next((size for size in sizes if size >= peak_mb * _HEADROOM and is_quick_enough(size)), sizes[-1])
