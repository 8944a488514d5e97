"""Checks the variables that a deployment would set."""

from collections.abc import Iterator, Mapping

from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding, failure

_LAMBDA_BYTES = 4096
_LAMBDA_RESERVED = (
    "_HANDLER _X_AMZN_TRACE_ID AWS_ACCESS_KEY_ID AWS_DEFAULT_REGION AWS_EXECUTION_ENV AWS_LAMBDA_FUNCTION_MEMORY_SIZE "
    "AWS_LAMBDA_FUNCTION_NAME AWS_LAMBDA_FUNCTION_VERSION AWS_LAMBDA_INITIALIZATION_TYPE AWS_LAMBDA_LOG_GROUP_NAME "
    "AWS_LAMBDA_LOG_STREAM_NAME AWS_LAMBDA_RUNTIME_API AWS_REGION AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN "
    "LAMBDA_RUNTIME_DIR LAMBDA_TASK_ROOT"
)
_SAGEMAKER_ENTRIES, _SAGEMAKER_ENTRY_BYTES, _SAGEMAKER_BYTES = 100, 1024, 32 << 10
_SHORTER = (
    "Give a secret with `deploy --secret NAME=ARN`, and move other long values into a file in the model's folder."
)


def findings(options: CheckOptions, in_image: Mapping[str, str] | None = None) -> Iterator[Finding]:
    given = options.environment
    sizes = [len(text.encode(errors="replace")) for pair in given.items() for text in pair]
    if options.target == "lambda":
        if reserved := ", ".join(sorted(given.keys() & _LAMBDA_RESERVED.split())):
            yield failure("environment", f"Lambda sets {reserved} itself, and refuses yours.", "Use another name.")
        if sum(sizes) > _LAMBDA_BYTES:
            message = f"The variables take {sum(sizes):,} bytes, and Lambda allows {_LAMBDA_BYTES:,}."
            yield failure("environment", message, _SHORTER)
        return
    if options.target == "sagemaker":
        if given.get("EMBERLET_API_KEYS"):
            message = "EMBERLET_API_KEYS is set, but SageMaker forwards no header that could carry a key."
            yield failure("environment", message, "Remove it: IAM guards the endpoint.")
        longest = max(sizes, default=0)
        if len(given) > _SAGEMAKER_ENTRIES or longest > _SAGEMAKER_ENTRY_BYTES or sum(sizes) > _SAGEMAKER_BYTES:
            message = (
                f"SageMaker allows {_SAGEMAKER_ENTRIES} variables, {_SAGEMAKER_ENTRY_BYTES:,} bytes in a name or value "
                f"and {_SAGEMAKER_BYTES:,} in all. These have {len(given)}, {longest:,} and {sum(sizes):,}."
            )
            yield failure("environment", message, _SHORTER)
    # A check chooses its own address, so it would not notice these.
    address = given if in_image is None else {"EMBERLET_HOST": "127.0.0.1", **in_image, **given}
    for name, needed in (("EMBERLET_HOST", ("0.0.0.0", "::")), ("EMBERLET_PORT", ("8080",))):
        if address.get(name, needed[0]) not in needed:
            message = f"{name} is {address[name]!r}, so {options.rules.title} could not reach the server."
            yield failure("environment", message, f"Set it to {needed[0]}.")
