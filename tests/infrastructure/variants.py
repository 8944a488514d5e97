"""The deployments that are tested, as a construct's arguments. Between them they take every branch of each template."""

ACCOUNT, REGION, STACK = "111122223333", "eu-west-1", "emberlet-digits-test"
IMAGE = f"444455556666.dkr.ecr.{REGION}.amazonaws.com/team/digits.v2@sha256:{'a' * 64}"
NEXT_IMAGE = IMAGE.replace("a" * 64, "b" * 64)
REQUIRED = {"name": "digits", "image_uri": IMAGE}
NETWORK = {"vpc_id": "vpc-0123456789abcdef0", "subnet_ids": ["subnet-0123456789abcdef0", "subnet-0123456789abcdef1"]}
CALLERS = {"allowed_cidr": "10.1.0.0/16"}
_TUNED = {
    "alarm_topic_arn": f"arn:aws:sns:{REGION}:{ACCOUNT}:pager",
    "log_retention_days": 7,
    "latency_alarm_ms": 250,
    "environment": {"EMBERLET_TIMEOUT_SECONDS": "20", "GREETING": "hello"},
}
SECRET = f"arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:team/db=main-Ab12Cd"
PARAMETER = f"arn:aws:ssm:us-east-1:{ACCOUNT}:parameter/team/token"
POLICY = f"arn:aws:iam::{ACCOUNT}:policy/features"
OWN_KEY = {"secrets": {"EMBERLET_API_KEYS": PARAMETER}}
IN_VPC = NETWORK | {"security_group_ids": ["sg-0123456789abcdef0"]}
HTTPS = {"certificate_arn": f"arn:aws:acm:{REGION}:{ACCOUNT}:certificate/0a-1b", "domain_name": "digits.example.com"}
_GRANTED = {
    "secrets": {"DB_PASSWORD": SECRET, "HF_TOKEN": PARAMETER},
    "read_prefix": "s3://features/daily/v2/",
    "write_prefix": "s3://audit/digits/",
    "policy_arns": [POLICY, POLICY + "-more"],
}
_CANARY = {"canary_percent": 20, "canary_minutes": 15}

# A variant's name begins with its target.
VARIANTS = {
    "lambda": {},
    "lambda-api": {"endpoint": "http-api", "snap_start": True, "architecture": "arm64", "memory_mb": 512},
    "lambda-queue": {
        "queue_trigger": True,
        "queue_batch_size": 5,
        "provisioned_concurrency": 2,
        "output_prefix": "s3://results/a/b/",
    },
    "lambda-bucket": {"bucket_trigger": True, "timeout_seconds": 100, "queue_visibility_seconds": 600, **_TUNED},
    "lambda-bucket-elsewhere": {"bucket_trigger": True, "output_prefix": "s3://results/"},
    "lambda-public": {"public": True},
    "lambda-granted": {"public": True, "queue_trigger": True, "queue_max_concurrency": 20, **_GRANTED, **IN_VPC},
    "lambda-canary": {"public": True, "keep_api_key": True, **OWN_KEY, **_CANARY},
    "sagemaker": {},
    "sagemaker-granted": {"min_instances": 2, "max_instances": 4, **_GRANTED, **IN_VPC, **_CANARY},
    "sagemaker-gpu": {"instance_type": "ml.g5.xlarge", "min_instances": 2, "max_instances": 2},
    "sagemaker-serverless": {
        "mode": "serverless",
        "memory_mb": 4096,
        "max_concurrency": 9,
        "model_data_url": "s3://models/digits/model.tar.gz",
    },
    "sagemaker-asynchronous": {"mode": "asynchronous", "instance_type": "ml.p5.4xlarge", "min_instances": 0, **_TUNED},
    "sagemaker-asynchronous-warm": {"mode": "asynchronous", "instance_type": "ml.m6g.large"},
    "sagemaker-multi-model": {
        "mode": "multi-model",
        "model_data_url": "s3://models/all/",
        "max_instances": 5,
        "target_invocations_per_minute": 90,
    },
    "fargate": NETWORK | CALLERS,
    "fargate-public": {**NETWORK, **HTTPS, "allowed_cidr": "0.0.0.0/0", "public": True},
    "fargate-granted": {
        **NETWORK,
        **CALLERS,
        **HTTPS,
        **_GRANTED,
        "public": True,
        "public_subnet_ids": ["subnet-0123456789abcdef2", "subnet-0123456789abcdef3"],
    },
    "fargate-canary": NETWORK | CALLERS | HTTPS | OWN_KEY | _CANARY | {"keep_api_key": True},
    "fargate-small": {
        **NETWORK,
        **CALLERS,
        **_TUNED,
        "assign_public_ip": True,
        "cpu": 256,
        "memory_mb": 512,
        "architecture": "arm64",
        "min_tasks": 2,
        "max_tasks": 9,
        "health_grace_seconds": 600,
        "timeout_seconds": 15,
    },
}

