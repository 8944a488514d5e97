"""CDK constructs that put an Emberlet image behind a monitored endpoint, which is private by default.

They need only aws-cdk-lib, so a copy of this folder works with no Emberlet installed.
"""

try:
    import aws_cdk as _aws_cdk  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "emberlet_cdk needs the AWS CDK, which needs Node.js. Install it with: pip install 'aws-cdk-lib>=2.275'",
        name=error.name,
    ) from error

from emberlet_cdk._fargate import FargateEndpoint
from emberlet_cdk._lambda import LambdaEndpoint
from emberlet_cdk._sagemaker import SageMakerEndpoint

__all__ = ["FargateEndpoint", "LambdaEndpoint", "SageMakerEndpoint"]
