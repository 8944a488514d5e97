"""Every kind of model in support/pmml_models.py, of which tests/engines/test_pmml.py has time for three."""

import os

import pytest

from support.pmml_exports import assert_agrees, export

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("FULL_CONFORMANCE"), reason="it takes a minute: make conformance"),
]


def test_each_export_agrees_with_scikit_learn(serve, tmp_path):
    files = export(tmp_path)
    assert len(files) == 14
    server = serve(*files)
    for file in files:
        assert_agrees(server.http, file)