# What a construct must refuse, and the words that name the cause.
REFUSALS = [
    ("lambda", {"image_uri": IMAGE.partition("@")[0] + ":latest"}, "image_uri must be ACCOUNT.dkr.ecr"),
    ("sagemaker", {"image_uri": f"example.test/digits@sha256:{'a' * 64}"}, "image_uri must be ACCOUNT.dkr.ecr"),
    ("lambda", {"name": 'say "hello"'}, "name must be up to 64 letters"),
    ("lambda", {"snap_start": True, "provisioned_concurrency": 1}, "cannot combine snap_start"),
    ("lambda", {"memory_mb": 64}, "memory_mb must be from 128 to 10240, not 64"),
    ("lambda", {"output_prefix": "s3://results/a"}, "with the last slash"),
    ("lambda", {"queue_trigger": True, "queue_visibility_seconds": 10}, "queue_visibility_seconds must be from 30"),
    ("lambda", {"endpoint": "rest"}, "endpoint must be one of 'function-url', 'http-api'"),
    ("lambda", {"environment": {"EMBERLET_OUTPUT_PREFIX": "s3://a/"}}, "output_prefix grants that too"),
    ("sagemaker", {"environment": {"EMBERLET_API_KEYS": "secret"}}, "SageMaker forwards no header"),
    ("lambda", {"environment": {"EMBERLET_API_KEYS": ""}}, "EMBERLET_API_KEYS holds no key"),
    ("fargate", NETWORK | {"environment": {"EMBERLET_API_KEYS": " , "}}, "EMBERLET_API_KEYS holds no key"),
    ("sagemaker", {"min_instances": 0}, "only for an asynchronous endpoint"),
    ("sagemaker", {"min_instances": 3}, "max_instances must be at least 3"),
    ("sagemaker", {"instance_type": "ml.t2.medium"}, "cannot autoscale"),
    ("sagemaker", {"mode": "serverless", "memory_mb": 1500}, "memory_mb must be one of 1024, 2048"),
    ("sagemaker", {"mode": "multi-model", "instance_type": "ml.g5.xlarge"}, "only on CPUs"),
    ("sagemaker", {"mode": "multi-model", "model_data_url": "s3://a1/m.tar.gz"}, "a prefix that ends in a slash"),
    ("sagemaker", {"endpoint_name": "a" * 64}, "endpoint_name must be up to 63"),
    ("lambda", {"secrets": {"PASSWORD": "hunter2"}}, "PASSWORD must be the whole ARN of a secret or parameter"),
    ("lambda", {"secrets": {"EMBERLET_METRICS_SERVICE": SECRET}}, "would see no metrics"),
    ("lambda", {"environment": {"EMBERLET_SECRETS": f"TOKEN={SECRET}"}}, "secrets grants that too"),
    ("lambda", {"public": True, "environment": {"EMBERLET_API_KEYS": "k"}}, "comes from a secret"),
    ("lambda", {"public": True, "endpoint": "http-api"}, "public needs endpoint"),
    ("lambda", NETWORK, "both subnet_ids and security_group_ids"),
    ("lambda", {"canary_percent": 80}, "canary_percent must be from 1 to 50"),
    ("lambda", {"read_prefix": "s3://features/daily"}, "read_prefix must be s3://BUCKET/PREFIX/"),
    ("sagemaker", OWN_KEY, "SageMaker forwards no header"),
    ("sagemaker", {"canary_percent": 10}, "min_instances must be at least 2"),
    ("sagemaker", {"mode": "serverless", **IN_VPC}, "neither a canary nor a VPC"),
    ("fargate", NETWORK | {"public": True}, "public needs certificate_arn"),
    ("fargate", NETWORK | {"cpu": 1}, "cpu must be one of 256"),
    ("fargate", NETWORK | {"memory_mb": 512}, "with cpu=1024, memory_mb must be one of 2048, 3072"),
    ("fargate", NETWORK | {"environment": {"EMBERLET_PORT": "80"}}, "port 8080"),
    ("fargate", NETWORK | {"environment": {"EMBERLET_METRICS_NAMESPACE": "Mine"}}, "would see no metrics"),
]


def target_of(variant):
    return variant.partition("-")[0]
