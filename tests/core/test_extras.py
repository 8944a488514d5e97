import tomllib

import pytest

from emberlet.core.errors import ModelError
from emberlet.core.extras import requires_extra
from emberlet.core.registry import EXTRAS
from support.tools import ROOT


def test_the_runtimes_extras_are_those_that_the_project_declares():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    del declared["cdk"]  # no model needs it
    assert {extra: list(packages) for extra, packages in EXTRAS.items()} == declared


def test_a_missing_package_is_answered_with_a_command_that_a_shell_can_take():
    with pytest.raises(ModelError) as failure, requires_extra("text", "a text task"):
        import absent_package  # noqa: F401
    assert str(failure.value).endswith(
        "needs absent_package, which is not installed. Run: pip install 'tokenizers>=0.22'"
    )


def test_in_an_image_it_is_answered_with_the_flags_that_build_it_in(monkeypatch):
    monkeypatch.setattr("sys.prefix", "/opt/emberlet")
    with pytest.raises(ModelError) as failure, requires_extra("grpc", "gRPC"):
        import absent_package  # noqa: F401
    assert str(failure.value).endswith("Build the image with --requirement 'grpcio>=1.60' --requirement 'protobuf>=5'")
