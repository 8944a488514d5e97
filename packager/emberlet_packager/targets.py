"""What each target allows. Where AWS's sources disagree, the stricter figure holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

MEBIBYTE = 1 << 20

TARGETS = ("lambda", "sagemaker", "fargate")
SAGEMAKER_MODES = ("real-time", "serverless", "asynchronous", "multi-model")

LAMBDA_MB_PER_CPU = 1769
INIT_HANDOVER_SECONDS = 8.5  # when the Lambda handler ends init, and leaves the rest of a load to the first call
STOP_SECONDS = 30  # from SIGTERM to SIGKILL, on SageMaker and on Fargate
MODEL_NOT_READY_SECONDS = 60  # how long the caller of a multi-model endpoint waits for a load


@dataclass(frozen=True)
class Rules:
    title: str
    start_seconds: float
    timeout_seconds: float
    most_timeout_seconds: float
    memory_sizes_mb: tuple[int, ...] | range  # those that the target sells
    suggested_sizes_mb: tuple[int, ...] | range
    sizes_in_words: str
    request_bytes: int | None = None
    reply_bytes: int | None = None
    ping_seconds: float = 2
    temp_bytes: int | None = None
    image_bytes: int | None = None
    open_files: int | None = None
    unknown_user: bool = False  # who can write to the temp folder alone
    read_only_model: bool = True
    shared_memory: bool = True
    network: bool = True
    variables: Mapping[str, str] = field(default_factory=dict)  # that its template sets


# CPU units, and the memory that Fargate sells with them. The order is that of preference.
FARGATE_TASK_SIZES = {
    1024: range(2048, 8193, 1024),
    512: range(1024, 4097, 1024),
    256: (512, 1024, 2048),
    2048: range(4096, 16385, 1024),
    4096: range(8192, 30721, 1024),
    8192: range(16384, 61441, 4096),
    16384: range(32768, 122881, 8192),
}
_FARGATE_SIZES = tuple(sorted({size for sizes in FARGATE_TASK_SIZES.values() for size in sizes}))
_ON_AN_INSTANCE = Rules(
    "SageMaker real-time",
    start_seconds=480,
    timeout_seconds=60,
    most_timeout_seconds=60,
    memory_sizes_mb=range(128, 1 << 22),
    suggested_sizes_mb=range(1024, 1 << 22, 1024),
    sizes_in_words="the instance's memory, 128 or more",
    request_bytes=6 * MEBIBYTE,
    reply_bytes=6 * MEBIBYTE,
)

RULES = {
    "lambda": Rules(
        "Lambda",
        start_seconds=10,
        timeout_seconds=30,
        most_timeout_seconds=900,
        memory_sizes_mb=range(128, 10241),
        # Less than 1024 saves little, since the same work is then billed for longer.
        suggested_sizes_mb=(1024, LAMBDA_MB_PER_CPU, 3008, 4096, 6144, 8192, 10240),
        sizes_in_words="from 128 to 10240",
        request_bytes=6 * MEBIBYTE,
        reply_bytes=6 * MEBIBYTE,
        temp_bytes=512 * MEBIBYTE,
        image_bytes=10 << 30,
        open_files=1024,
        unknown_user=True,
        shared_memory=False,
        network=False,
    ),
    "real-time": _ON_AN_INSTANCE,
    "serverless": replace(
        _ON_AN_INSTANCE,
        title="SageMaker serverless",
        start_seconds=180,
        memory_sizes_mb=range(1024, 6145, 1024),
        suggested_sizes_mb=range(1024, 6145, 1024),
        sizes_in_words="a multiple of 1024, up to 6144",
        request_bytes=4_000_000,
        reply_bytes=4_000_000,
        temp_bytes=5 << 30,
        image_bytes=10 << 30,
        unknown_user=True,
    ),
    "asynchronous": replace(
        _ON_AN_INSTANCE,
        title="SageMaker asynchronous",
        timeout_seconds=3600,
        most_timeout_seconds=3600,
        request_bytes=1_000_000_000,
        reply_bytes=None,
        variables={"EMBERLET_MAX_REQUEST_MB": "1024", "EMBERLET_MAX_QUEUE_MB": "2048"},
    ),
    "multi-model": replace(_ON_AN_INSTANCE, title="SageMaker multi-model", start_seconds=360),
    "fargate": Rules(
        "Fargate",
        start_seconds=120,  # these three are the template's choice; this is its HealthGraceSeconds
        timeout_seconds=60,
        most_timeout_seconds=300,
        memory_sizes_mb=_FARGATE_SIZES,
        suggested_sizes_mb=_FARGATE_SIZES[2:],  # a smaller task has less than the whole CPU that is tried
        sizes_in_words="512, or a multiple of 1024 up to 30720, of 4096 up to 61440, or of 8192 up to 122880",
        ping_seconds=5,
        read_only_model=False,
    ),
}
