"""EMF sent to a CloudWatch agent, by aws-embedded-metrics. Its AWS_EMF_* variables name the agent and log group."""

import logging
from contextlib import nullcontext
from typing import Any

from emberlet.core.threads import between_loads
from emberlet.metrics.emf import split
from emberlet.metrics.report import Identity, Report, Sink


class AgentSink(Sink):
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._agent: Any = None

    def write(self, reports: list[Report]) -> None:
        # Imported here, off the cold path. Using its sink directly skips its metadata probe.
        with between_loads() if self._agent is None else nullcontext():
            from aws_embedded_metrics.config import get_config
            from aws_embedded_metrics.logger.metrics_context import MetricsContext
            from aws_embedded_metrics.sinks.agent_sink import AgentSink as Agent

        identity = self._identity
        if self._agent is None:
            # Its client only logs its failures, five times for each document. One is raised below instead.
            logging.getLogger("aws_embedded_metrics.sinks.tcp_client").setLevel(logging.CRITICAL)
            config = get_config()
            stream: Any = config.log_stream_name or None
            self._agent = Agent(config.log_group_name or f"{identity.service}-metrics", stream)
        for part in (part for report in reports for part in split(report)):
            context = MetricsContext(namespace=identity.namespace)
            context.set_dimensions(identity.dimension_sets(part))
            context.set_property("host", identity.host)
            if part.model:
                context.set_property("model", part.model)
            for name, series in part.series.items():
                for value in series.values:
                    context.put_metric(name, value, series.unit)
            self._agent.accept(context)
            if getattr(self._agent.client, "_should_connect", False):
                raise ConnectionError(f"cannot connect to {self._agent.endpoint.geturl()}")


open_sink = AgentSink
