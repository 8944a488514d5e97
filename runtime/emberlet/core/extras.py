"""The optional packages, by the extra that installs them. A test holds this equal to pyproject.toml."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from emberlet.core.errors import ModelError

EXTRAS = {
    "grpc": ("grpcio>=1.60", "protobuf>=5"),
    "hdfs": ("hdfs-native>=0.14.7",),
    "keystore": ("cryptography>=42",),
    "mlchain": ("blosc>=1.11", "jinja2>=3", "pyyaml>=6"),
    "mxnet": ("mxnet==1.9.1",),
    "pmml": ("pypmml>=1.5",),
    "sklearn": ("pandas", "scikit-learn>=1.4"),
    "text": ("tokenizers>=1",),
    "torch": ("torch>=2.6,<2.17",),
}
TOO_NEW_FOR_MXNET = sys.version_info >= (3, 13)  # it needs NumPy 1, which an installer would try to compile


@contextmanager
def requires_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an extra's packages. Emberlet is on no index, so the command names the packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        import shlex

        command = shlex.join(["pip", "install", *EXTRAS[extra]])
        if extra == "mxnet" and TOO_NEW_FOR_MXNET:
            raise ModelError(f"{purpose} needs MXNet, which needs Python 3.11 or 3.12. There, run: {command}") from None
        raise ModelError(f"{purpose} needs {error.name}, which is not installed. Run: {command}") from None
