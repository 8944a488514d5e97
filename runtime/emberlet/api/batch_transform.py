"""SageMaker batch transform's /execution-parameters. The job's own settings override these."""

import orjson

from emberlet import codecs
from emberlet.api.endpoints import logged
from emberlet.api.exchange import Exchange
from emberlet.core.messages import Reply
from emberlet.serving.service import Service
from emberlet.settings.sagemaker import LARGEST_PAYLOAD_MB

_DEFAULT_PAYLOAD_MB = 6  # SageMaker's default. Larger parts are no quicker, and take many times their size in memory


async def _parameters(service: Service, exchange: Exchange) -> Reply:
    service.check_health()
    settings = service.settings
    pools = [servable.pool for servable in service.manager.servables()]
    payload_mb = max(1, int(min(_DEFAULT_PAYLOAD_MB, settings.max_request_mb)))
    workers = max((len(pool.statuses()) for pool in pools), default=1)
    # A handler that takes one record at a time reads CSV but not JSON Lines.
    formats = [pool.describe().request_formats for pool in pools]
    takes_rows = all(codecs.JSON_LINES in known for known in formats if known)
    parameters = {
        "MaxConcurrentTransforms": max(1, min(workers, LARGEST_PAYLOAD_MB // payload_mb, settings.max_queue_requests)),
        "BatchStrategy": "MULTI_RECORD" if takes_rows else "SINGLE_RECORD",
        "MaxPayloadInMB": payload_mb,
    }
    return Reply(orjson.dumps(parameters), codecs.JSON)


execution_parameters = logged("execution-parameters", _parameters)
